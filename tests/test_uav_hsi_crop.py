import csv
import json
import pickle
import shutil

import numpy as np
import pytest
import xarray as xr

import hsiscale
from hsiscale.classes import NO_CLASS, Split
from hsiscale.formats.uav_hsi_crop import AREAS, find_areas
from hsiscale.grid import Window
from hsiscale.location import Location
from tests.farm import crop
from tests.uav_layout import TEST, TRAIN, VALIDATION, build_miniature, save_patch

QUICK = {"steps": 4}


def stored(cube):
    return xr.open_zarr(cube, mask_and_scale=False, chunks=None)


def test_the_real_names_and_test_labels_are_stitched(shared, tmp_path):
    real = shared / "data/uav_hsi_crop"
    for part, listing in ((TRAIN, "train"), (VALIDATION, "val"), (TEST, "test")):
        for name in (real / f"{listing}.txt").read_text().split():
            labels = np.load(real / "Test/gt" / name) if part == TEST else np.ones((96, 96))
            save_patch(tmp_path, part, name, labels, bands=2)
    areas = find_areas(Location.of(tmp_path))
    found, test_sum, edges = {}, 0, []
    for area in areas:
        grid = area.scene.grid
        split = area.split(grid.window)
        ids = area.labels.on(grid, area.name).read(grid.window).ids
        found[area.name] = grid.shape, (np.bincount(split.ravel()) // 96**2).tolist()
        test_sum += int(ids[(split == Split.TEST) & (ids != NO_CLASS)].sum())
        assert np.array_equal(ids != NO_CLASS, area.scene.read(grid.window).any(axis=-1))
        assert grid.pixel_size_m == 0.1
        for labels, tested in ((ids, split == Split.TEST), (ids.T, split.T == Split.TEST)):
            joined = tested[95:-1:96] & tested[96::96]
            edges.append((labels[95:-1:96] == labels[96::96])[joined])
    assert found == {
        "area_a": ((864, 1632), [0, 110, 12, 31]),
        "area_b_north": ((1248, 960), [0, 94, 10, 26]),
        "area_b_south": ((1440, 960), [0, 108, 12, 30]),
    }
    assert test_sum == 5095580
    assert np.concatenate(edges).mean() > 0.98  # fields run on from patch to patch
    with (real / "classes.csv").open() as file:
        names = [(int(row["id"]), row["name"]) for row in csv.DictReader(file)]
    assert [(each.id, each.name) for each in areas[0].labels.classes] == names[1:]


def test_ingest_writes_three_cubes_with_their_split(tmp_path, cli):
    wholes = build_miniature(tmp_path / "data")
    assert cli("ingest", tmp_path / "data", tmp_path / "out").status == 0
    for code, (labels, split) in wholes.items():
        cube = stored(tmp_path / "out" / f"{AREAS[code]}.zarr")
        assert np.array_equal(cube.label, np.where(labels, labels, 255))
        assert np.array_equal(cube.split, split)
        patch = np.load(tmp_path / "data" / TRAIN / "rs" / f"{code}_patch_5_1_2.npy")
        assert np.array_equal(cube.reflectance[96:, 192:], patch)
        assert "Corn" in cube.label.flag_meanings


def test_a_missing_patch_is_no_data_in_any_window(tmp_path):
    labels, split = build_miniature(tmp_path, scenes=["XJM"])["XJM"]
    for kind in ("rs", "gt"):
        (tmp_path / TEST / kind / "XJM_patch_1_0_1.npy").unlink()
    labels[:96, 96:192] = split[:96, 96:192] = 0
    (area,) = find_areas(Location.of(tmp_path))
    read, read_split = pickle.loads(pickle.dumps((area.scene.read, area.split)))
    window = Window(50, 70, 101, 215)
    assert np.array_equal(read(window).any(axis=-1), labels[window.slices] > 0)
    assert np.array_equal(read_split(window), split[window.slices])
    assert "1 of 6 patches" in area.scene.notes[0]


def test_a_copy_with_bands_first_other_letter_case_and_stray_files(tmp_path):
    build_miniature(tmp_path, scenes=["XJM"])
    window = Window(0, 0, 192, 288)
    expected = find_areas(Location.of(tmp_path))[0].scene.read(window)
    for file in list(tmp_path.rglob("rs/*.npy")):
        np.save(file, np.load(file).transpose(2, 0, 1).copy())
        file.with_name(f"._{file.name}").touch()
    (tmp_path / "Test").rename(tmp_path / "test")
    assert np.array_equal(find_areas(Location.of(tmp_path))[0].scene.read(window), expected)


def test_other_folders_are_not_taken_for_it(tmp_path):
    (tmp_path / "Test/rs").mkdir(parents=True)
    np.save(tmp_path / "Test/rs/field.npy", np.ones((96, 96, 3)))
    (tmp_path / "Train").write_text("a file")
    assert find_areas(Location.of(tmp_path)) is None


IMAGE, LABELS = (f"Test/{kind}/XJM_patch_1_0_1.npy" for kind in ("rs", "gt"))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda at: (at / IMAGE).unlink(), "is missing"),
        (lambda at: (at / LABELS).unlink(), "is missing"),
        (lambda at: (at / IMAGE).write_bytes((at / IMAGE).read_bytes()[:999]), "truncated"),
        (lambda at: np.save(at / IMAGE, np.ones((96, 96, 5))), "96 × 96 × 5"),
        (lambda at: np.save(at / LABELS, np.ones((96, 90))), "96 × 90"),
        (lambda at: np.save(at / LABELS, np.full((96, 96), 1.5)), "1.5"),
        (lambda at: shutil.copytree(at / TEST, at / TRAIN, dirs_exist_ok=True), "same ground"),
    ],
)
def test_a_damaged_copy_is_refused(tmp_path, cli, damage, words):
    build_miniature(tmp_path / "data", scenes=["XJM"])
    damage(tmp_path / "data")
    ran = cli("ingest", tmp_path / "data", tmp_path / "out")
    assert (ran.status, words in ran.err, "XJM_patch" in ran.err) == (2, True, True)
    assert [each.name for each in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize(
    ("recipe", "settings"), [("default", QUICK), ("pca-fusion", {"epochs": 1, "batch_size": 4})]
)
def test_test_labels_never_reach_training(tmp_path, recipe, settings):
    data = tmp_path / "data"
    build_miniature(data, scenes=["XJM"], bands=40)

    def fingerprint():
        cubes = hsiscale.ingest(data, tmp_path / "cubes", overwrite=True)
        model = tmp_path / "model"
        hsiscale.train(cubes, model, recipe=recipe, settings=settings, overwrite=True)
        return hsiscale.info(model)["fingerprint"]

    first = fingerprint()
    changed = np.random.default_rng(0).integers(0, 30, (96, 96)).astype(np.float32)
    np.save(data / LABELS, changed)
    assert fingerprint() == first
    np.save(data / TRAIN / "gt/XJM_patch_0_0_0.npy", np.full((96, 96), 3, np.float32))
    assert fingerprint() != first


def test_training_and_evaluation_honour_the_split(tmp_path, cli):
    wholes = build_miniature(tmp_path / "data")
    cubes = hsiscale.ingest(tmp_path / "data", tmp_path / "cubes")
    model = hsiscale.train(cubes, tmp_path / "model", settings=QUICK)
    labels, split = (np.stack(each) for each in zip(*wholes.values(), strict=True))
    trained = {each["id"]: each["pixels"] for each in hsiscale.info(model)["classes"]}
    # Once it has been judged, the default recipe goes on to learn from the validation ground.
    assert trained == {i: (labels[split != Split.TEST] == i).sum() for i in (3, 10, 20, 29)}
    results = hsiscale.segment(cubes, model, tmp_path / "maps")
    mapped = np.stack([crop(f"{results}/{AREAS[code]}.zarr") for code in wholes])
    ran = cli("evaluate", results, "--split", "test", "--json")
    figures, tested = json.loads(ran.out), (split == Split.TEST) & (labels > 0)
    assert np.sum(figures["confusion"]) == tested.sum()
    assert figures["oa"] == pytest.approx((mapped == labels)[tested].mean())
    assert "trained on" not in ran.err
