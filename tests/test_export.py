import contextlib
import shutil
import sqlite3
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from pyogrio import read_info
from pyogrio.raw import read
from rio_cogeo import cog_validate

import hsiscale
from tests.farm import files_in, layers
from tests.maps import (
    MAIZE,
    NONE,
    SOY,
    WHEAT,
    Season,
    by_class,
    field,
    filled,
    geodesic_hectares,
    save_result,
    utm,
)

approx = pytest.approx
pytestmark = pytest.mark.filterwarnings("error::rasterio.errors.NotGeoreferencedWarning")


def speckled(ids, shape=(600, 1700)):
    random = np.random.default_rng(0)
    layers = {"confidence": random.random(shape), "unfamiliar": random.random(shape) < 0.1}
    return {"ids": random.choice([*ids, NONE], shape), **layers}


def bands(out):
    names = (out, out.with_suffix(".confidence.tif"), out.with_suffix(".unfamiliar.tif"))
    return [rasterio.open(each) for each in names]


@pytest.mark.parametrize(
    ("transform", "crs", "ids"),
    [
        (utm(pixel=0.1), 32632, (0, 10, 40)),
        (utm(turn=30) @ Affine.scale(1, 2), 32632, (10, 40, 300)),
        (Affine(1e-5, 0, 9, 0, -1e-5, 48), 4326, (10, 70_000)),
    ],
)
def test_a_geotiff_is_its_result_pixel_for_pixel(tmp_path, transform, crs, ids):
    crops = {each: f"Crop {each}" for each in ids}
    result = save_result(
        tmp_path / "r", transform=transform, crs=crs, crops=crops, chunk=384, **speckled(ids)
    )
    out = tmp_path / "out/map.tif"
    assert hsiscale.export(result, out) == str(out)
    stored, (crop, confidence, unfamiliar) = layers(result), bands(out)
    for file in (crop, confidence, unfamiliar):
        assert cog_validate(file.name, strict=True, quiet=True) == (True, [], [])
        assert (file.transform, file.crs.to_epsg()) == (transform, crs)
        assert (file.read_masks(1) == 255 * np.isin(stored[0], ids)).all()
    assert (crop.read(1) == stored[0]).all() and (confidence.read(1) == stored[1]).all()
    assert (unfamiliar.read(1, masked=True) == stored[2]).all() and confidence.scales == (0.004,)
    assert crop.overviews(1) == [2, 4]
    for level in (0, 1):
        with rasterio.open(out, overview_level=level) as overview:
            assert set(np.unique(overview.read(1))) == {*ids, crop.nodata}
    if max(ids) < 65_535:
        assert crop.colormap(1)[10] == (0x46, 0x99, 0x90, 255)


def test_class_names_reach_gdal_and_qgis_as_text(tmp_path):
    name = '<Maïs> & "co"'
    out = tmp_path / "map.tif"
    hsiscale.export(save_result(tmp_path / "r", filled(3), crops={3: name}), out)
    rasterio.shutil.copy(out, tmp_path / "seen.vrt", driver="VRT")
    seen_by_gdal = ElementTree.parse(tmp_path / "seen.vrt")
    assert [each.text for each in seen_by_gdal.iter("Category")] == [None, None, None, name]
    assert [each.text for each in seen_by_gdal.iter("F")][:2] == ["3", name]
    (entry,) = ElementTree.parse(tmp_path / "map.qml").iter("paletteEntry")
    assert entry.attrib == {"value": "3", "color": "#4363d8", "alpha": "255", "label": name}


@pytest.mark.parametrize("turn", [0, 30])
def test_a_flight_is_one_mosaic_on_its_strips_own_pixels(tmp_path, turn):
    first = utm(turn=turn)
    save_result(tmp_path / "flight/a", filled(MAIZE), first, confidence=0.9)
    save_result(tmp_path / "flight/b", filled(WHEAT), first @ Affine.translation(60, -10))
    crop, *_ = bands(tmp_path / hsiscale.export(tmp_path / "flight", tmp_path / "map.tif"))
    expected = filled(255, 110, 160)
    expected[:100, 60:], expected[10:, :100] = WHEAT, MAIZE
    assert crop.transform.almost_equals(first @ Affine.translation(0, -10))
    assert (crop.read(1) == expected).all()


def test_strips_at_other_angles_agree_with_their_hectares(tmp_path):
    save_result(tmp_path / "flight/a", filled(MAIZE), utm(turn=20), confidence=0.9)
    save_result(tmp_path / "flight/b", filled(WHEAT, 200, 200), utm(60, pixel=0.5, turn=-15))
    crop, *_ = bands(tmp_path / hsiscale.export(tmp_path / "flight", tmp_path / "map.tif"))
    for row in hsiscale.areas(tmp_path / "flight"):
        hectares = (crop.read(1) == row["class_id"]).sum() * crop.res[0] * crop.res[1] / 1e4
        assert hectares == approx(row["hectares"], rel=3e-3)


def polygons(path):
    meta, _, geometries, columns = read(path)
    names = ["geometry", *meta["fields"]]
    rows = zip(shapely.from_wkb(geometries), *columns, strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def test_polygons_are_whole_across_tiles_and_specks_join_them(tmp_path):
    ids, strange = filled(MAIZE, 100, 3200), filled(False, 100, 3200)
    ids[:, 3000:], ids[10:13, 1535:1538], ids[50:60, 100:110], ids[:40, 3100:] = (
        WHEAT,
        SOY,
        NONE,
        NONE,
    )
    ids[5:7, 3150:3152], strange[60:, 3100:] = SOY, True
    confidence = np.where(ids == WHEAT, 0.6, 0.9)
    result = save_result(tmp_path / "r", ids, unfamiliar=strange, confidence=confidence, chunk=384)
    found = polygons(hsiscale.export(result, tmp_path / "f.gpkg"))
    assert read_info(tmp_path / "f.gpkg")["crs"] == "EPSG:32632"
    shapes = by_class(found, "geometry")
    assert shapes["Maize"].equals(field(0, 0, 3000, 100) - field(100, 50, 110, 60))
    assert shapes["unfamiliar"].equals(field(3100, 60, 3200, 100))
    assert by_class(found) == approx({n: geodesic_hectares(s) for n, s in shapes.items()}, rel=1e-5)
    assert by_class(found, "confidence") == approx({"Maize": 0.9, "Wheat": 0.6, "unfamiliar": 0.6})
    ids_found = by_class(found, "class_id")
    assert ids_found["Wheat"] == WHEAT and np.isnan(ids_found["unfamiliar"])

    every = polygons(hsiscale.export(result, tmp_path / "all.gpkg", min_area=0))
    assert sorted(row["geometry"].area for row in every if row["class_id"] == SOY) == [4, 9]
    for row in hsiscale.areas(result):
        parts = [each["hectares"] for each in every if each["class_name"] == row["class_name"]]
        assert sum(parts) == approx(row["hectares"], rel=1e-5)
    assert polygons(hsiscale.export(result, tmp_path / "none.gpkg", min_area=99)) == []


def test_polygons_of_a_rotated_noisy_map_are_valid_and_in_place(tmp_path):
    transform, options = utm(turn=30), speckled((MAIZE, MAIZE, MAIZE, WHEAT), (40, 30))
    result = save_result(tmp_path / "r", transform=transform, **options)
    found = polygons(
        hsiscale.export(result, tmp_path / "f.gpkg", min_area=0, include_unfamiliar=True)
    )
    assert shapely.is_valid([row["geometry"] for row in found]).all()
    wheat = shapely.union_all([row["geometry"] for row in found if row["class_id"] == WHEAT])
    centres = transform @ tuple(np.indices((40, 30))[::-1] + 0.5)
    assert (shapely.contains_xy(wheat, *centres) == (options["ids"] == WHEAT)).all()


@pytest.mark.parametrize("name", ["map.tif", "map.gpkg"])
def test_only_our_own_files_are_replaced(tmp_path, cli, name):
    result, out = save_result(tmp_path / "r", filled(MAIZE), None, None), tmp_path / "out" / name
    ran = cli("export", result, out)
    assert ran.status == 0 and "cannot place it" in ran.err
    assert cli("export", result, out).status == 2
    assert cli("export", result, out, "--overwrite").status == 0
    out.write_text("mine")
    before = files_in(tmp_path)
    for target in (out, result / name, tmp_path / "map.png"):
        assert cli("export", result, target, "--overwrite").status == 2
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("name", ["map.tif", "map.gpkg", "map.html"])
def test_a_damaged_result_leaves_nothing_behind(tmp_path, cli, name):
    result = save_result(tmp_path / "r", filled(MAIZE))
    (result / "crop/c/1/1").unlink()
    ran = cli("report" if name.endswith("html") else "export", result, tmp_path / name)
    assert ran.status == 2 and "damaged" in ran.err
    assert list(tmp_path.iterdir()) == [result]


def test_several_dates_need_choosing(tmp_path, cli):
    season, out = Season(tmp_path / "archive"), tmp_path / "map.tif"
    season.add("north/june/a", "2024-06-01", filled(MAIZE))
    season.add("north/july/a", "2024-07-01", filled(WHEAT))
    assert "--from and --to" in cli("export", season.path, out).err
    assert cli("export", season.path, out, "--to", "2024-06-30").status == 0
    assert (bands(out)[0].read(1) == MAIZE).all()


def test_a_map_that_a_gis_has_opened_can_be_replaced(tmp_path):
    result, out = save_result(tmp_path / "r", filled(MAIZE)), tmp_path / "map.tif"
    hsiscale.export(result, out)
    with rasterio.open(out) as opened:
        opened.stats()
    assert "STATISTICS_MEAN" in (tmp_path / "map.tif.aux.xml").read_text("utf-8")
    hsiscale.export(result, out, overwrite=True)
    assert "STATISTICS_MEAN" not in (tmp_path / "map.tif.aux.xml").read_text("utf-8")


def test_files_that_are_still_open_are_refused_before_any_is_replaced(tmp_path, cli, monkeypatch):
    result, other = (save_result(tmp_path / f"{n}", filled(n), confidence=n / 50) for n in (10, 40))
    tif, gpkg = (hsiscale.export(result, tmp_path / name) for name in ("map.tif", "map.gpkg"))

    def rename_as_windows(path, target):
        if path.name == "map.tif":
            raise PermissionError
        return target

    monkeypatch.setattr(Path, "rename", rename_as_windows)
    with contextlib.closing(sqlite3.connect(gpkg)) as gis:
        gis.executescript("PRAGMA journal_mode=WAL; CREATE TABLE notes (text)")
        before = files_in(tmp_path)
        for out in (tif, gpkg):
            assert "open in another program" in cli("export", other, out, "--overwrite").err
        assert files_in(tmp_path) == before


@pytest.mark.parametrize("command", ["export", "sample"])
def test_a_geopackage_is_not_begun_on_a_full_disk(tmp_path, cli, monkeypatch, command):
    result = save_result(tmp_path / "r", filled(MAIZE))
    monkeypatch.setattr(
        "hsiscale.analysis.polygons._ROW_BYTES", shutil.disk_usage(tmp_path).total * 99
    )
    ran = cli(command, result, tmp_path / "map.gpkg")
    assert ran.status == 1 and "disk is full" in ran.err
    assert list(tmp_path.iterdir()) == [result]


@pytest.mark.parametrize("name", ["map.tif", "map.gpkg"])
def test_folders_with_the_punctuation_of_urls(tmp_path, name):
    folder = tmp_path / "Łąka #1 (50%20) a!b;c&d"
    out = Path(hsiscale.export(save_result(folder / "r", filled(MAIZE)), folder / name))
    assert out.parent == folder and out.stat().st_size > 1000
