"""Accuracy, calibration and robustness of the `default` recipe on Indian Pines.

    python -m benchmarks.accuracy SPLITS [--seeds 3]

SPLITS is a folder with the label maps dase_train.npy, dase_test.npy, spectralformer_train.npy and
spectralformer_test.npy, which hsiscale doesn't ship. Changes of light are simulated.
"""

import argparse
import logging
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import maximum_filter
from tensorly.datasets import load_indian_pines

import hsiscale
from benchmarks.light import CHANGES, foreign_block
from benchmarks.timing import machine, print_table
from hsiscale.progress import log

SPLITS = {"695-pixel": "spectralformer", "DASE": "dase"}
_LEFT_OUT = {8: "Hay-windrowed", 13: "Wheat", 12: "Soybean-clean"}
_SCENE = load_indian_pines()
VALUES, CENTRES = np.asarray(_SCENE.tensor), np.array(_SCENE.ticks[1])
TRUTH = np.asarray(_SCENE.ticks[0])


def saved(folder, values, centres):
    np.save(folder / "scene.npy", values.astype(np.float32))
    np.savetxt(folder / "centres.txt", centres, fmt="%.3f")
    return {"source": folder / "scene.npy", "wavelengths": folder / "centres.txt", "band_axis": 2}


def train(folder, labels, seed, values=VALUES, centres=CENTRES):
    np.save(folder / "labels.npy", labels)
    files = saved(folder, values, centres)
    cube = hsiscale.ingest(
        cube=folder / "cube", labels=folder / "labels.npy", overwrite=True, **files
    )
    return hsiscale.train(cube, folder / "model", seed=seed, device="cpu", overwrite=True)


def mapped(folder, model, values=VALUES, centres=CENTRES):
    files = saved(folder, values, centres)
    result = hsiscale.segment(model=model, out=folder / "result", overwrite=True, **files)
    return xr.open_zarr(result, chunks=None).load()


def overall(result, test):
    return 100 * (result.crop.values == test)[test > 0].mean()


def calibration_error(result, test, bins=15):
    confidence = result.confidence.values[test > 0]
    right = (result.crop.values == test)[test > 0]
    gaps = np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), right - confidence)
    return np.abs(gaps).sum() / len(right)


def figures(folder, labels, test, seed):
    started = time.perf_counter()
    model = train(folder, labels, seed)
    yield "training seconds", time.perf_counter() - started
    result = mapped(folder, model)
    yield "OA", (clean := overall(result, test))
    classes = np.unique(test[test > 0])
    yield "AA", np.mean([overall(result, test * (test == each)) for each in classes])
    yield "OA over 3 pixels from training", overall(result, test * ~maximum_filter(labels > 0, 7))
    yield "OA that training estimated", 100 * hsiscale.info(model)["validation"]["oa"]
    yield "calibration error, in points", 100 * calibration_error(result, test)
    yield "% of known crops unfamiliar", 100 * result.unfamiliar.values[test > 0].mean()
    values, block = foreign_block(VALUES, CENTRES)
    caught = mapped(folder, model, values).unfamiliar.values[block].mean()
    yield "% of foreign spectra unfamiliar", 100 * caught
    for name, change in CHANGES.items():
        changed = mapped(folder, model, *change(VALUES, CENTRES))
        yield f"change in OA: {name}", overall(changed, test) - clean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    log.setLevel(logging.ERROR)
    table = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for split, prefix in SPLITS.items():
            labels, test = (
                np.load(arguments.splits / f"{prefix}_{p}.npy") for p in ("train", "test")
            )
            for seed in range(arguments.seeds):
                for name, value in figures(folder, labels, test, seed):
                    table[name][split].append(value)
        print(f"Mean ± sd of {arguments.seeds} seeds, on {machine()}\n")
        print_table(
            ["", *SPLITS],
            [
                [name, *(f"{np.mean(each):.2f} ± {np.std(each):.2f}" for each in by_split.values())]
                for name, by_split in table.items()
            ],
        )
        model = train(folder, labels * ~np.isin(labels, list(_LEFT_OUT)), seed=0)
        unfamiliar = mapped(folder, model).unfamiliar.values
        print()
        print_table(
            ["crop left out of DASE training (one seed)", "% unfamiliar"],
            [[name, f"{100 * unfamiliar[test == c].mean():.1f}"] for c, name in _LEFT_OUT.items()],
        )


if __name__ == "__main__":
    main()
