import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import MultiPolygon, Polygon, box

from hsiscale import InputError
from hsiscale.classes import NO_CLASS, ClassTable, CropClass
from hsiscale.formats.labels.burning import BurntPolygons
from hsiscale.formats.vectors.features import repaired
from hsiscale.grid import Grid, Tiling, Window
from tests.farm import files_in
from tests.label_files import GRID, TRANSFORM, UTM, ids_on, names, opened, save_polygons, save_table

SUFFIXES = (".gpkg", ".shp", ".geojson", ".kml")
ROWS, COLS = np.indices(GRID.shape) + 0.5


def strips(count):
    return [box(5 * i, 0, 5 * i + 5, 10) for i in range(count)]


def of_strips(labels, count):
    return ids_on(labels)[0, : 5 * count : 5].tolist()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857", "EPSG:31467"])
def test_every_format_and_crs_gives_the_same_pixels(tmp_path, suffix, crs):
    shapes = [
        box(2, 2, 22, 22) - box(8, 8, 12, 12),
        MultiPolygon([box(20, 20, 30, 30), box(45, -5, 60, 5)]),
        box(2, 2, 4, 4),
        Polygon([(0, 30), (10, 40.2), (10, 30), (0, 40.2)]),  # a bow tie
    ]
    path = save_polygons(tmp_path / f"l{suffix}", shapes, crs, crop=[10, 300, 10, 0])
    before = files_in(tmp_path)
    expected = np.full(GRID.shape, -1)
    expected[2:22, 2:22] = 10
    expected[20:30, 20:30] = expected[:5, 45:] = 300
    expected[8:12, 8:12] = expected[20:22, 20:22] = -1
    expected[shapely.contains_xy(shapely.make_valid(shapes[3]), COLS, ROWS)] = 0
    labels = opened(path)
    assert np.array_equal(ids_on(labels), expected)
    assert pickle.loads(pickle.dumps(labels.on(GRID, ""))).read(GRID.window).contested == 4
    assert "repaired the geometry of 1" in " ".join(labels.notes)
    assert files_in(tmp_path) == before


corners = st.tuples(*[st.integers(-20, 110).map(lambda n: n / 2)] * 2)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.lists(corners, min_size=3, max_size=7), st.integers(0, 2)), max_size=4),
    st.integers(13, 60),
)
def test_burning_agrees_with_shapely_in_any_window(drawn, tile):
    shapes = repaired(np.array([Polygon(ring) for ring, _ in drawn], object))
    ids = np.array([each for _, each in drawn], np.uint32)
    burnt = BurntPolygons(shapes, ids, GRID.window)
    covers, clear = np.zeros((3, *GRID.shape), bool), np.ones(GRID.shape, bool)
    for shape, each in zip(shapes, ids, strict=True):
        covers[each] |= shapely.contains_xy(shape, COLS, ROWS)
        clear &= ~shapely.dwithin(shape.boundary, shapely.points(COLS, ROWS), 1e-4)
    whole = burnt.read(GRID.window).ids
    expected = np.where(covers.sum(axis=0) == 1, covers.argmax(axis=0), NO_CLASS)
    assert np.array_equal(whole[clear], expected[clear])
    for window in Tiling(GRID.window, tile):
        assert np.array_equal(burnt.read(window).ids, whole[window.slices])
    assert (burnt.read(Window(-9, -9, 9, 70)).ids == NO_CLASS).all()


def test_neighbours_share_out_the_centres_on_their_edge_alike_in_any_crs(tmp_path):
    shapes = [box(0, 0, 10.5, 40), box(10.5, 0, 50, 20.5), box(10.5, 20.5, 50, 40)]
    utm, degrees = (
        ids_on(opened(save_polygons(tmp_path / "l.geojson", shapes, crs, crop=[1, 2, 3])))
        for crs in (UTM, "EPSG:4326")
    )
    assert np.array_equal(utm, degrees)
    assert utm.min() == 1


@pytest.mark.parametrize("change", [Affine.rotation(30), Affine.scale(1, -2)])
def test_a_rotated_or_mirrored_scene(tmp_path, change):
    grid = replace(GRID, transform=TRANSFORM @ change)
    shapes = [box(3, 4, 13, 9)]
    ids = ids_on(
        opened(save_polygons(tmp_path / "l.gpkg", shapes, UTM, None, grid.transform, crop=[7])),
        grid,
    )
    assert (ids[4:9, 3:13] == 7).sum() == (ids == 7).sum() == 50


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_names_are_merged_and_numbered_whatever_their_order(tmp_path, suffix):
    crops = ["Wheat", "Maize", "maize ", "", None, "Maize", "Rübe", "Unclassified"]
    for order in (1, -1):
        path = save_polygons(
            tmp_path / f"order{order + 1}{suffix}", strips(8)[::order], crop=crops[::order]
        )
        labels = opened(path)
        assert names(labels) == {1: "Maize", 2: "Rübe", 3: "Wheat"}
        assert of_strips(labels, 8) == [3, 1, 1, -1, -1, 1, 2, -1]
        assert "merged" in " ".join(labels.notes)


@pytest.mark.parametrize("values", [[10, 300], [10.0, 300.0], ["10", " 300"], ["10.0", "300,0"]])
def test_numbers_are_ids_however_they_are_stored(tmp_path, values):
    labels = opened(save_polygons(tmp_path / "l.gpkg", strips(2), crop=values))
    assert of_strips(labels, 2) == [10, 300]
    assert not labels.classes.ids_chosen


def test_names_take_ids_from_a_table_or_a_model(tmp_path):
    path = save_polygons(tmp_path / "l.geojson", strips(2), crop=["MAIZE", "Rye"])
    table = save_table(tmp_path / "c.csv", "0,Rye", "40,Maize")
    assert of_strips(opened(path, table), 2) == [40, 0]
    assert of_strips(opened(path, table, unlabelled="rye"), 2) == [40, -1]
    assert of_strips(opened(path, known=ClassTable([CropClass.of(40, "Maize")])), 2) == [40, 41]
    with pytest.raises(InputError, match=r"'Rye', which .*c\.csv lists nowhere"):
        opened(path, save_table(table, "40,Maize"))


@pytest.mark.parametrize(
    ("fields", "options", "words"),
    [
        ({"crop": [1, 1.5]}, {}, "1.5"),
        ({"crop": ["1", "1.5"]}, {}, "1.5"),
        ({"crop": [1, -1]}, {}, "--unlabelled=-1"),
        ({"crop": ["", " "]}, {"class_field": "crop"}, "No polygon"),
        ({"crop": ["a", "b"], "class": ["c", "d"]}, {}, "--class-field one of 'crop', 'class'"),
        ({"plot": [1, 2]}, {}, "--class-field"),
        ({"crop": [1, 2]}, {"class_field": "kind"}, "no field 'kind'"),
        ({"crop": [1, 2]}, {"layer": "roads"}, "no layer 'roads'"),
    ],
)
def test_an_unclear_class_is_refused(tmp_path, fields, options, words):
    with pytest.raises(InputError, match=words):
        opened(save_polygons(tmp_path / "l.gpkg", strips(2), **fields), **options)


def test_layers_are_chosen_by_name_or_by_field(tmp_path):
    path = save_polygons(tmp_path / "l.gpkg", strips(2), layer="fields", crop=[1, 2])
    save_polygons(path, strips(2), layer="parcels", owner=["a", "b"])
    with pytest.raises(InputError, match=r"'fields', 'parcels'.*--layer"):
        opened(path)
    for options in ({"layer": "Fields"}, {"class_field": "CROP"}):
        assert of_strips(opened(path, **options), 2) == [1, 2]


def test_a_shapefile_with_cut_names_zipped_or_without_its_prj(tmp_path):
    path = save_polygons(tmp_path / "l.shp", strips(2), crop_speci=["a", "b"])
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for part in tmp_path.glob("l.*"):
            archive.write(part, f"export/{part.name.upper()}")
    (tmp_path / "l.prj").unlink()
    for each in (path, tmp_path / "l.dbf", tmp_path / "all.zip"):
        assert of_strips(opened(each, class_field="crop_species"), 2) == [1, 2]
    save_polygons(path, strips(2), "EPSG:4326", crop=["a", "b"])
    (tmp_path / "l.prj").unlink()
    with pytest.raises(InputError, match=r"\.prj"):
        ids_on(opened(path))
    (tmp_path / "l.dbf").unlink()
    with pytest.raises(InputError, match=r"l\.dbf.*missing"):
        opened(path)


def test_polygons_need_a_georeferenced_scene(tmp_path):
    with pytest.raises(InputError, match="no georeferencing"):
        ids_on(opened(save_polygons(tmp_path / "l.gpkg", strips(1), crop=[1])), Grid(40, 50))


def test_flawed_features_are_mended_or_skipped(tmp_path):
    path = save_polygons(tmp_path / "l.geojson", strips(6), crop=[1, 2, 3, 4, 5, 6])
    document = json.loads(path.read_text())
    rings = [each["geometry"]["coordinates"][0] for each in document["features"]]
    rings[0].pop()  # not closed
    rings[1][:] = [[*point, 412.5] for point in rings[1]]
    del rings[2][2:]
    rings[3][1][0] = float("nan")
    document["features"][4]["geometry"] = None
    document["features"][5]["geometry"] = {"type": "LineString", "coordinates": rings[5]}
    path.write_text(json.dumps(document), "utf-8-sig")
    labels = opened(path)
    assert of_strips(labels, 6) == [1, 2, -1, -1, -1, -1]
    assert "skipped 4 of 6" in " ".join(labels.notes)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_file_gives_labels_or_a_message(tmp_path, suffix):
    path = save_polygons(tmp_path / f"l{suffix}", strips(3), crop=["a", "b", "c"])
    random = np.random.default_rng(0)
    for part in sorted(tmp_path.iterdir()):
        whole = part.read_bytes()
        for _ in range(20):
            mangled = np.frombuffer(whole, np.uint8).copy()
            spots = random.integers(len(whole), size=1 + len(whole) // 2000)
            mangled[spots] = random.integers(256, size=len(spots))
            part.write_bytes(mangled.tobytes())
            try:
                assert ids_on(opened(path)).shape == GRID.shape
            except InputError as error:
                assert path.name in str(error)
        part.write_bytes(whole)
    for content in (b"", path.read_bytes()[:-200], b"<OGRVRTDataSource></OGRVRTDataSource>"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"Cannot read .*{path.name}"):
            opened(path)
