"""A simulated farm that a model learns in seconds, and ways to save and read such scenes."""

import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import numpy as np
import xarray as xr

import hsiscale

IDS = (10, 40, 300, 7)
CENTRES = np.linspace(400, 1000, 24).round(2)
UTM = "{UTM, 1, 1, %r, %r, %r, %r, 32, North, WGS-84, units=Meters}"
NO_DATA = 65535


def spectra(centres=CENTRES):
    """One reflectance spectrum for each of IDS, times 10,000."""
    red_edge = 1 / (1 + np.exp(-(centres - 715) / 25))
    green = np.exp(-(((centres - 550) / 50) ** 2))
    slope = (centres - 400) / 600
    return 10_000 * np.array(
        [
            0.05 + 0.06 * green + 0.45 * red_edge,
            0.06 + 0.03 * green + 0.30 * red_edge + 0.08 * slope,
            0.12 + 0.20 * slope,
            0.08 + 0.10 * green + 0.20 * red_edge,
        ]
    )


def scene(height=200, width=170, seed=0, field=(29, 34), centres=CENTRES):
    """Values as (y, x, band), and the true class ids."""
    random = np.random.default_rng(seed)
    rows, cols = np.indices((height, width))
    index = (rows // field[0] * 3 + cols // field[1] + seed) % len(IDS)
    values = spectra(centres)[index] * random.normal(1, 0.08, (height, width, 1))
    values += random.normal(0, 40, values.shape)
    return values.round().astype(np.int16), np.array(IDS, np.uint16)[index]


def save_envi(path, values, centres=CENTRES, origin=(500_000, 5_300_000), pixel=0.1, **keys):
    """Save as BIP beside `path`, which is the header. Keys use _ for a space; None omits one."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    fields = {
        "samples": values.shape[1],
        "lines": values.shape[0],
        "bands": values.shape[2],
        "data_type": {"uint8": 1, "int16": 2, "float32": 4, "uint16": 12}[values.dtype.name],
        "interleave": "bip",
        "byte_order": 0,
        "map_info": origin and UTM % (*origin, pixel, pixel),
        "wavelength": None if centres is None else "{" + ", ".join(map(str, centres)) + "}",
        **keys,
    }
    lines = (f"{k.replace('_', ' ')} = {v}\n" for k, v in fields.items() if v is not None)
    path.write_text("ENVI\n" + "".join(lines))
    np.ascontiguousarray(values).tofile(path.with_suffix(".bip"))
    return path


def save_npy(path, array):
    np.save(path, array)
    return path


def layers(result):
    """A result's three layers as stored, read by plain xarray."""
    dataset = xr.open_zarr(result, mask_and_scale=False, chunks=None)
    return np.stack([dataset[name].values for name in ("crop", "confidence", "unfamiliar")])


def crop(result):
    return xr.open_zarr(result, chunks=None).crop.values


def assert_same_map(one, other):
    """At most 0.01% of pixels differ, from rounding."""
    one, other = (layers(each).astype(int) for each in (one, other))
    assert (one[[0, 2]] != other[[0, 2]]).mean() <= 1e-4
    assert np.abs(one[1] - other[1]).max() <= 1


def files_in(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in Path(folder).rglob("*")
        if file.is_file()
    }


def start(*arguments, **options):
    """Start a command as a process of its own."""
    command = [sys.executable, "-m", "hsiscale", *map(str, arguments)]
    options.setdefault("env", os.environ)
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


class Farm:
    def __init__(self, folder):
        self.folder = folder
        self.values, self.truth = scene()
        self.header = save_envi(folder / "flight.hdr", self.values)
        self.labels = save_npy(folder / "labels.npy", self.truth)

    @cached_property
    def cube(self):
        return Path(hsiscale.ingest(self.header, self.folder / "cube.zarr", labels=self.labels))

    @cached_property
    def model(self):
        return Path(hsiscale.train(self.cube, self.folder / "model", settings={"steps": 100}))

    @cached_property
    def paper_model(self):
        settings = {"epochs": 4, "batch_size": 2}
        folder = self.folder / "paper"
        return Path(hsiscale.train(self.cube, folder, recipe="pca-fusion", settings=settings))

    @cached_property
    def result(self):
        return Path(hsiscale.segment(self.cube, self.model, self.folder / "result.zarr"))

    def segment(self, folder, values, model=None, name="other", **header):
        """Map other values with this farm's model."""
        source = save_envi(folder / f"{name}.hdr", values, **header)
        return hsiscale.segment(source, model or self.model, folder / f"{name}.zarr")
