"""Stores written by released versions open, whole, and give the answers that they gave then.

Each folder in `stored` is one format version, of a simulated farm. Never change or remove one.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import hsiscale
from tests.farm import crop, layers

VERSIONS = sorted(each for each in Path(__file__).with_name("stored").iterdir() if each.is_dir())


def answers(folder):
    cube = xr.open_zarr(folder / "cube.zarr")
    archive = folder / "archive"
    return {
        "spectra": int(cube.reflectance.sum()),
        "labels": int(cube.label.sum()),
        "parameters": hsiscale.info(folder / "model")["parameters"],
        "pixels": [each["pixels"] for each in hsiscale.info(folder / "result.zarr")["classes"]],
        "oa": hsiscale.evaluate(folder / "result.zarr", folder / "cube.zarr")["oa"],
        "hectares": [round(row["hectares"], 6) for row in hsiscale.areas(archive)],
        "flights": [[row["flight"], row["state"]] for row in hsiscale.status(archive)],
    }


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_they_give_the_same_answers(stored):
    assert answers(stored) == json.loads((stored / "answers.json").read_text())
    (row,) = hsiscale.status(stored / "archive")
    assert np.array_equal(crop(row["result"]), crop(stored / "result.zarr"))


def test_the_stored_model_maps_the_stored_cube_as_it_did(stored, tmp_path):
    again = hsiscale.segment(stored / "cube.zarr", stored / "model", tmp_path / "again")
    assert np.abs(layers(again).astype(int) - layers(stored / "result.zarr")).max() <= 1


@pytest.mark.parametrize("store", ["cube.zarr", "result.zarr"])
def test_a_newer_format_is_refused_by_name(stored, store):
    root = json.loads((stored / store / "zarr.json").read_text())
    root["attributes"] |= {"hsiscale_format": 99, "hsiscale_version": "9.0"}
    (stored / store / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(hsiscale.InputError, match=r"format version 99, written by hsiscale 9\.0"):
        hsiscale.info(stored / store)
