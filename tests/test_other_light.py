"""Simulated changes of light and sensor, drift verdicts, and unfamiliar ground."""

import numpy as np
import pytest
import xarray as xr

import hsiscale
from benchmarks import light
from hsiscale.location import Location
from hsiscale.store.model import read_model
from tests.farm import CENTRES, IDS, crop, layers, save_envi, save_npy, scene

WATER = 600 * np.exp(-(CENTRES - 400) / 250) + 20


def drift(result):
    return hsiscale.info(result)["drift"]


def with_lake(values, rows):
    flooded = values.astype("float32")
    flooded[rows] = WATER + np.random.default_rng(0).normal(0, 5, flooded[rows].shape)
    return flooded


@pytest.mark.parametrize("change", light.CHANGES)
def test_other_light_and_sensors_hardly_change_the_map(farm, tmp_path, change):
    values, centres = light.CHANGES[change](farm.values.astype(float), CENTRES)
    result = farm.segment(tmp_path, values.astype("float32"), centres=centres.round(2))
    assert (crop(result) == crop(farm.result)).mean() > 0.99


def test_a_gain_is_found_corrected_and_recorded_even_if_half_is_lake(farm, tmp_path):
    gain = 1 + 0.06 * np.sin(CENTRES / 30)
    result = farm.segment(tmp_path, (with_lake(farm.values, np.s_[100:]) * gain).astype("float32"))
    assert drift(result)["correction"] == pytest.approx(gain / gain.mean(), abs=0.01)
    assert "nm" in drift(result)["verdict"]
    mapped, _, unfamiliar = layers(result)
    assert (mapped == farm.truth)[:98].mean() > 0.99
    assert unfamiliar[:98].mean() < 0.05 and unfamiliar[100:].mean() > 0.95


@pytest.mark.parametrize("flight", ["one crop", "tiny", "half lake", "other mix"])
def test_a_flight_under_the_same_light_is_left_alone(farm, tmp_path, flight):
    values, truth = scene(seed=1, field=(500, 500) if flight == "one crop" else (150, 100))
    ground = np.s_[:5, :7] if flight == "tiny" else np.s_[:98]
    values = values[ground] if flight == "tiny" else values
    values = with_lake(values, np.s_[100:]) if flight == "half lake" else values
    result = farm.segment(tmp_path, values)
    assert drift(result)["correction"] is None
    assert (crop(result)[ground] == truth[ground]).mean() > 0.99


def test_a_training_flight_is_not_flagged(farm, tmp_path):
    for result in (farm.result, hsiscale.segment(farm.cube, farm.paper_model, tmp_path / "r")):
        assert not drift(result)["review"]
        assert xr.open_zarr(result).attrs["drift"].startswith("Like the training flights")
        assert layers(result)[2].mean() < 0.02


def test_radiance_is_flagged_and_not_corrected(farm, tmp_path):
    sun = CENTRES**-5.0 / np.expm1(2500 / CENTRES) * (1 - 0.6 * (np.abs(CENTRES - 940) < 30))
    verdict = drift(farm.segment(tmp_path, (farm.values * sun / sun.max()).astype("float32")))
    assert (verdict["review"], verdict["correction"]) == (True, None)


def test_a_flight_of_only_water_is_unfamiliar_and_flagged(farm, tmp_path):
    result = farm.segment(tmp_path, with_lake(farm.values, np.s_[:]))
    assert drift(result)["review"]
    assert layers(result)[2].mean() > 0.95


def test_other_units_are_flagged_for_a_recipe_that_is_sensitive_to_them(farm, tmp_path):
    values = (farm.values / 1e4).astype("float32")
    verdict = drift(farm.segment(tmp_path, values, model=farm.paper_model))
    assert verdict["review"] and "times as bright" in verdict["verdict"]
    assert not drift(farm.segment(tmp_path, values, name="default"))["review"]


def test_training_says_when_much_of_its_scene_is_unfamiliar(farm, tmp_path, cli):
    truth = farm.truth.copy()
    truth[120:] = 0
    source = save_envi(tmp_path / "a.hdr", with_lake(farm.values, np.s_[130:]))
    cube = hsiscale.ingest(source, tmp_path / "c", labels=save_npy(tmp_path / "l.npy", truth))
    assert (
        "need classes too" in cli("train", cube, "--model", tmp_path / "m", "--set", "steps=10").err
    )
    assert not drift(hsiscale.segment(cube, tmp_path / "m", tmp_path / "r"))["review"]


def test_classes_that_differ_only_in_brightness_are_told_apart_in_any_units(farm, tmp_path):
    assert read_model(Location.of(farm.model)).normaliser.softening == 0
    values, truth = farm.values.astype("float32"), farm.truth.copy()
    wet = (truth == IDS[2]) & (np.indices(truth.shape)[0] // 29 % 2 == 0)
    values[wet] *= 0.45
    truth[wet] = 1
    source = save_envi(tmp_path / "a.hdr", values)
    cube = hsiscale.ingest(source, tmp_path / "c", labels=save_npy(tmp_path / "l.npy", truth))
    model = hsiscale.train(cube, tmp_path / "m", settings={"steps": 100})
    mapped = crop(farm.segment(tmp_path, values / 1e4, model=model))
    assert (mapped == truth).mean() > 0.98
    assert (mapped[wet] == 1).mean() > 0.95
