"""Vendor folders, with simulated cubes under the names that the cameras' software gives them."""

import json
import unicodedata

import numpy as np
import pytest
import xarray as xr

import hsiscale
from hsiscale.errors import InputError
from hsiscale.formats.flight import find_strips
from hsiscale.location import Location
from tests.formats.cube_files import UTM, cut, opened, random_cube, write_envi, write_tiff

PICTURE = random_cube((20, 30, 3), "uint8")


def envi(folder, name, cube=None, **keys):
    return write_envi(folder / name, cube, header=f"{name.rpartition('/')[2]}.hdr", **keys)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("placeholder")


def resonon(folder):
    envi(folder, "farm_Pika_L_1.bil")
    envi(folder, "farm_Pika_L_1-Radiance From Raw Data.bip")
    envi(folder, "farm_Pika_L_1-Radiance From Raw Data-Georectify Airborne Datacube.bip")
    envi(folder, "farm_Pika_L_10.bil")
    envi(folder, "farm_downwelling_1_pre.spec", random_cube((1, 1, 7)))
    write_tiff(folder / "farm_Pika_L_10-RGB.tiff", PICTURE)
    touch(folder, "farm_Pika_L_1.lcf", "farm_Pika_L_1.bil.times", "unit.icp")
    kept = ["farm_Pika_L_1-Radiance From Raw Data-Georectify Airborne Datacube", "farm_Pika_L_10"]
    return kept, {
        "farm_Pika_L_1.bil": "less processed",
        "farm_downwelling_1_pre.spec": "single spectrum",
        "farm_Pika_L_10-RGB.tiff": "quicklook",
        "unit.icp": "calibration",
    }


def headwall(folder):
    for name in ("raw_0", "raw_0_rd", "raw_0_rd_rf", "raw_0_rd_rf_or", "raw_2000", "darkReference"):
        envi(folder, f"1_north/{name}")
    for name in ("2_south/raw_0", "2_south/raw_0_rd", "100_dark_2024_06_30_10_15_00/raw_0"):
        envi(folder, name)
    touch(folder, "1_north/raw_0_rd_rf_or.png", "1_north/._raw_0.hdr", "1_north/imu_gps.txt")
    return ["1_north_raw_0_rd_rf_or", "1_north_raw_2000", "2_south_raw_0_rd"], {
        "raw_0_rd_rf": "less processed level of raw_0_rd_rf_or",
        "darkReference": "reference",
        "raw_0_rd_rf_or.png": "quicklook",
        "._raw_0.hdr": "hidden",
    }


def specim(folder):
    for name in ("capture/417.raw", "capture/DARKREF_417.raw", "capture/WHITEREF_417.raw"):
        write_envi(folder / name)
    write_envi(folder / "results/REFLECTANCE_417.dat")
    write_envi(folder / "unit.cal")
    touch(folder, "results/REFLECTANCE_417.png", "manifest.xml", "capture/417.nav")
    reasons = {"417.raw": "less processed", "WHITEREF_417.raw": "reference"}
    return ["results_REFLECTANCE_417"], {**reasons, "unit.cal": "calibration"}


def plain(folder):
    write_tiff(folder / "white_clover.tif")
    write_tiff(folder / "labels.tif", random_cube((20, 30, 1), "uint8"))
    write_envi(folder / "classes.img", PICTURE[..., :1], file_type="ENVI Classification")
    np.save(folder / "plot 1.2.npy", random_cube())
    np.save(folder / "gt.npy", PICTURE[..., 0])
    reasons = {"labels.tif": "label", "classes.img": "label", "gt.npy": "label"}
    return ["plot 1.2", "white_clover"], reasons


def found(folder):
    flight = find_strips(Location.of(folder))
    return [strip.name for strip in flight.strips], {at.name: why for at, why in flight.skipped}


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


@pytest.mark.parametrize("vendor", [resonon, headwall, specim, plain])
def test_a_flight_gives_one_cube_per_strip_and_stays_untouched(tmp_path, vendor):
    kept, reasons = vendor(tmp_path / "flight")
    before = snapshot(tmp_path / "flight")
    names, skipped = found(tmp_path / "flight")
    assert names == kept
    for name, reason in reasons.items():
        assert reason in skipped[name]
    hsiscale.ingest(tmp_path / "flight", tmp_path / "out", engine="local")
    cubes = sorted((tmp_path / "out").glob("*.zarr"))
    assert [cube.stem for cube in cubes] == kept
    for cube in cubes:
        assert np.array_equal(xr.open_zarr(cube).reflectance, random_cube())
    assert snapshot(tmp_path / "flight") == before


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("raw_0_rd", cut, "truncated"),
        ("raw_0_rd", lambda path: path.unlink(), "data file"),
        ("raw_0_rd.hdr", lambda path: path.unlink(), "header"),
        ("raw_0_rd.hdr", lambda path: path.write_text(""), "ENVI"),
        ("other.tif", lambda path: path.write_text(""), "damaged"),
        ("other.npy", lambda path: path.write_text(""), "damaged"),
        ("other.zarr", lambda path: path.mkdir(), "incomplete"),
    ],
)
def test_a_damaged_strip_is_neither_skipped_nor_replaced(tmp_path, file, damage, cause):
    for name in ("raw_0", "raw_0_rd"):
        envi(tmp_path / "flight", name)
    damage(tmp_path / "flight" / file)
    assert found(tmp_path / "flight")[0][-1] == "raw_0_rd"
    with pytest.raises(InputError) as refused:
        hsiscale.ingest(tmp_path / "flight", tmp_path / "out", engine="local")
    assert cause in str(refused.value).replace(tmp_path.as_posix(), "")
    assert [path.name for path in tmp_path.iterdir()] == ["flight"]


def test_names_are_unique_safe_and_the_same_wherever_the_flight_lies(tmp_path):
    for name in ("a/b/c.bil", "a_b/c.bil", "A_B_C.bsq", "con.bil", f"{'é' * 100}/{'x' * 200}.bil"):
        envi(tmp_path / "one", name)
    names = found(tmp_path / "one")[0]
    assert len({name.lower() for name in names}) == 5
    assert "_con" in names
    assert max(len(name.encode()) for name in names) < 110
    assert found((tmp_path / "one").rename(tmp_path / "moved"))[0] == names


def test_own_cubes_are_strips_and_other_stores_are_not(tmp_path):
    hsiscale.ingest(write_envi(tmp_path / "a.bil"), tmp_path / "all/a.zarr", engine="local")
    touch(tmp_path / "all", "old.partial/a.bil", "model/weights.npy", "map.zarr/crop/c/0/0")
    (tmp_path / "all/model/hsiscale.json").write_text(json.dumps({"hsiscale_kind": "model"}))
    root = {"attributes": {"hsiscale_kind": "result"}}
    (tmp_path / "all/map.zarr/zarr.json").write_text(json.dumps(root))
    (tmp_path / "all/loop").symlink_to(tmp_path / "all")
    names, skipped = found(tmp_path / "all")
    assert names == ["a"]
    assert set(skipped) == {"old.partial", "model", "map.zarr", "loop"}


def test_one_strip_in_two_formats_is_one_strip(tmp_path):
    place = ["UTM", 1, 1, UTM.c, UTM.f, UTM.a, UTM.a, 32, "North", "WGS-84"]
    envi(tmp_path, "same.bil", map_info=place)
    envi(tmp_path, "elsewhere.bil", map_info=[*place[:3], 600_000, *place[4:]])
    envi(tmp_path, "unplaced.bil")
    envi(tmp_path, "damaged.bil", map_info=place)
    for name in ("same", "elsewhere", "unplaced", "damaged"):
        write_tiff(tmp_path / f"{name}.tif")
    cut(tmp_path / "damaged.bil")
    names, skipped = found(tmp_path)
    assert skipped == {
        "same.tif": "another copy of same.bil",
        "unplaced.bil": "another copy of unplaced.tif",
    }
    assert len(names) == 6 and {"same", "unplaced"} < set(names)


def test_what_was_skipped_is_told_in_a_line_for_each_reason(tmp_path):
    for number in range(12):
        for level in ("", "_rd", "_rd_rf"):
            envi(tmp_path, f"raw_{number}{level}")
        touch(tmp_path, f"raw_{number}_rd_rf.png")
    levels, pictures = find_strips(Location.of(tmp_path)).describe_skipped()
    assert levels.endswith("'raw_1' and 21 more: a less processed level of a strip")
    assert pictures.endswith("and 9 more: a quicklook")


def test_an_accent_matches_however_macos_stored_it(tmp_path):
    header = write_envi(tmp_path / "Rübe.bil", header=unicodedata.normalize("NFD", "Rübe.hdr"))
    assert opened(header).grid == opened(tmp_path / "Rübe.bil").grid
    assert found(tmp_path) == (["Rübe"], {})
