import contextlib
import json
import sqlite3
import struct
import zipfile

import numpy as np
import pyogrio.raw
import pytest
import shapely
from shapely import box

from hsiscale.errors import InputError
from hsiscale.formats.vectors import read_features
from hsiscale.location import Location
from tests.label_files import GRID, UTM, ids_on, opened, save_polygons

pytestmark = pytest.mark.filterwarnings("error")

SQUARES = [box(0, 0, 10, 10), box(20, 0, 30, 10)]
SUFFIXES = [".gpkg", ".shp", ".geojson", ".kml"]


def read(path, *arguments):
    return read_features(Location.of(path), *arguments)


def save_wkb(path, geometries, crs=UTM):
    fields = [np.arange(1, len(geometries) + 1)]
    pyogrio.raw.write(
        str(path), np.array(geometries, object), fields, ["crop"], crs=crs, geometry_type="Unknown"
    )
    return path


def test_flawed_and_foreign_geometry(tmp_path):
    bow_tie = shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)])
    mixed = shapely.GeometryCollection([shapely.Point(1, 1), box(20, 0, 22, 2)])
    doubled = shapely.MultiPolygon([box(20, 10, 24, 12), box(22, 10, 26, 12)])
    shapes = [bow_tie, mixed, doubled, None, shapely.Point(3, 3)]
    path = save_wkb(tmp_path / "f.gpkg", shapely.to_wkb(shapes))
    features = read(path)
    assert shapely.area(features.geometries).tolist() == [50, 4, 12]
    assert "geometry of 2" in features.notes[0] and "skipped 2 of 5" in features.notes[1]
    assert read(path, "points").columns == {"crop": [2, 5]}


@pytest.mark.filterwarnings("ignore:Registering non-standard")
def test_curves_and_heights(tmp_path):
    circle = struct.pack("<BIIBII6d", 1, 10, 1, 1, 8, 3, -5, 0, 5, 0, -5, 0)
    features = read(save_wkb(tmp_path / "f.gpkg", [circle, shapely.force_3d(SQUARES[0], 9).wkb]))
    assert shapely.area(features.geometries) == pytest.approx([25 * np.pi, 100], rel=0.01)
    assert not shapely.has_z(features.geometries).any()


def test_ground_that_the_scenes_crs_cannot_show_is_left_out(tmp_path):
    shapes = [box(8, 47, 10, 49), shapely.Polygon([(9, 47), (10, 47), (9, 95)])]
    path = save_wkb(tmp_path / "f.gpkg", shapely.to_wkb(shapes), "EPSG:4326")
    assert read(path).on_map(GRID, "the scene")[1] is None
    assert (ids_on(opened(path)) == 1).all()


def test_a_geopackage_that_is_open_in_a_gis(tmp_path):
    path = save_polygons(tmp_path / "f.gpkg", SQUARES, crop=[1, 2])
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("pragma journal_mode=wal")
        database.execute("delete from f where crop = 2")
        assert read(path).columns == {"crop": [1]}
    assert read(path).columns == {"crop": [1]}
    assert list(tmp_path.iterdir()) == [path]


def test_a_kmz_whose_folders_are_the_classes(tmp_path):
    ring = "<LinearRing><coordinates>\n8, 47,0 10, 47,0 10,49,0 8,49,0</coordinates></LinearRing>"
    polygon = f"<Polygon><outerBoundaryIs>{ring}</outerBoundaryIs></Polygon>"
    folders = "".join(
        f"<Folder><name>{crop}</name><Placemark><name>Plot {n}</name>{polygon}</Placemark></Folder>"
        for n, crop in enumerate(["Wheat", "Maize"])
    )
    with zipfile.ZipFile(tmp_path / "f.kmz", "w") as archive:
        archive.writestr("doc.kml", f'<kml xmlns="urn:kml"><Document>{folders}</Document></kml>')
        archive.writestr("__MACOSX/._doc.kml", "resource fork")
    labels = opened(tmp_path / "f.kmz")
    assert [each.name for each in labels.classes] == ["Maize", "Wheat"]
    assert labels.on(GRID, "the scene").read(GRID.window).contested == GRID.window.pixels


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".json", ".zip", ".kmz"])
def test_a_vrt_under_another_name_is_not_followed(tmp_path, suffix):
    real = save_polygons(tmp_path / "real.gpkg", SQUARES, crop=[1, 2])
    (tmp_path / f"f{suffix}").write_text(
        f'<OGRVRTDataSource><OGRVRTLayer name="real"><SrcDataSource>{real}</SrcDataSource>'
        "</OGRVRTLayer></OGRVRTDataSource>"
    )
    with pytest.raises(InputError, match="Cannot read"):
        read(tmp_path / f"f{suffix}")


def test_a_linked_crs_is_refused(tmp_path):
    path = save_polygons(tmp_path / "f.geojson", SQUARES, crop=[1, 2])
    link = {"type": "link", "properties": {"href": "f.prj"}}
    path.write_text(json.dumps({**json.loads(path.read_text()), "crs": link}))
    with pytest.raises(InputError, match="crs member"):
        read(path)


@pytest.mark.parametrize("suffix", [".shp", ".dbf", ".shx", ".prj"])
def test_any_part_of_a_shapefile_cut_short_is_refused(tmp_path, suffix):
    path = save_polygons(tmp_path / "f.shp", SQUARES, crop=[1, 2])
    data = path.with_suffix(suffix).read_bytes()
    path.with_suffix(suffix).write_bytes(data[: len(data) * 7 // 10])
    with pytest.raises(InputError, match="Cannot read"):
        read(path)
