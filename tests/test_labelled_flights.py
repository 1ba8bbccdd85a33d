"""Labels from the user's file to the map and its score."""

import itertools
import json

import numpy as np
import pytest
import xarray as xr
from shapely import box

import hsiscale
from hsiscale.location import Location
from hsiscale.store.cube import Cube
from tests.farm import crop, files_in, save_envi, save_npy, scene
from tests.label_files import save_polygons, save_raster, save_table

QUICK = {"steps": 4}
NAMES = {10: "Maize", 40: "Wheat", 300: "Soil", 7: "Beet"}


def save_fields(path, truth, names=None, crs="EPSG:4326"):
    """The farm's fields as polygons, by id or, for those that `names` has, by name."""
    corners = [(y, x) for y in range(0, len(truth), 29) for x in range(0, truth.shape[1], 34)]
    corners = [each for each in corners if names is None or truth[each] in names]
    crops = [int(truth[each]) if names is None else names[truth[each]] for each in corners]
    return save_polygons(path, [box(x, y, x + 34, y + 29) for y, x in corners], crs, crop=crops)


def classes_of(path, key="name"):
    return {each["id"]: each[key] for each in hsiscale.info(path)["classes"]}


def labels_in(cube):
    """As plain xarray reads them, with -1 for unlabelled."""
    dataset = xr.open_zarr(cube, mask_and_scale=False, chunks=None)
    values = dataset.label.values
    return np.where(values == np.iinfo(values.dtype).max, -1, values.astype(int))


def test_the_users_ids_and_a_class_0_come_back(farm, tmp_path):
    truth = np.where(farm.truth == 7, 0, farm.truth).astype(np.int16)
    given = truth.copy()
    given[60:80] = -1
    raster = save_raster(tmp_path / "l.tif", given, nodata=-1)
    table = save_table(tmp_path / "c.csv", "0,Fallow", "10,Maize,#102030", "40,Wheat", "300,Soil")
    cube = hsiscale.ingest(farm.header, tmp_path / "cube.zarr", labels=raster, classes=table)
    assert np.array_equal(labels_in(cube), given)
    model = hsiscale.train(cube, tmp_path / "model", settings={"steps": 10})
    result = hsiscale.segment(cube, model, tmp_path / "map.zarr")
    assert np.unique(crop(result)).tolist() == [0, 10, 40, 300]
    assert (crop(result) == truth).mean() > 0.9
    assert classes_of(result) == {0: "Fallow", 10: "Maize", 40: "Wheat", 300: "Soil"}
    assert classes_of(result, "color")[10] == "#102030"

    def scored(*labels, **options):
        return np.sum(hsiscale.evaluate(result, *labels, **options)["confusion"])

    assert scored() == scored(raster, classes=table) == scored(raster) == (given >= 0).sum()
    array = save_npy(tmp_path / "l.npy", truth)
    assert scored(array) == (truth > 0).sum()
    assert scored(array, unlabelled="none") == truth.size


def test_cubes_labelled_by_name_agree_and_retraining_keeps_ids(farm, tmp_path):
    def cube(name, names):
        fields = save_fields(tmp_path / f"{name}.geojson", farm.truth, names)
        return hsiscale.ingest(farm.header, tmp_path / f"{name}.zarr", labels=fields)

    cubes = [cube("one", {10: "Maize", 40: "Wheat"}), cube("two", {40: "wheat ", 300: "Soil"})]
    old = hsiscale.train(cubes, tmp_path / "old", settings=QUICK)
    assert classes_of(old) == {1: "Maize", 2: "Soil", 3: "Wheat"}
    counts = [(farm.truth == each).sum() for each in (10, 300, 40)]
    assert list(classes_of(old, "pixels").values()) == [counts[0], counts[1], 2 * counts[2]]

    colours = classes_of(old, "color")
    later = cube("later", NAMES)
    assert classes_of(later)[1] == "Beet"
    new = hsiscale.train(later, old, classes=old, settings=QUICK, overwrite=True)
    assert classes_of(new) == {1: "Maize", 2: "Soil", 3: "Wheat", 4: "Beet"}
    assert classes_of(new, "color").items() >= colours.items()
    assert len(set(classes_of(new, "color").values())) == 4
    result = hsiscale.segment(later, new, tmp_path / "map.zarr")
    by_cube, by_file = (hsiscale.evaluate(result, x) for x in (None, tmp_path / "later.geojson"))
    assert by_cube["confusion"] == by_file["confusion"]
    assert np.sum(by_cube["confusion"], axis=1).tolist() == [*counts, (farm.truth == 7).sum()]


def test_label_replaces_labels_and_leaves_the_spectra(farm, tmp_path, cli):
    cube = tmp_path / "cube.zarr"
    hsiscale.ingest(farm.header, cube, labels=farm.labels)

    def chunks():
        files = (cube / "reflectance/c").rglob("*")
        return {each: (each.stat().st_ino, each.stat().st_mtime_ns) for each in files}

    before = chunks()
    fields = save_polygons(
        tmp_path / "l.gpkg", [box(0, 0, 9, 9), box(9, 0, 20, 9)], kind=["b", "a"]
    )
    assert cli("label", cube, fields, "--class-field", "kind").status == 0
    expected = np.full(farm.truth.shape, -1)
    expected[:9, :9], expected[:9, 9:20] = 2, 1
    assert np.array_equal(labels_in(cube), expected)
    assert classes_of(cube) == {1: "a", 2: "b"}
    assert chunks() == before != {}


def test_a_bad_file_leaves_the_old_labels(farm, tmp_path, cli):
    cube = tmp_path / "cube.zarr"
    hsiscale.ingest(farm.header, cube, labels=farm.labels)
    (tmp_path / "cut.npy").write_bytes(farm.labels.read_bytes()[:-9])
    bad = [
        ([tmp_path / "cut.npy"], "truncated"),
        ([tmp_path / "absent.tif"], "does not exist"),
        ([save_npy(tmp_path / "half.npy", farm.truth / 2)], "whole numbers"),
        ([save_npy(tmp_path / "turned.npy", farm.truth.T)], "transpose"),
        ([save_npy(tmp_path / "blank.npy", farm.truth * 0)], "no labelled pixel"),
        ([save_polygons(tmp_path / "far.kml", [box(900, 0, 999, 9)], crop=[1])], "no labelled"),
        ([farm.labels, "--classes", save_table(tmp_path / "c.csv", "ten,Maize")], "line 2"),
        ([save_npy(cube / "inside.npy", farm.truth)], "outside the cube"),
    ]
    before = files_in(tmp_path)
    for arguments, words in bad:
        ran = cli("label", cube, *arguments)
        assert ran.status == 2
        assert words in ran.err
        assert files_in(tmp_path) == before


def test_label_stopped_at_any_write_leaves_the_old_labels(farm, tmp_path, monkeypatch):
    for name, east in (("a", 500_000), ("b", 500_002)):
        save_envi(tmp_path / f"flight/{name}.hdr", farm.values[:9, :30], origin=(east, 5_300_000))
    old, new = (
        save_polygons(tmp_path / f"{name}.geojson", [box(0, 0, 50, height)], crop=[name])
        for name, height in (("old", 9), ("new", 4))
    )
    cubes = hsiscale.ingest(tmp_path / "flight", tmp_path / "cubes", labels=old)
    before, write = files_in(cubes), Location.write

    for writes_allowed in itertools.count():
        writes = itertools.count()

        def stopping(file, data, writes=writes, allowed=writes_allowed):
            if file.url.startswith(cubes) and next(writes) == allowed:
                raise KeyboardInterrupt
            write(file, data)

        monkeypatch.setattr(Location, "write", stopping)
        try:
            hsiscale.label(cubes, new)
            break
        except KeyboardInterrupt:
            assert files_in(cubes) == before
    assert writes_allowed == 8
    assert (labels_in(f"{cubes}/b.zarr") == 1).sum() == 4 * 30


def test_label_in_a_bucket(farm, tmp_path, s3):
    cube = hsiscale.ingest(farm.header, f"{s3}/cube.zarr")
    for step in (0, 1):
        hsiscale.label(cube, save_npy(tmp_path / "l.npy", farm.truth + step))
        stored = Cube.open(Location.of(cube))
        assert np.array_equal(stored.read_labels(stored.grid.window), farm.truth + step)


def test_a_relabelled_cube_is_not_taken_for_finished_work(farm, tmp_path):
    cube = hsiscale.ingest(farm.header, tmp_path / "cube.zarr", labels=farm.labels)
    hsiscale.train(cube, tmp_path / "model", settings=QUICK)
    hsiscale.label(cube, save_npy(tmp_path / "l.npy", farm.truth + 1))
    with pytest.raises(hsiscale.InputError, match="--overwrite"):
        hsiscale.train(cube, tmp_path / "model", settings=QUICK)
    with pytest.raises(hsiscale.InputError, match="--overwrite"):
        hsiscale.ingest(farm.header, cube, labels=farm.labels)


def test_one_polygon_file_labels_a_flight_and_may_miss_a_strip(farm, tmp_path, cli):
    flight, cubes, maps = (tmp_path / name for name in ("flight", "cubes", "maps"))
    save_envi(flight / "west.hdr", farm.values[:, :100])
    save_envi(flight / "east.hdr", farm.values[:, 70:], origin=(500_007, 5_300_000))
    save_envi(flight / "far.hdr", scene(40, 50)[0], origin=(500_900, 5_300_000))
    fields = save_fields(tmp_path / "fields.shp", farm.truth, crs="EPSG:3857")
    assert cli("ingest", flight, cubes, "--labels", fields).status == 0
    assert np.array_equal(labels_in(cubes / "west.zarr"), farm.truth[:, :100])
    assert np.array_equal(labels_in(cubes / "east.zarr"), farm.truth[:, 70:])
    assert (labels_in(cubes / "far.zarr") == -1).all()

    named = save_fields(tmp_path / "named.kml", farm.truth, NAMES)
    table = save_table(tmp_path / "c.csv", *(f"{i},{name}" for i, name in NAMES.items()))
    assert cli("label", cubes, named, "--classes", table).status == 0
    assert cli("train", cubes, "--model", tmp_path / "model", "--set", "steps=4").status == 0
    assert classes_of(tmp_path / "model") == NAMES
    assert cli("segment", cubes, "--model", tmp_path / "model", "--out", maps).status == 0
    mapped = hsiscale.open_season([maps]).crop[0, :200, :170].values
    for labels in ([], ["--labels", fields], ["--labels", named], ["--labels", cubes]):
        figures = json.loads(cli("evaluate", maps, *labels, "--json").out)
        assert figures["oa"] == pytest.approx((mapped == farm.truth).mean())
        assert np.sum(figures["confusion"]) == farm.truth.size


@pytest.mark.parametrize("origins", [(None, None), ((5e5, 53e5), (500_020, 53e5))])
def test_labels_with_no_coordinates_are_not_laid_on_every_strip(farm, tmp_path, cli, origins):
    flight = tmp_path / "flight"
    for name, origin in zip("ab", origins, strict=True):
        save_envi(flight / f"{name}.hdr", farm.values[:30], origin=origin)
    labels = save_npy(tmp_path / "l.npy", farm.truth[:30])
    cubes = hsiscale.ingest(flight, tmp_path / "cubes")
    maps = hsiscale.segment(cubes, farm.model, tmp_path / "maps")
    for command in (
        ["ingest", flight, tmp_path / "out", "--labels"],
        ["label", cubes],
        ["evaluate", maps, "--labels"],
    ):
        ran = cli(*command, labels)
        assert ran.status == 2
        assert "which of 2 strips" in ran.err
    assert cli("label", f"{cubes}/a.zarr", labels).status == 0
    assert [len(each["classes"]) for each in hsiscale.info(cubes)["strips"]] == [4, 0]


def test_evaluate_takes_every_form(farm, tmp_path):
    truth = np.where(farm.truth == 7, 0, farm.truth)
    expected = (crop(farm.result) == truth)[truth > 0].mean()
    names = {each: NAMES[each] for each in (10, 40, 300)}
    table = save_table(tmp_path / "c.csv", *(f"{i},{name}" for i, name in names.items()))
    floats = np.where(truth, truth, np.nan).astype(np.float32)
    for labels, options in [
        (save_npy(tmp_path / "l.npy", truth), {}),
        (save_raster(tmp_path / "l.tif", floats), {}),
        (save_envi(tmp_path / "l.hdr", truth[..., None], centres=None), {"classes": table}),
        (save_fields(tmp_path / "l.shp", truth), {"unlabelled": 0}),
        (save_fields(tmp_path / "l.gpkg", truth, names), {"classes": table}),
    ]:
        figures = hsiscale.evaluate(farm.result, labels, **options)
        assert figures["oa"] == pytest.approx(expected)
        assert np.sum(figures["confusion"]) == (truth > 0).sum()


def test_names_that_the_model_lacks(farm, tmp_path, cli):
    fields = save_fields(tmp_path / "l.geojson", farm.truth, NAMES)
    ran = cli("evaluate", farm.result, "--labels", fields)
    assert ran.status == 2  # the model knows only ids, so a score of 0 would mislead
    assert "--classes" in ran.err

    cube = hsiscale.ingest(farm.header, tmp_path / "cube.zarr", labels=fields)
    model = hsiscale.train(cube, tmp_path / "model", settings=QUICK)
    result = hsiscale.segment(cube, model, tmp_path / "map.zarr")
    save_fields(fields, farm.truth, {10: "MAIZE", 40: "Alfalfa"})
    figures = hsiscale.evaluate(result, fields)
    recall = {each["name"]: each["recall"] for each in figures["classes"]}
    assert recall["Alfalfa"] == 0
    assert recall["Maize"] == pytest.approx((crop(result)[farm.truth == 10] == 2).mean())

    table = save_table(tmp_path / "c.csv", *(f"{i},{name}" for i, name in NAMES.items()))
    assert hsiscale.evaluate(result, farm.labels, classes=table) == hsiscale.evaluate(result)
