import pickle
import subprocess
import sys

import numpy as np
import pytest
from affine import Affine
from pyproj import Transformer

from hsiscale import InputError
from hsiscale.classes import NO_CLASS
from hsiscale.formats.labels import rasters
from hsiscale.grid import Grid, Tiling
from tests.farm import save_envi, save_npy
from tests.label_files import GRID, TRANSFORM, UTM, ids_on, names, opened, save_raster, save_table

ROW = Grid(2, 4, TRANSFORM, GRID.crs_wkt)
FIELDS = np.random.default_rng(0).choice([10, 40, 300], GRID.shape).astype(np.uint16)


@pytest.mark.parametrize(
    ("last", "dtype", "nodata", "zero", "unlabelled", "expected"),
    [
        (255, "uint8", None, None, None, [-1, 10, 40, 255]),
        (255, "uint8", 255, None, None, [-1, 10, 40, -1]),
        (255, "uint8", 255, "Fallow", None, [0, 10, 40, -1]),
        (255, "uint8", 255, "Unclassified", None, [-1, 10, 40, -1]),
        (255, "uint8", 255, "Background", None, [-1, 10, 40, -1]),
        (255, "uint8", None, "Fallow", None, [-1, 10, 40, 255]),
        (255, "uint8", 0, "Fallow", None, [-1, 10, 40, 255]),
        (255, "uint8", None, None, "none", [0, 10, 40, 255]),
        (255, "uint8", 0, None, "None", [0, 10, 40, 255]),
        (255, "uint8", None, None, "255", [0, 10, 40, -1]),
        (255, "uint8", None, None, "0,255", [-1, 10, 40, -1]),
        (-1, "int16", -1, "Fallow", None, [0, 10, 40, -1]),
        (-1, "int16", None, None, "-1", [0, 10, 40, -1]),
        (np.nan, "float32", None, None, None, [-1, 10, 40, -1]),
        (np.nan, "float32", np.nan, "Fallow", None, [0, 10, 40, -1]),
        (np.nan, "float64", None, None, "none", [0, 10, 40, -1]),
        (-9999, "float32", -9999, None, None, [-1, 10, 40, -1]),
        (-3.4028235e38, "float32", -3.4028234e38, None, None, [-1, 10, 40, -1]),
        (-np.inf, "float32", -np.inf, None, None, [-1, 10, 40, -1]),
        (2**32 - 1, "uint32", 2**32 - 1, None, None, [-1, 10, 40, -1]),
        (70_000, "int32", None, None, None, [-1, 10, 40, 70_000]),
    ],
)
def test_what_is_unlabelled(tmp_path, last, dtype, nodata, zero, unlabelled, expected):
    path = save_raster(tmp_path / "l.tif", np.array([[0, 10, 40, last]] * 2, dtype), nodata=nodata)
    table = zero and save_table(tmp_path / "c.csv", f"0,{zero}", "10,Maize")
    labels = opened(path, table, unlabelled=unlabelled)
    assert ids_on(labels, ROW)[0].tolist() == expected
    assert labels.classes.ids.tolist() == [each for each in expected if each >= 0]
    assert ("2 pixels" in labels.notes[0]) == (-1 in expected)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([[1, 1.5]] * 2, "1.5.*nearest neighbour"),
        ([[1, -9999]] * 2, "--unlabelled=-9999"),
        ([[1, np.inf]] * 2, "inf"),
        ([[1, 2**40]] * 2, "whole numbers"),
        (np.arange(2000).reshape(40, 50), "more than 1000"),
        (np.ones((40, 50, 3)), "40 × 50 × 3"),
        (FIELDS.T, "transpose"),
        (FIELDS[1:], "39 × 50"),
    ],
)
def test_values_and_shapes_that_are_no_labels_are_refused(tmp_path, values, words):
    with pytest.raises(InputError, match=f"l.npy.*{words}"):
        ids_on(opened(save_npy(tmp_path / "l.npy", np.array(values))))


def test_a_window_with_few_classes_keeps_their_ids(tmp_path):
    values = np.zeros(GRID.shape, np.uint8)
    values[0, :5], values[-1, -1] = [1, 2, 3, 4, 5], 3
    placed = opened(save_npy(tmp_path / "l.npy", values)).on(GRID, "the scene")
    assert np.unique(placed.read(Tiling(GRID.window, 16)[-1]).ids).tolist() == [3, NO_CLASS]


def test_an_envi_classification_keeps_its_names_and_colours(tmp_path):
    header = save_envi(
        tmp_path / "l.hdr",
        np.array([[0, 1, 2, 2]] * 2, np.uint8)[..., None],
        centres=None,
        file_type="ENVI Classification",
        classes=4,
        class_names="{Unclassified, Maize,\n Winter wheat, Rye}",
        class_lookup="{0,0,0, 255,200,0, 0,128,0, 1,2,3}",
    )
    labels = opened(header)
    assert ids_on(labels, ROW)[0].tolist() == [-1, 1, 2, 2]
    assert names(labels) == {1: "Maize", 2: "Winter wheat", 3: "Rye"}
    assert [each.color for each in labels.classes] == ["#ffc800", "#008000", "#010203"]
    renamed = opened(header, save_table(tmp_path / "c.csv", "1,Corn")).classes[1]
    assert (renamed.name, renamed.color) == ("Corn", "#ffc800")


def test_equal_shapes_do_not_prove_equal_grids(tmp_path):
    path = save_raster(tmp_path / "l.tif", FIELDS, TRANSFORM @ Affine.translation(7, -3))
    expected = np.full(GRID.shape, -1)
    expected[:-3, 7:] = FIELDS[3:, :-7]
    assert np.array_equal(ids_on(opened(path)), expected)


@pytest.mark.parametrize(
    ("values", "change", "expected"),
    [
        (FIELDS[:20, :25], Affine.scale(2), FIELDS[:20, :25].repeat(2, 0).repeat(2, 1)),
        (FIELDS.repeat(3, 0).repeat(3, 1), Affine.scale(1 / 3), FIELDS),
        (FIELDS[::-1], Affine(1, 0, 0, 0, -1, 40), FIELDS),
        (np.rot90(FIELDS), Affine(0, -1, 50, 1, 0, 0), FIELDS),
    ],
    ids=["coarser", "finer", "south up", "rotated"],
)
def test_another_grid_is_read_by_nearest_neighbour(tmp_path, monkeypatch, values, change, expected):
    monkeypatch.setattr(rasters, "MAX_READ_PIXELS", 500)
    path = save_raster(tmp_path / "l.tif", values, TRANSFORM @ change)
    assert np.array_equal(ids_on(opened(path)), expected)


def test_another_crs_gives_the_same_labels_in_any_window(tmp_path):
    to_degrees = Transformer.from_crs(UTM, "EPSG:4326", always_xy=True)
    west, north = to_degrees.transform(TRANSFORM.c - 1, TRANSFORM.f + 1)
    own = Affine(3e-6, 0, west, 0, -3e-6, north)
    labels = opened(save_raster(tmp_path / "l.tif", FIELDS, own, "EPSG:4326"))
    rows, cols = np.indices(GRID.shape) + 0.5
    x, y = ~own @ to_degrees.transform(*(TRANSFORM @ (cols, rows)))
    expected = FIELDS[y.astype(int), x.astype(int)]
    placed = pickle.loads(pickle.dumps(labels.on(GRID, "the scene")))
    for window in Tiling(GRID.window, 17):
        assert np.array_equal(placed.read(window).ids, expected[window.slices])


def test_the_real_label_files(shared):
    data = shared / "data"
    for file, table, shape, total, count in [
        ("indian_pines/gt.npy", "indian_pines/classes.csv", (145, 145), 88829, 16),
        (
            "labels/WHU_Hi_HongHu_gt.mat",
            "labels/WHU_Hi_HongHu_classes.csv",
            (940, 475),
            2677066,
            22,
        ),
        ("mat/Houston18_7gt.mat", None, (210, 954), 285559, 7),
    ]:
        labels = opened(data / file, table and data / table)
        assert ids_on(labels, Grid(*shape)).clip(0).sum() == total
        assert labels.classes.ids.tolist() == list(range(1, count + 1))
        assert all(each.named == bool(table) for each in labels.classes)
    assert 97 in opened(data / "envi/gdal/testenviclasses").classes


def test_raster_labels_load_no_vector_library(tmp_path):
    code = (
        "import sys; from hsiscale.formats.labels import open_labels, Location;"
        "open_labels(Location.of(sys.argv[1])); print({'shapely', 'pyogrio'} & set(sys.modules))"
    )
    path = save_raster(tmp_path / "l.tif", FIELDS)
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "set()"
