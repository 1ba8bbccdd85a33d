"""A simulated flight of any size: real Indian Pines spectra, laid out in made-up fields.

    python -m benchmarks.simulated FOLDER --height 2304 --width 1536

Each field takes one class, and each of its pixels the spectrum of a random pixel of that class.
It is for measuring speed and memory. Accuracy on it says nothing about real flights.
"""

import argparse
from pathlib import Path

import numpy as np
from tensorly.datasets import load_indian_pines

_FIELD_SIDE = 120
_ROWS_AT_ONCE = 48
_ENVI_TYPES = {"int16": 2, "float32": 4}


def write_flight(
    folder,
    height,
    width,
    *,
    seed=0,
    bands=200,
    dtype="int16",
    interleave="bil",
    labelled_share=1.0,
    swath_share=1.0,
):
    """Write `simulated.hdr` with its data, and `labels.npy`. Returns the two paths.

    With a `swath_share` below 1, the swath runs diagonally and the rest is all zeros.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    spectra, classes, centres = _real_spectra(bands, dtype)
    first, counts = np.searchsorted(classes, np.arange(17)), np.bincount(classes)
    random = np.random.default_rng(seed)
    lattice = (height // _FIELD_SIDE + 2, (width + height // 8) // _FIELD_SIDE + 2)
    fields = random.permutation(np.resize(np.arange(1, 17), np.prod(lattice))).reshape(lattice)
    is_labelled = random.random(lattice) < labelled_share
    labels = np.lib.format.open_memmap(folder / "labels.npy", "w+", np.uint8, (height, width))
    with (folder / f"simulated.{interleave}").open("wb") as file:
        for top in range(0, height, _ROWS_AT_ONCE):
            rows, cols = np.mgrid[top : min(top + _ROWS_AT_ONCE, height), :width]
            field = rows // _FIELD_SIDE, (cols + rows // 8) // _FIELD_SIDE
            crop = fields[field]
            values = spectra[first[crop] + random.integers(counts[crop])]
            across = (cols + 0.5) / width - (1 - swath_share) * rows / height
            flown = (across >= 0) & (across <= swath_share)
            values[~flown] = 0
            labels[top : top + _ROWS_AT_ONCE] = crop * is_labelled[field] * flown
            _write_rows(file, values, top, height, interleave)
    labels.flush()
    header = folder / "simulated.hdr"
    header.write_text(
        f"ENVI\ndescription = {{Simulated from Indian Pines spectra (Purdue), seed {seed}}}\n"
        f"samples = {width}\nlines = {height}\nbands = {bands}\ndata type = {_ENVI_TYPES[dtype]}\n"
        f"interleave = {interleave}\nbyte order = 0\nwavelength units = nm\n"
        "map info = {UTM, 1, 1, 500000, 4480000, 0.1, 0.1, 16, North, WGS-84, units=Meters}\n"
        f"wavelength = {{{', '.join(f'{centre:.2f}' for centre in centres)}}}\n"
    )
    return header, folder / "labels.npy"


def _real_spectra(bands, dtype):
    """The labelled pixels in the order of their classes, their classes, and the band centres."""
    scene = load_indian_pines()
    truth, centres = np.asarray(scene.ticks[0]), np.array(scene.ticks[1])
    order = np.argsort(truth[truth > 0], kind="stable")
    spectra = np.asarray(scene.tensor)[truth > 0][order]
    if bands != len(centres):
        by_centre, wanted = np.argsort(centres), np.linspace(centres.min(), centres.max(), bands)
        spectra = np.array([np.interp(wanted, centres[by_centre], s[by_centre]) for s in spectra])
        centres = wanted
    return spectra.astype(dtype), truth[truth > 0][order], centres


def _write_rows(file, values, top, height, interleave):
    if interleave == "bsq":
        for band, plane in enumerate(np.ascontiguousarray(values.transpose(2, 0, 1))):
            file.seek((band * height + top) * plane[0].nbytes)
            file.write(plane)
    else:
        file.write(np.ascontiguousarray(values.swapaxes(1, 2) if interleave == "bil" else values))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--height", type=int, default=2304)
    parser.add_argument("--width", type=int, default=1536)
    parser.add_argument("--seed", type=int, default=0)
    print(*write_flight(**vars(parser.parse_args())), sep="\n")
