"""Miniatures of the UAV-HSI-Crop folder. Their spectra are always simulated."""

from pathlib import Path

import numpy as np

TRAIN, VALIDATION, TEST = "Train/Training", "Train/Validation", "Test"
SCENES = ("XJM", "MJK_N", "MJK_S")


def simulated_spectra(labels, bands, seed=0):
    """Reflectance as (y, x, band): one smooth curve a class, with noise. Padding (0) is zero."""
    random = np.random.default_rng(seed)
    along, ids = np.linspace(0, 1, bands), np.arange(30)[:, None]
    curves = 0.25 + 0.15 * np.sin((2 + ids % 7) * along + ids) + 0.2 * along * (ids % 3) / 3
    values = curves[labels.astype(int)] * random.normal(1, 0.05, (*labels.shape, 1))
    values += random.normal(0, 0.004, values.shape)
    return (values * (labels > 0)[..., None]).astype(np.float32)


def save_patch(folder, part, name, labels, bands=12, seed=0):
    """Save one patch's labels, as float32 like the published ones, and spectra to go with them."""
    for kind, array in (("gt", labels), ("rs", simulated_spectra(labels, bands, seed))):
        path = Path(folder, part, kind, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array.astype(np.float32))


def build_miniature(folder, rows=2, cols=3, bands=12, ids=(3, 10, 20, 29), scenes=SCENES, seed=0):
    """Write `rows` × `cols` patches of each scene. Returns each scene's whole (labels, split).

    Of every six patches, four are for training, one for validation and one for testing. The last
    eight columns of a scene are padding.
    """
    wholes = {}
    for number, code in enumerate(scenes):
        y, x = np.indices((96 * rows, 96 * cols))
        labels = np.array(ids, np.uint8)[(y // 29 * 3 + x // 34 + number + seed) % len(ids)]
        labels[:, -8:] = 0
        split = np.zeros_like(labels)
        for k, (row, col) in enumerate(np.ndindex(rows, cols)):
            part = (TRAIN, TEST, TRAIN, VALIDATION, TRAIN, TRAIN)[k % 6]
            cell = np.s_[96 * row : 96 * row + 96, 96 * col : 96 * col + 96]
            split[cell] = 1 + (TRAIN, VALIDATION, TEST).index(part)
            name = f"{code}_patch_{k}_{row}_{col}.npy"
            save_patch(folder, part, name, labels[cell], bands, (seed, number, k))
        wholes[code] = labels, split
    return wholes
