import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy.ndimage import maximum_filter
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import hsiscale
from hsiscale.grid import Window
from hsiscale.location import Location
from hsiscale.store.cube import Cube
from hsiscale.store.model import read_model
from hsiscale.store.workspace import FolderJournal
from hsiscale.training import loop
from hsiscale.training.holdout import Ground, Role, choose_holdout
from hsiscale.workflows.training_ground import TrainingGround
from tests.farm import IDS, crop, save_envi, save_npy, scene

QUICK = {"steps": 4}


def cube_of(folder, name, values, labels, **header):
    source = save_envi(folder / f"{name}.hdr", values, **header)
    labels = save_npy(folder / f"{name}.npy", labels)
    return hsiscale.ingest(source, folder / f"{name}.zarr", labels=labels)


def ground_of(*cubes):
    return TrainingGround.survey([Cube.open(Location.of(each)) for each in cubes], None, False)


def fingerprint(model):
    return hsiscale.info(model)["fingerprint"]


def test_a_model_folder_is_complete_and_inert(farm):
    names = sorted(each.name for each in farm.model.iterdir())
    assert names == ["history.csv", "hsiscale.json", "weights.safetensors"]
    assert load_file(farm.model / "weights.safetensors")
    facts = hsiscale.info(farm.model)
    assert (facts["recipe"], facts["seed"], facts["bands"]) == ("default", 0, 24)
    assert facts["resolution_m"] == pytest.approx(0.1, rel=1e-3)
    assert [each["id"] for each in facts["classes"]] == sorted(IDS)
    assert facts["validation"]["oa"] > 0.97
    assert sum(each["pixels"] for each in facts["classes"]) == farm.truth.size
    history = pd.read_csv(farm.model / "history.csv").to_dict("records")
    assert history[-1]["steps"] == 100
    assert history[-1]["loss"] < history[0]["loss"]


def test_the_seed_decides_the_model(farm, tmp_path):
    one, again, other = (
        fingerprint(hsiscale.train(farm.cube, tmp_path / name, settings=QUICK, seed=seed))
        for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert one == again != other


@pytest.mark.parametrize(
    ("recipe", "settings"), [("default", {"steps": 8}), ("pca-fusion", {"epochs": 2})]
)
def test_a_resumed_run_equals_one_that_never_stopped(farm, tmp_path, monkeypatch, recipe, settings):
    def train(name):
        return hsiscale.train(farm.cube, tmp_path / name, recipe=recipe, settings=settings)

    save, saved = FolderJournal.save, []

    def save_and_die_once(journal, checkpoint):
        save(journal, checkpoint)
        saved.append(checkpoint.notes["state"]["done"])
        if len(saved) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(FolderJournal, "save", save_and_die_once)
    with pytest.raises(KeyboardInterrupt):
        train("stopped")
    assert not (tmp_path / "stopped").exists()
    resumed = train("stopped")
    assert len(saved) == 2  # one round before the stop, and only the other after it
    assert fingerprint(resumed) == fingerprint(train("clean"))


def test_the_papers_pca_is_scikit_learns_on_training_ground_only(farm):
    _, roles = ground_of(farm.cube).read(0, Cube.open(Location.of(farm.cube)).grid.window)
    spectra = farm.values[roles == Role.TRAIN].astype(float)
    assert 0.6 < len(spectra) / farm.truth.size < 0.9
    expected = PCA(3, whiten=True).fit_transform(StandardScaler().fit_transform(spectra))
    model = read_model(Location.of(farm.paper_model))
    assert np.allclose(model.to_features(spectra)[:, :3], expected, atol=1e-3)


def test_only_patches_with_labels_are_read(farm, tmp_path):
    values, truth = scene(96, 96 * 6)
    truth[:, 96:] = 0
    cube = cube_of(tmp_path, "wide", values, truth)
    for col in range(2, 6):
        shutil.rmtree(f"{cube}/reflectance/c/0/{col}")
    model = hsiscale.train(cube, tmp_path / "m", settings=QUICK)
    assert sum(each["pixels"] for each in hsiscale.info(model)["classes"]) == 96 * 96


def test_labels_on_fill_reach_neither_the_loss_nor_the_statistics(farm, tmp_path):
    models = []
    for fill in (-9999, 32767):
        values, truth = farm.values.copy(), farm.truth.copy()
        values[:40], truth[:10] = fill, 99
        cube = cube_of(tmp_path, f"fill{fill}", values, truth, data_ignore_value=fill)
        models.append(hsiscale.train(cube, tmp_path / f"m{fill}", settings=QUICK))
    assert fingerprint(models[0]) == fingerprint(models[1])
    classes = hsiscale.info(models[0])["classes"]
    assert [each["id"] for each in classes] == sorted(IDS)
    assert sum(each["pixels"] for each in classes) == farm.truth[40:].size


def test_cubes_of_two_sensors_with_different_classes_train_one_model(farm, tmp_path):
    centres = np.linspace(1010, 395, 40).round(2)
    values, truth = scene(seed=1, centres=centres)
    cubes = [
        cube_of(tmp_path, "a", farm.values, np.where(np.isin(farm.truth, IDS[:2]), farm.truth, 0)),
        cube_of(
            tmp_path, "b", (values / 1e4).astype("float32"), np.where(truth != IDS[0], truth, 0),
            centres=centres, origin=(600_000, 5_300_000),
        ),
    ]  # fmt: skip
    model = hsiscale.train(cubes, tmp_path / "m", settings={"steps": 80})
    for cube, expected in zip(cubes, (farm.truth, truth), strict=True):
        assert (crop(hsiscale.segment(cube, model, f"{cube}.map")) == expected).mean() > 0.97


def test_ground_held_out_in_one_strip_is_held_out_in_a_strip_that_overlaps_it(tmp_path):
    values, truth = scene(200, 320)
    west = cube_of(tmp_path, "west", values[:, :200], truth[:, :200])
    east = cube_of(tmp_path, "east", values[:, 120:], truth[:, 120:], origin=(500_012, 5_300_000))
    ground = ground_of(west, east)
    roles = [ground.read(n, ground.cubes[n].cube.grid.window)[1] for n in (0, 1)]
    assert (roles[0][:, 120:] == Role.VALIDATION).any()
    assert np.array_equal(roles[0][:, 120:], roles[1][:, :80])


@given(st.integers(0, 1000), st.floats(0.002, 1), st.integers(3, 60))
def test_holding_out_keeps_a_gap_and_half_of_every_class(seed, density, field):
    random = np.random.default_rng(seed)
    rows, cols = np.nonzero(random.random((90, 110)) < density)
    labels = random.integers(0, 5, (40, 40))[rows // field, cols // field]
    ground = Ground(0, Affine.identity())
    holdout = choose_holdout(lambda: [(ground, rows, cols, labels)], 5)
    roles = holdout.roles(ground, Window(0, 0, 90, 110))
    kept = np.bincount(labels[roles[rows, cols] == Role.TRAIN], minlength=5)
    assert (2 * kept >= np.bincount(labels, minlength=5)).all()
    near_training = maximum_filter(roles == Role.TRAIN, 2 * holdout.gap + 1)
    assert not (near_training & (roles == Role.VALIDATION)).any()


@pytest.mark.parametrize("recipe", ["default", "pca-fusion"])
def test_one_pixel_of_each_class_trains_and_says_that_it_cannot_be_judged(
    farm, tmp_path, cli, recipe
):
    labels = np.zeros_like(farm.truth)
    labels[5, 5], labels[5, 40] = farm.truth[5, 5], farm.truth[5, 40]
    cube = cube_of(tmp_path, "sparse", farm.values, labels)
    setting = "steps=3" if recipe == "default" else "epochs=2"
    ran = cli("train", cube, "--model", tmp_path / "m", "--recipe", recipe, "--set", setting)
    assert (ran.status, "No accuracy could be estimated" in ran.err) == (0, True)


def test_a_recipe_file_names_its_recipe_and_settings(farm, tmp_path, cli):
    (tmp_path / "r.yaml").write_text("recipe: pca-fusion\nepochs: 5\nlearning_rate: 1e-4\n")
    cli(
        "train",
        farm.cube,
        "--model",
        tmp_path / "m",
        "--recipe",
        tmp_path / "r.yaml",
        "--set",
        "epochs=1",
    )
    facts = json.loads(cli("info", tmp_path / "m", "--json").out)
    assert (facts["recipe"], facts["length"]) == ("pca-fusion", 1)
    assert facts["settings"]["learning_rate"] == 1e-4


def test_an_empty_recipe_file_is_refused(farm, tmp_path):
    (tmp_path / "r.yaml").touch()
    with pytest.raises(hsiscale.InputError, match="is empty"):
        hsiscale.train(farm.cube, tmp_path / "m", recipe=tmp_path / "r.yaml")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--recipe", "pca_fusion"], "Did you mean pca-fusion?"),
        (["--recipe", "mine.yaml"], "does not exist"),
        (["--set", "step=5"], "Did you mean steps?"),
        (["--set", "steps=0"], "whole number"),
        (["--set", "steps=1.5"], "whole number"),
        (["--set", "steps"], "KEY=VALUE"),
        (["--recipe", "pca-fusion", "--set", "components=25"], "only 24 bands"),
        (["--workers", "0"], "at least 1"),
        (["--seed", "-1"], "--seed"),
        *([] if torch.cuda.is_available() else [(["--device", "cuda"], "no GPU")]),
    ],
)
def test_bad_settings_are_refused_with_the_cure(farm, tmp_path, cli, arguments, words):
    ran = cli("train", farm.cube, "--model", tmp_path / "m", *arguments)
    assert (ran.status, words in ran.err) == (2, True), ran.err
    assert not list(tmp_path.iterdir())


def test_cubes_with_nothing_to_learn_are_refused(farm, tmp_path, cli):
    bare = hsiscale.ingest(farm.header, tmp_path / "bare.zarr")
    one_class = cube_of(tmp_path, "one", farm.values, (farm.truth == 10).astype("uint8"))
    cases = {bare: "no labels", one_class: "only one class", farm.header: "hsiscale ingest"}
    for cube, words in cases.items():
        ran = cli("train", cube, "--model", tmp_path / "m")
        assert (ran.status, words in ran.err) == (2, True), ran.err
    assert not list(tmp_path.glob("m*"))
