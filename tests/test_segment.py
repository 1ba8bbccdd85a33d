import json
import shutil
import warnings

import numpy as np
import pytest
import rioxarray  # noqa: F401
import torch
import xarray as xr
from affine import Affine

import hsiscale
from hsiscale.inference.decision import Decider
from hsiscale.inference.tile import TileSegmenter
from hsiscale.location import Location
from hsiscale.store.model import read_model
from hsiscale.workflows.matching import match_strip
from hsiscale.workflows.strips import SceneOptions, open_source
from tests.farm import CENTRES, IDS, NO_DATA, assert_same_map, crop, layers, save_envi, scene


def test_a_result_opens_in_plain_xarray_with_the_users_ids_and_grid(farm):
    with warnings.catch_warnings(action="error"):
        result = xr.open_zarr(farm.result, decode_coords="all")
    assert result.crop.dtype == np.uint16
    assert result.crop.attrs["flag_values"] == sorted(IDS)
    assert (result.crop.values == farm.truth).mean() > 0.99
    assert 0.5 < float(result.confidence.mean()) <= float(result.confidence.max()) <= 1
    assert result.rio.crs.to_epsg() == 32632
    assert result.rio.transform().almost_equals(Affine(0.1, 0, 500_000, 0, -0.1, 5_300_000))
    assert result.attrs["model_fingerprint"] == hsiscale.info(farm.model)["fingerprint"]


@pytest.mark.parametrize("model", ["model", "paper_model"])
def test_the_map_is_that_of_the_whole_scene_at_once_for_any_tiling(farm, tmp_path, model):
    model = getattr(farm, model)
    values, _ = scene(499, 811 if model == farm.model else 403, seed=3)
    values[100:140, 90:300] = 0
    source = save_envi(tmp_path / "large.hdr", values)
    results = [
        hsiscale.segment(source, model, tmp_path / f"{tile}", tile=tile, workers=workers)
        for tile, workers in [(None, 2), (96, 2), (288, 1), (768, 1)]
    ]
    for other in results[1:]:
        assert_same_map(results[0], other)
    trained = read_model(Location.of(model))
    mask = values.any(axis=-1, keepdims=True)
    image = np.concatenate([trained.normaliser(values.astype(float)) * mask, mask], axis=-1)
    padded = np.pad(image, [(48, 48 + -side % 4) for side in mask.shape[:2]] + [(0, 0)])
    with torch.no_grad():
        logits = trained.network(torch.from_numpy(padded).float()[None])[0, :, 48:, 48:]
    whole = trained.classes.ids[logits.argmax(0)[: mask.shape[0], : mask.shape[1]]]
    assert (np.where(mask[..., 0], whole, NO_DATA) != crop(results[0])).mean() <= 1e-4


@pytest.mark.parametrize("shape", [(1, 1), (1, 170), (3, 2), (56, 67), (97, 96)])
def test_any_size_of_scene_is_mapped_whole(farm, tmp_path, shape):
    window = np.s_[: shape[0], : shape[1]]
    mapped = crop(farm.segment(tmp_path, farm.values[window]))
    assert mapped.shape == shape
    assert (mapped == farm.truth[window]).mean() > 0.98


def test_a_source_and_its_cube_give_the_same_map(farm, tmp_path):
    assert_same_map(farm.result, hsiscale.segment(farm.header, farm.model, tmp_path / "r"))


def test_a_cube_that_xarray_sliced_and_saved_is_mapped_in_its_new_place(farm, tmp_path):
    part = xr.open_zarr(farm.cube).isel(y=slice(50, 150), x=slice(20, 160)).drop_encoding()
    with warnings.catch_warnings(action="ignore"):
        part.compute().to_zarr(tmp_path / "part.zarr")
    result = xr.open_zarr(hsiscale.segment(tmp_path / "part.zarr", farm.model, tmp_path / "r"))
    assert np.allclose(result.x, part.x) and np.allclose(result.y, part.y)
    assert (result.crop.values == farm.truth[50:150, 20:160]).mean() > 0.99


@pytest.mark.parametrize(
    ("dtype", "fill", "declared"),
    [
        ("int16", 0, None),
        ("int16", -9999, -9999),
        ("float32", np.nan, None),
        ("float32", 0, 0),
        ("float32", -3.4e38, None),
    ],
)
def test_fill_is_no_data_and_changes_no_other_ground(farm, tmp_path, dtype, fill, declared):
    values = farm.values.astype(dtype)
    rows, cols = np.indices(farm.truth.shape)
    outside = rows + cols < 90
    values[outside] = fill
    values[150, 100, 3] = 0  # a zero in one band is a measurement
    result = farm.segment(tmp_path, values, data_ignore_value=declared)
    mapped, clean = layers(result), layers(farm.result)
    assert np.array_equal(mapped[0] == NO_DATA, outside)
    assert np.array_equal(np.isnan(xr.open_zarr(result).confidence), outside)
    assert not mapped[2][outside].any()
    far = (rows + cols > 190) & (np.hypot(rows - 150, cols - 100) > 8)
    assert np.array_equal(mapped[0][far], clean[0][far])
    rim = ~outside & (rows + cols < 93)
    assert (mapped[0] == farm.truth)[rim].mean() > 0.98


@pytest.mark.parametrize("dead", [0, -9999, np.nan, 4095])
def test_a_dead_band_is_a_bad_band_and_not_no_data(farm, tmp_path, dead):
    values = farm.values.astype("float32")
    values[..., 12] = dead
    result = farm.segment(tmp_path, values, data_ignore_value=-9999)
    assert (crop(result) == farm.truth).mean() > 0.99
    assert hsiscale.info(tmp_path / "other.hdr")["bad_bands"] == [12]


def test_a_scene_of_only_fill_is_all_no_data_and_marked_for_review(farm, tmp_path):
    result = farm.segment(tmp_path, np.zeros_like(farm.values))
    assert (crop(result) == NO_DATA).all()
    assert hsiscale.info(result)["drift"]["review"]


def test_a_rotated_grid_is_reported_by_rioxarray(farm, tmp_path):
    turned = "{UTM, 1, 1, 500000, 5300000, 0.1, 0.1, 32, North, WGS-84, rotation=30}"
    result = xr.open_zarr(farm.segment(tmp_path, farm.values, map_info=turned), decode_coords="all")
    expected = Affine(0.0866025, 0.05, 500_000, 0.05, -0.0866025, 5_300_000)
    assert result.rio.transform().almost_equals(expected, 1e-6)


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ({"centres": CENTRES + 900}, ["1300 to 1900 nm", "400 to 1000 nm"]),
        ({"pixel": 2.0}, ["2 m", "0.1 m", "--any-resolution"]),
    ],
)
def test_a_scene_that_the_model_is_not_for_is_refused(farm, tmp_path, cli, header, words):
    source = save_envi(tmp_path / "in" / "a.hdr", farm.values, **header)
    ran = cli("segment", source, "--model", farm.model, "--out", tmp_path / "out" / "r")
    assert ran.status == 2
    assert all(word in ran.err for word in words), ran.err
    assert not (tmp_path / "out").exists()


def test_another_band_count_without_wavelengths_is_refused(farm, tmp_path):
    with pytest.raises(hsiscale.InputError, match=r"20 bands.*24 bands.*--wavelengths"):
        farm.segment(tmp_path, farm.values[..., :20], centres=None)


@pytest.mark.parametrize("damage", ["cut", "missing", "newer"])
def test_a_damaged_or_newer_model_is_refused(farm, tmp_path, damage):
    model = shutil.copytree(farm.model, tmp_path / "model")
    weights, root = model / "weights.safetensors", model / "hsiscale.json"
    if damage == "cut":
        weights.write_bytes(weights.read_bytes()[:5000])
    elif damage == "missing":
        weights.unlink()
    else:
        root.write_text(json.dumps(json.loads(root.read_text()) | {"hsiscale_format": 99}))
    with pytest.raises(hsiscale.InputError, match="version 99" if damage == "newer" else "damaged"):
        hsiscale.segment(farm.cube, model, tmp_path / "r")


@pytest.mark.parametrize("kept", [None, 0, 10, 3000])
def test_a_cube_with_a_lost_or_cut_chunk_is_refused_not_mapped(farm, tmp_path, kept):
    cube = shutil.copytree(farm.cube, tmp_path / "cube.zarr")
    chunk = cube / "reflectance/c/1/1/0"
    chunk.unlink() if kept is None else chunk.write_bytes(chunk.read_bytes()[:kept])
    with pytest.raises(hsiscale.InputError, match="reflectance/c/1/1/0"):
        hsiscale.segment(cube, farm.model, tmp_path / "r")
    assert [each.name for each in tmp_path.iterdir()] == ["cube.zarr"]


NEEDS_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_A_GPU)])
@pytest.mark.parametrize("model", ["model", "paper_model"])
def test_float16_after_the_product_gives_the_same_map(farm, tmp_path, model, device):
    trained = read_model(Location.of(getattr(farm, model)))
    values = farm.values[:60, :70].copy()
    values[:9, :13] = 0
    (strip,) = open_source(save_envi(tmp_path / "a.hdr", values), SceneOptions()).strips
    maps = []
    for place, dtype in (("cpu", torch.float32), (device, torch.float16)):
        decider = Decider(trained.temperature, trained.familiarity)
        segmenter = TileSegmenter(trained.network, decider, place, dtype)
        reader = match_strip(strip, trained, "model", False).reader(1)
        maps.append(segmenter(reader, reader.extent))
    assert (maps[0].index != maps[1].index).mean() < 0.01
    assert np.abs(maps[0].confidence.astype(int) - maps[1].confidence).max() <= 5


@NEEDS_A_GPU
@pytest.mark.parametrize("recipe", ["default", "pca-fusion"])
def test_a_model_trained_on_a_gpu_maps_on_the_cpu(farm, tmp_path, recipe):
    model = hsiscale.train(farm.cube, tmp_path / "m", recipe=recipe, device="cuda")
    result = hsiscale.segment(farm.cube, model, tmp_path / "r", device="cpu")
    assert (crop(result) == farm.truth).mean() > 0.95
    assert 0 < read_model(Location.of(model)).training["peak_memory_bytes"] < 2e9


def test_small_tiles_are_joined_on_a_large_scene_and_set_its_chunks(farm, tmp_path, cli):
    source = save_envi(tmp_path / "large.hdr", scene(768, 770)[0])
    ran = cli("segment", source, "--model", farm.model, "--out", tmp_path / "r", "--tile", 96)
    assert "20 tiles" in ran.err
    assert xr.open_zarr(tmp_path / "r").crop.encoding["chunks"] == (96, 96)
    assert_same_map(tmp_path / "r", hsiscale.segment(source, farm.model, tmp_path / "whole"))
