"""`kill -9` at seeded moments, and a full disk, across ingest, segment and nightly.

HSISCALE_KILLS sets the number of moments. A moment is a count of the files that the command has
written, and then a pause of up to 20 ms, so the kills land in the work and not in the imports.
"""

import contextlib
import os
import random
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import xarray as xr

import hsiscale
from hsiscale.location import Location
from tests.conftest import unavailable
from tests.farm import files_in, scene, start
from tests.nights import Nights, sabotage, worker_in_this_process

MOMENTS = int(os.environ.get("HSISCALE_KILLS", 6))
COMMANDS = ("ingest", "segment", "nightly")
# The command's processes append a byte to a file for each write, and slow down near the moment.
COUNT_WRITES = """
import os, time, wrapt

@wrapt.when_imported("hsiscale.location")
def count(location):
    write = location.Location.write

    def counted(self, data):
        with open(__file__ + ".writes", "ab", buffering=0) as writes:
            writes.write(b"x")
            if writes.tell() >= %d:
                time.sleep(0.003)
        write(self, data)

    location.Location.write = counted
"""


@dataclass
class Command:
    """One command on fixed inputs, which writes under whatever folder it is given."""

    name: str
    night: Nights
    model: Path

    def arguments(self, folder):
        if self.name == "nightly":
            self.night.set(archive=str(folder / "out"), tile=96, keep_cubes=True)
            return "nightly", self.night.config
        source = self.night.inbox / "north"
        if self.name == "ingest":
            return "ingest", source, folder / "out", "--workers", 2
        return "segment", source, "--model", self.model, "--tile", 96, "--out", folder / "out"

    def product(self, folder):
        """All that was published. Records and reports tell the time, so only their names count."""
        files = files_in(folder / "out")
        return {
            name: None if name.endswith(("record.json", ".html")) else content
            for name, content in files.items()
            if not name.startswith("_nightly")
        }


@pytest.fixture(scope="module")
def night(farm, tmp_path_factory):
    night = Nights(tmp_path_factory.mktemp("kills"), farm.model)
    night.set(workers=2)
    for seed in range(2):
        night.land(f"north/2024-06-30/strip{seed}", values=scene(380, 280, seed)[0])
    return night


@pytest.fixture(scope="module")
def clean_runs():
    return {}


@pytest.fixture
def clean(night, farm, clean_runs, cli, monkeypatch):
    """A command, what an undisturbed run of it publishes, and how many writes that takes."""

    def run(name):
        command, folder = Command(name, night, farm.model), night.folder / f"clean-{name}"
        if name not in clean_runs:
            write, writes = Location.write, []
            with monkeypatch.context() as patched, worker_in_this_process():
                patched.setattr(Location, "write", lambda *both: writes.append(write(*both)))
                assert cli(*command.arguments(folder)).status == 0
            clean_runs[name] = command.product(folder), len(writes)
        return command, *clean_runs[name]

    return run


def assert_nothing_opens_incomplete(command, folder, expected):
    out = folder / "out"
    for store in [each for each in out.rglob("*.zarr") if ".partial" not in str(each)]:
        prefix = f"{store.relative_to(out).as_posix()}/"
        whole = {k.removeprefix(prefix): v for k, v in expected.items() if k.startswith(prefix)}
        assert files_in(store) == whole
    # Even a draft is either whole or does not open.
    for root in folder.glob("**/draft-*/store/**/spatial_ref"):
        if (root.parent / "zarr.json").exists():
            chunks = files_in(root.parent).values()
            assert set(chunks) <= set(expected.values()) and xr.open_zarr(root.parent).sizes
    if command.name != "nightly":
        assert not out.exists() or command.product(folder) == expected
    elif (out / "hsiscale-archive.json").exists():
        for row in hsiscale.status(out):
            beside = row["result"] and {each.name for each in Path(row["result"]).parent.iterdir()}
            assert not beside or {"result.zarr", "map.tif", "areas.csv", "report.html"} <= beside


def assert_rerun_does_only_the_rest(command, folder, expected, cli):
    out = folder / "out"
    receipts = [each for each in folder.glob("**/draft-*/receipts/*/*") if "#" not in each.name]
    swapped = list(folder.glob("**/draft-*/swapping"))
    untouched = {
        each: each.stat().st_mtime_ns for each in out.rglob("c/*/*") if ".partial" not in str(each)
    }
    # With no trace of the kill left, the output stands like any other, and would need --overwrite.
    if command.name == "nightly" or not out.exists() or any(folder.glob("out.partial/*")):
        with worker_in_this_process():
            ran = cli(*command.arguments(folder))
        assert ran.status == 0, ran.err
        reused = sum(map(int, re.findall(r"Resumed: (\d+) of", ran.err)))
        assert reused == len(receipts) or (swapped and not reused)
    assert command.product(folder) == expected
    assert untouched == {each: each.stat().st_mtime_ns for each in untouched}
    assert not list(folder.glob("**/draft-*"))


@pytest.mark.slow
@pytest.mark.parametrize("moment", range(MOMENTS))
def test_after_kill_9_a_rerun_equals_a_clean_run(moment, clean, tmp_path, monkeypatch, cli):
    command, expected, writes = clean(COMMANDS[moment % len(COMMANDS)])
    chance = random.Random(moment)
    target, counter = chance.randint(1, writes - 3), tmp_path / "sitecustomize.py.writes"
    sabotage(monkeypatch, tmp_path, COUNT_WRITES % target)
    counter.touch()
    with start(*command.arguments(tmp_path)) as process:
        while counter.stat().st_size < target:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.02))
        # Half of the kills take the worker too, as a power cut would.
        for worker in psutil.Process(process.pid).children()[: moment % 2]:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        process.kill()
        process.communicate()  # which ends once the worker has too
    assert_nothing_opens_incomplete(command, tmp_path, expected)
    if command.name == "nightly" and (tmp_path / "out/hsiscale-archive.json").exists():
        assert "failed" not in {row["state"] for row in hsiscale.status(tmp_path / "out")}
    assert_rerun_does_only_the_rest(command, tmp_path, expected, cli)


@pytest.fixture
def small_disk(tmp_path):
    """A function that sets the size of a disk mounted at `tmp_path`/disk, and returns it."""
    disk = tmp_path / "disk"
    disk.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        unavailable("needs root, to mount a small tmpfs")

    def resize(size):
        subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
        return disk

    yield resize
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("name", COMMANDS)
def test_after_a_full_disk_a_rerun_equals_a_clean_run(name, clean, small_disk, cli):
    """The disk grows by steps, so that it fills at many places in the work."""
    command, expected, _ = clean(name)
    needed = sum(-(-len(each or b" ") // 4096) * 4096 for each in expected.values())
    for share in (0.001, 0.01, 0.04, 0.15, 0.3, 0.6, 0.9):
        disk = small_disk(max(round(share * needed), 4096))
        with worker_in_this_process():
            ran = cli(*command.arguments(disk))
        assert (ran.status, "Traceback" in ran.err) == (1, False), ran.err
        assert "disk is full" in ran.err
        assert_nothing_opens_incomplete(command, disk, expected)
    assert_rerun_does_only_the_rest(command, small_disk(4 * needed), expected, cli)
