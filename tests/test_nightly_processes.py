"""Nights with real processes: crashes, stalls, kills and rivals, on a disk and in a bucket."""

import contextlib
import logging
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest

import hsiscale
from hsiscale.engines.own_process import in_own_process
from hsiscale.errors import HsiscaleError
from hsiscale.location import Location
from hsiscale.store.archive import Archive, FlightRecord
from hsiscale.store.lease import claim_on, is_held
from hsiscale.store.result import Result
from hsiscale.store.runs import Runs
from hsiscale.workflows.nightly.plan import MOST_CRASHES
from tests.conftest import REPOSITORY
from tests.farm import assert_same_map, crop, start
from tests.nights import Nights, sabotage, worker_in_this_process
from tests.ray_head import ray_head
from tests.s3_server import KEY, SECRET

# Reading a window of a file named `bad` does this instead.
BAD_READS = """
import os, time, wrapt

@wrapt.when_imported("hsiscale.formats.raw")
def spoil(raw):
    read = raw.RawReader.__call__

    def reading(self, window):
        if "bad" in self.source.location.name:
            open(__file__ + ".reached", "a").write("x")
            %s
        return read(self, window)

    raw.RawReader.__call__ = reading
"""


@pytest.fixture
def night(farm, tmp_path):
    return Nights(tmp_path, farm.model)


def wait_for(condition, process=None):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    return True


@pytest.mark.slow
def test_a_flight_that_crashes_its_worker_fails_alone_and_then_rests(night, monkeypatch):
    sabotage(monkeypatch, night.folder, BAD_READS % "os._exit(70)")
    night.land("n/bad")
    night.land("n/good")
    assert night.run() == ["n/good.bip"]
    assert "status 70" in night.row("n/bad.bip")["error"]
    for _ in range(MOST_CRASHES):
        night.run()
    assert (night.folder / "sitecustomize.py.reached").read_text() == "xx" * MOST_CRASHES
    assert "--redo" in night.summary["failed"][0]["error"]
    assert not night.leftovers()
    sabotage(monkeypatch, night.folder, "")
    assert "n/bad.bip" in night.run(redo=True)


def test_a_flight_that_hangs_its_worker_fails(night, monkeypatch):
    hang = "import wrapt, time; wrapt.when_imported(%r)(lambda _: time.sleep(999))"
    night.land("n/a")
    night.set(settle_seconds=600)
    night.run()
    sabotage(monkeypatch, night.folder, hang % "hsiscale.formats.envi")
    night.set(settle_seconds=0, stall_seconds=1)
    others = set(psutil.Process().children())
    with contextlib.suppress(HsiscaleError):  # on a busy machine, the report stalls too
        night.run()
    assert "no progress for 1 s" in night.row("n/a.bip")["error"]
    assert set(psutil.Process().children()) == others


@pytest.mark.slow
def test_a_killed_driver_frees_its_lock_ends_its_worker_and_blames_no_flight(night, monkeypatch):
    night.land("n/bad")
    reached = night.folder / "sitecustomize.py.reached"
    sabotage(monkeypatch, night.folder, BAD_READS % "time.sleep(999)")
    for _ in range(MOST_CRASHES):
        reached.unlink(missing_ok=True)
        with start("nightly", night.config) as driver:
            try:
                wait_for(reached.exists, driver)
                (worker,) = psutil.Process(driver.pid).children()
                assert night.states() == {"n/bad.bip": "running"}
                assert (night.run(), night.summary["stood_back"]) == ([], True)
            finally:
                driver.kill()
            wait_for(lambda worker=worker: has_ended(worker))
        assert night.states() == {"n/bad.bip": "waiting"}
    sabotage(monkeypatch, night.folder, "")
    assert night.run() == ["n/bad.bip"]


@pytest.mark.slow
def test_two_runs_at_once_map_each_flight_once(night):
    for name in "abc":
        night.land(f"n/{name}")
    runs = [start("nightly", night.config) for _ in range(2)]
    said = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0], said
    assert (said.count("Published"), said.count("Mapping with")) == (3, 1)
    assert list(night.states().values()) == ["done"] * 3


def test_a_quiet_night_and_status_load_nothing_heavy_and_start_no_worker(night):
    night.land("n/a")
    with worker_in_this_process():
        night.run()
    script = f"""
import sys
from hsiscale.cli import main
from hsiscale.engines.supervised import Worker
Worker.call = None
assert main(["nightly", {str(night.config)!r}]) == main(["status", {str(night.archive)!r}]) == 0
assert not {{"torch", "ray", "xarray", "zarr"}} & set(sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, "1 unchanged" in ran.stdout) == (0, True), ran.stderr


@pytest.mark.slow
def test_the_job_runs_with_no_arguments_on_a_real_head(farm, tmp_path):
    jobs = shutil.copytree(REPOSITORY / "jobs", tmp_path / "jobs")
    night = Nights(tmp_path, shutil.copytree(farm.model, tmp_path / "runs/model"))
    for name in "ab":
        night.land(f"n/{name}", values=farm.values)
    with (jobs / "nightly.yaml").open("a") as config:
        config.write("settle_seconds: 0\n")
    with ray_head(REPOSITORY) as submit:
        ran = submit(jobs / "nightly.py")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    rows = hsiscale.status(tmp_path / "runs/archive")
    assert len(rows) == 2
    for row in rows:
        assert_same_map(row["result"], farm.result)


def test_a_night_in_a_bucket_outlasts_an_outage(night, farm, s3, s3_link, tmp_path, cli):
    night.land("n/2024-06-30/a", values=farm.values)
    for folder, name in ((night.inbox, "inbox"), (farm.model, "model")):
        for path, _ in Location.of(folder).walk():
            (Location.of(s3) / name / path).write(Path(folder, path).read_bytes())
    night.set(**{key: f"{s3}/{key}" for key in ("inbox", "model", "archive")})
    night.set(tile=96, lease_seconds=1, keep_cubes=True)
    with worker_in_this_process():
        s3_link.cut(after=3, when=lambda method, path: method == "PUT" and "/receipts/" in path)
        assert cli("nightly", night.config).status == 1
        s3_link.restore()
        assert night.rows()[0]["result"] is None
        ran = cli("nightly", night.config)
    assert (ran.status, "3 of 6 tiles were already done" in ran.err) == (0, True), ran.err
    result = Result.open(Location.of(night.rows()[0]["result"]))
    assert (result.read_crop(result.grid.window) == crop(farm.result)).all()
    archive = Location.of(s3) / "archive"
    for path, _ in archive.walk():
        stored = bytes((archive / path).read())
        assert (
            ".partial" not in path and KEY.encode() not in stored and SECRET.encode() not in stored
        )
    s3_link.requests.clear()
    assert (night.run(), night.summary["unchanged"]) == ([], 1)
    assert not [path for _, path in s3_link.requests if ".bip" in path or ".hdr" in path]


def test_of_many_rivals_one_gets_a_lease_and_the_next_needs_no_wait(s3):
    file = Runs(Location.of(s3)).lock
    claims = [claim_on(file, 3) for _ in range(6)]
    with ThreadPoolExecutor(len(claims)) as pool:
        won = list(pool.map(lambda each: each.acquire(), claims))
    assert (won.count(True), is_held(file)) == (1, True)
    claims[won.index(True)].release()
    assert not is_held(file)
    later = claim_on(file, 3)
    assert later.acquire()
    later.release()


def test_a_lease_expires_and_its_old_holder_finds_out(s3, s3_link, monkeypatch):
    file = Runs(Location.of(s3)).lock
    first, second = claim_on(file, 1), claim_on(file, 1)
    monkeypatch.setattr(first, "_keep", lambda: None)
    assert first.acquire() and second.acquire()
    with pytest.raises(HsiscaleError, match="took over"):
        first.check()
    first.release()
    # The server takes a renewal whose answer is lost.
    s3_link.requests.clear()
    s3_link.fault = lambda method, path: "drop answer" if method == "PUT" else None
    wait_for(lambda: len(s3_link.requests) > 4)
    s3_link.restore()
    second.check()
    second.release()
    assert file.read_json()["holder"] is None


def test_a_process_of_its_own_answers_fails_and_dies_plainly():
    assert in_own_process(os.getpid, logging.INFO) != os.getpid()
    with pytest.raises(hsiscale.InputError, match="Cannot use the path"):
        in_own_process(partial(Location.of, ""), logging.INFO)
    with pytest.raises(HsiscaleError, match=r"status 70.*batch_size"):
        in_own_process(partial(os._exit, 70), logging.INFO)


def test_status_prints_to_a_windows_code_page_and_to_a_closed_pipe(tmp_path):
    archive = Archive.create(Location.of(tmp_path))
    archive.write(FlightRecord("田", "田/a.bil", "田", "failed", error="κ"))
    with start("status", tmp_path, env={**os.environ, "PYTHONIOENCODING": "cp1252"}) as process:
        out, err = process.communicate()
    assert (process.returncode, "\\u7530/a.bil" in out, err) == (0, True, "")
    reading, writing = os.pipe()
    os.close(reading)
    command = sys.executable, "-m", "hsiscale", "status", tmp_path
    assert subprocess.run(command, stdout=writing, stderr=subprocess.PIPE).stderr == b""
    os.close(writing)
