"""What a night does with each thing that can happen in an inbox."""

import csv
import json
import os
import shutil
import time
import unicodedata
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray as xr
from pyproj import Transformer

import hsiscale
from hsiscale.errors import StorageError
from hsiscale.store.result import Result
from hsiscale.workflows.nightly import inbox, mapping
from tests.farm import CENTRES, assert_same_map, crop, files_in, save_envi
from tests.nights import Nights, values_of, worker_in_this_process


@pytest.fixture
def night(farm, tmp_path):
    with worker_in_this_process():
        yield Nights(tmp_path, farm.model)


@pytest.fixture
def later(monkeypatch):
    """Move the clock on."""
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() + seconds)


def table_of(row):
    text = Path(row["result"]).with_name("areas.csv").read_text("utf-8-sig")
    return list(csv.DictReader(text.splitlines()))


def save_parcel(path, name):
    corners = [(500_001 + x, 5_299_999 - y) for x, y in [(0, 0), (5, 0), (5, 4), (0, 4), (0, 0)]]
    ring = list(Transformer.from_crs(32632, 4326, always_xy=True).itransform(corners))
    geometry = {"type": "Polygon", "coordinates": [ring]}
    feature = {"type": "Feature", "properties": {"name": name}, "geometry": geometry}
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))


def rewrite_keeping_time(file, values):
    """As a copier does that has preallocated the file."""
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        with file.open("r+b") as stream:
            stream.write(np.ascontiguousarray(values).tobytes())
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_flight_is_published_with_its_geotiff_table_and_report(night, farm, tmp_path, cli):
    night.land("north/2024-06-30/a", values=farm.values)
    save_parcel(tmp_path / "parcels.geojson", "Top field")
    night.set(parcels="parcels.geojson")
    before = files_in(night.inbox)
    assert cli("nightly", night.config).status == 0
    (row,) = json.loads(cli("status", night.archive, "--json").out)
    assert (row["flight"], row["state"]) == ("north/2024-06-30/a.bip", "done")
    assert (row["error"], row["review"]) == (None, False)
    assert_same_map(row["result"], farm.result)
    folder = Path(row["result"]).parent
    with rasterio.open(folder / "map.tif") as geotiff:
        assert (geotiff.read(1) == crop(farm.result)).all()
    assert {each["parcel"] for each in table_of(row)} == {"Top field"}
    assert sum(float(each["hectares"]) for each in table_of(row)) == pytest.approx(0.002, rel=0.01)
    assert "2024-06-30" in (folder / "report.html").read_text()
    assert "north" in (night.archive / "report.html").read_text()
    (log,) = night.archive.glob("_nightly/logs/*")
    assert "Like the training flights" in log.read_text() and "1 published" in log.read_text()
    assert files_in(night.inbox) == before
    assert not night.leftovers() and not list(night.archive.rglob("cube-*"))


def test_sites_have_their_own_models_and_a_new_model_needs_redo(night, farm):
    def models():
        return [xr.open_zarr(row["result"]).model_fingerprint for row in by_flight()]

    def by_flight():
        return sorted(night.rows(), key=lambda row: row["flight"])

    old, new = (hsiscale.info(each)["fingerprint"] for each in (farm.model, farm.paper_model))
    for path in ("east/2024-06-01/a", "east/2024-07-01/a", "north/2024-07-01/a", "south/a"):
        night.land(path)
    night.set(sites={"south": {"model": str(farm.paper_model)}})
    night.run()
    assert models() == [old, old, old, new]
    first = by_flight()[1]["result"]
    kept = files_in(first)
    night.set(model=str(farm.paper_model))
    night.land("west/a")
    assert night.run() == ["west/a.bip"]
    assert night.run(redo=True, site="east", start="2024-06-15") == ["east/2024-07-01/a.bip"]
    assert models() == [old, new, old, new, new]
    assert files_in(first) == kept


def test_a_kept_cube_lets_a_flight_be_redone_after_its_files_are_gone(night, farm, tmp_path):
    night.set(keep_cubes=True)
    night.land("north/2024-06-30/a")
    night.run()
    (cube,) = night.archive.rglob("cube-*.zarr")
    assert (xr.open_zarr(cube, mask_and_scale=False).reflectance.values == values_of(0)).all()
    shutil.rmtree(night.inbox / "north")
    night.set(model=str(farm.paper_model))
    assert night.run(redo=True) == ["north/2024-06-30/a.bip"]
    expected = farm.segment(tmp_path, values_of(0), farm.paper_model)
    assert_same_map(night.rows()[0]["result"], expected)
    assert xr.open_zarr(night.rows()[0]["result"]).acquired_from == "path"


def test_a_date_comes_from_the_header_then_the_path_then_the_file(night):
    night.land("n/2024-06-30/a", acquisition_time="2023-05-04T10:00:00")
    night.land("n/2024-06-30/b")
    os.utime(night.land("n/c"), (datetime(2022, 3, 2, 9).timestamp(),) * 2)
    night.run()
    dates = [xr.open_zarr(row["result"]) for row in night.rows()]
    assert [(each.acquired, each.acquired_from) for each in dates] == [
        ("2023-05-04T10:00:00", "header"),
        ("2024-06-30", "path"),
        ("2022-03-02T09:00:00", "file time"),
    ]


@pytest.mark.parametrize("other", [{"acquisition_time": "2024-07-01"}, {"origin": (6e5, 53e5)}])
def test_a_reused_name_is_a_new_flight_and_the_old_map_stays(night, other, later):
    night.land("n/raw_0", acquisition_time="2024-06-01")
    night.run()
    (old,) = night.rows()
    kept = files_in(old["result"])
    night.land("n/raw_0", seed=1, **{"acquisition_time": "2024-06-01", **other})
    night.set(settle_seconds=600)
    night.run()
    assert (night.row("n/raw_0.bip")["state"], night.rows()[0]["result"]) == (
        "waiting",
        old["result"],
    )
    later(601)
    assert night.run() == ["n/raw_0.bip"]
    assert [row["state"] for row in night.rows()] == ["done", "done"]
    shutil.rmtree(night.inbox / "n")
    assert night.run() == []
    assert len({old["result"], *(row["result"] for row in night.rows())}) == 2
    assert files_in(old["result"]) == kept


def test_changed_bytes_are_redone_and_touched_files_are_not(night, farm, tmp_path, monkeypatch):
    file = night.land("n/a")
    night.run()
    rewrite_keeping_time(file, values_of(1))
    assert night.run() == ["n/a.bip"]
    assert_same_map(night.row("n/a.bip")["result"], farm.segment(tmp_path, values_of(1)))
    os.utime(file, (1e9, 1e9))
    file.with_suffix(".png").write_bytes(b"a quicklook")
    assert (night.run(), night.states()) == ([], {"n/a.bip": "done"})
    monkeypatch.setattr(mapping, "strips_in", None)
    monkeypatch.setattr(mapping, "examine", None)
    assert (night.run(), night.summary["unchanged"], night.summary["failed"]) == ([], 1, [])


def test_a_flight_waits_whatever_its_time_and_size_say(night, later, cli):
    night.set(settle_seconds=600)
    os.utime(night.land("n/whole"), (1e9, 1e9))
    os.truncate(night.land("n/short"), 1000)
    assert cli("nightly", night.config).status == 0
    assert set(night.states().values()) == {"waiting"}
    later(601)
    assert cli("nightly", night.config).status == 1
    assert night.states() == {"n/short.bip": "failed", "n/whole.bip": "done"}


def test_a_file_server_whose_clock_is_ahead_delays_a_flight_by_one_night(night, later):
    night.set(settle_seconds=600)
    night.land("n/a")
    later(-90_000)
    assert night.run() == []
    later(-3_600)
    assert night.run() == ["n/a.bip"]


def test_a_flight_that_changes_in_mid_run_is_not_published(night, monkeypatch, farm, tmp_path):
    file, commit = night.land("n/a"), Result.commit

    def commit_after_a_change(*arguments):
        monkeypatch.undo()
        rewrite_keeping_time(file, values_of(1))
        commit(*arguments)

    monkeypatch.setattr(Result, "commit", commit_after_a_change)
    assert (night.run(), night.states()) == ([], {"n/a.bip": "waiting"})
    assert not list(night.archive.rglob("*.zarr*"))
    night.run()
    assert_same_map(night.row("n/a.bip")["result"], farm.segment(tmp_path, values_of(1)))


def test_bad_flights_stop_no_other_and_are_tried_again_when_they_change(night, cli, monkeypatch):
    os.truncate(night.land("n/f/a_short"), 1000)
    night.land("n/f/b_visible", values=values_of(0)[..., :10], centres=CENTRES[:10])
    night.land("n/f/c_good")
    night.land("n/f/d_no_data").unlink()
    ran = cli("nightly", night.config)
    assert (ran.status, "Traceback" in ran.err) == (1, False)
    assert [row["state"] for row in night.rows()] == ["failed"] * 3 + ["done"]
    assert "truncated" in night.row("n/f/a_short.bip")["error"]
    assert " nm" in night.row("n/f/b_visible.bip")["error"]
    glance = cli("status", night.archive).out
    assert glance.index("3 failed") < glance.index("a_short") < glance.index("c_good")
    with monkeypatch.context() as patched:
        patched.setattr(mapping, "examine", None)
        assert cli("nightly", night.config).status == 1
        assert "truncated" in night.row("n/f/a_short.bip")["error"]
    night.land("n/f/a_short")
    night.land("n/f/d_no_data")
    for file in night.inbox.rglob("b_visible*"):
        file.unlink()
    assert cli("nightly", night.config).status == 0
    assert list(night.states().values()) == ["done"] * 3
    assert len(list(night.archive.glob("n/*"))) == 3


def test_a_passing_fault_is_tried_again_last_and_keeps_its_tiles(night, monkeypatch):
    def no_disk(*_):
        raise StorageError("The disk is away.")

    night.land("n/a")
    with monkeypatch.context() as patched:
        patched.setattr(Result, "commit", no_disk)
        night.run()
    assert night.row("n/a.bip")["error"] == "The disk is away."
    night.land("n/b")
    assert night.run() == ["n/b.bip", "n/a.bip"]
    assert "1 of 1 tiles were already done" in Path(night.summary["log"]).read_text()


@pytest.mark.parametrize("then", ["removed", "changed", "another model"])
def test_abandoned_work_is_swept(night, farm, monkeypatch, then):
    def stop(*_):
        raise KeyboardInterrupt

    night.land("n/a")
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Result, "commit", stop)
        night.run()
    assert night.leftovers() and night.states() == {"n/a.bip": "waiting"}
    if then == "removed":
        shutil.rmtree(night.inbox / "n")
    elif then == "changed":
        night.land("n/a", seed=1)
    else:
        night.set(model=str(farm.paper_model))
    night.run()
    assert not night.leftovers()
    assert len(list(night.archive.glob("n/*/*/"))) == (then != "removed")


def test_drifted_and_ungeoreferenced_flights_are_marked_for_review(night, cli):
    night.land("n/2024-06-30/good")
    night.land("n/2024-06-30/unplaced", origin=None)
    night.land("n/2024-06-30/drifted", values=values_of(1)[..., ::-1])
    assert cli("nightly", night.config).status == 0
    rows = night.rows()
    assert [row["review"] for row in rows] == [True, True, False]
    for row in rows:
        assert {bool(each["review"]) for each in table_of(row)} == {row["review"]}
    assert "no georeferencing" in Path(rows[1]["result"]).with_name("report.html").read_text()
    mosaic = hsiscale.open_season(night.archive).crop.values[0]
    assert (mosaic == crop(rows[2]["result"])).all()


def test_only_the_strips_of_a_vendors_folders_are_mapped(night):
    for name in ("raw_0", "raw_0_rd_rf_or", "darkReference", ".hidden/raw_1"):
        night.land(f"n/100_2024_06_30_10_15_00/{name}")
    night.land("specim/capture/x")
    night.land("specim/results/REFLECTANCE_x")
    night.land("_odd/a")
    night.land("loose")
    hsiscale.ingest(save_envi(night.folder / "a.hdr", values_of(0)), night.inbox / "n/c.zarr")
    (night.inbox / "n/notes.txt").write_text("windy")
    (night.inbox / "n/again").symlink_to(night.inbox)
    night.run()
    assert {row["flight"]: row["site"] for row in night.rows() if row["state"] == "done"} == {
        "n/100_2024_06_30_10_15_00/raw_0_rd_rf_or.bip": "n",
        "n/c.zarr": "n",
        "specim/results/REFLECTANCE_x.bip": "specim",
        "_odd/a.bip": "site-_odd",
        "loose.bip": "default",
    }
    assert (night.run(), night.summary["unchanged"], night.summary["failed"]) == ([], 5, [])


def test_what_cannot_be_listed_is_a_failure(night):
    (night.inbox / "north").symlink_to(night.folder / "unmounted")
    Path(os.fsdecode(bytes(night.inbox) + b"/caf\xe9")).mkdir()
    night.run()
    assert night.states() == {"caf\\udce9": "failed", "north": "failed"}


def test_a_missing_or_unmounted_inbox_is_an_error_and_an_emptied_one_is_not(night, cli):
    away = night.inbox.rename(night.folder / "away")
    assert (cli("nightly", night.config).status, night.archive.exists()) == (2, False)
    away.rename(night.inbox)
    night.land("n/a")
    night.run()
    night.inbox.rename(away)
    night.inbox.mkdir()
    for _ in range(2):
        ran = cli("nightly", night.config)
        assert (ran.status, "Mount its drive" in ran.err) == (2, True)
    assert "Mount its drive" in cli("status", night.archive).out
    night.inbox.rmdir()
    shutil.rmtree(away.rename(night.inbox) / "n")
    assert (cli("nightly", night.config).status, night.states()) == (0, {"n/a.bip": "done"})


def test_a_dry_run_shows_the_plan_and_writes_nothing(night, cli):
    night.land("n/a")
    assert "map    n/a.bip: new" in cli("nightly", night.config, "--dry-run").out
    assert not night.archive.exists()
    night.run()
    before = files_in(night.archive)
    assert cli("nightly", night.config, "--dry-run").out.startswith("1 unchanged")
    assert "n/a.bip: --redo" in cli("nightly", night.config, "--dry-run", "--redo").out
    assert files_in(night.archive) == before


@pytest.mark.parametrize("victim", ["n/*/record.json", "_nightly/notes.json"])
def test_a_file_that_a_power_cut_emptied_is_written_again(night, victim):
    night.land("n/a")
    night.run()
    result = night.rows()[0]["result"]
    next(night.archive.glob(victim)).write_bytes(b"")
    night.run()
    assert [(row["state"], row["result"]) for row in night.rows()] == [("done", result)]


def test_status_outlasts_a_damaged_record(night, cli):
    for name in "ab":
        night.land(f"n/{name}")
    night.set(settle_seconds=600)
    night.run()
    next(night.archive.glob("n/a-*/record.json")).write_bytes(b"")
    ran = cli("status", night.archive)
    assert (ran.status, "n/b.bip" in ran.out, "record.json is damaged" in ran.err) == (0, 1, 1)


def test_a_failure_is_told_once_with_its_own_log_and_what_comes_next(night, cli):
    os.truncate(night.land("n/a"), 1000)
    ran = cli("nightly", night.config)
    assert "n/a.bip (1 of 1)" in ran.err
    assert (ran.out + ran.err).count("1 failed") == 1
    (first,) = night.archive.glob("_nightly/logs/*")
    ran = cli("nightly", night.config)
    assert (ran.out.count("truncated"), ran.err.count("truncated")) == (1, 0)
    assert all("truncated" in log.read_text() for log in night.archive.glob("_nightly/logs/*"))
    row = night.row("n/a.bip")
    assert (row["retried"], Path(row["log"])) == (False, first)
    assert "with --redo" in cli("status", night.archive).out


def test_a_zipped_flight_fails_until_it_is_unpacked(night):
    night.land("n/july/a")
    sizes = {"june.ZIP": 30 << 20, "parcels.zip": 9000, "july/photos.tar.gz": 30 << 20}
    for name, size in sizes.items():
        with (night.inbox / "n" / name).open("wb") as pack:
            pack.truncate(size)
    night.set(settle_seconds=600)
    night.run()
    assert night.states() == {"n/june.ZIP": "failed", "n/july/a.bip": "waiting"}
    assert "Unpack it into n/june," in night.row("n/june.ZIP")["error"]
    night.land("n/june/a")
    night.run()
    assert set(night.states()) == {"n/july/a.bip", "n/june/a.bip"}


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_site_gets_its_settings_however_its_accents_are_stored(night, on_disk, typed):
    night.land(unicodedata.normalize(on_disk, "süd/a"))
    site = unicodedata.normalize(typed, "süd")
    night.set(sites={site: {"keep_cubes": True}})
    night.run()
    assert list(night.archive.rglob("cube-*.zarr"))
    assert len(hsiscale.nightly(night.config, dry_run=True, redo=True, site=site)["plan"]) == 1


def test_a_slow_copy_is_seen_where_files_keep_no_change_time(night, monkeypatch, farm, tmp_path):
    """As on Windows, where a copier has set the file's size and time before its bytes."""
    file, commit = night.land("n/a"), Result.commit

    def commit_after_a_change(*arguments):
        monkeypatch.setattr(Result, "commit", commit)
        rewrite_keeping_time(file, values_of(1))
        commit(*arguments)

    monkeypatch.setattr(mapping, "KEEPS_CHANGE_TIME", False)
    monkeypatch.setattr(inbox, "_on_disk", lambda found: inbox.Listed(str(found.st_size), 0, 1e9))
    monkeypatch.setattr(Result, "commit", commit_after_a_change)
    assert night.run() == []
    assert (night.rows()[0]["result"], night.rows()[0]["retried"]) == (None, True)
    night.run()
    assert_same_map(night.row("n/a.bip")["result"], farm.segment(tmp_path, values_of(1)))
    assert not night.leftovers()
