"""Outages, refusals and full disks: a plain message, nothing half published, and no work lost."""

import itertools
import os
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import hsiscale
from hsiscale import storage_faults
from hsiscale.location import Location
from hsiscale.store.stamp import read_stamp
from hsiscale.store.work_folder import WorkFolder
from tests.conftest import unavailable
from tests.farm import files_in
from tests.s3_server import KEY, SECRET, files_at, upload


def writes(part):
    return lambda method, path: method == "PUT" and part in path


def assert_plain(ran, status, words):
    last = ran.err.splitlines()[-1]
    assert (ran.status, last.startswith("hsiscale: error:"), words in last) == (status, 1, 1), ran
    assert not any(each in ran.err for each in ("Traceback", KEY, SECRET, "hunter2"))


@pytest.mark.parametrize(
    ("variables", "status", "words"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "hunter2"}, 1, "refused access"),
        ({"AWS_ACCESS_KEY_ID": "hunter2"}, 1, "refused access"),
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, 1, "no credentials"),
        (
            {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None, "AWS_PROFILE": "farm"},
            2,
            "export-credentials",
        ),
        ({"AWS_SECRET_ACCESS_KEY": None}, 2, "Set both"),
        ({"AWS_ACCESS_KEY_ID": "hunter2\r"}, 2, "AWS_ACCESS_KEY_ID"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:9"}, 2, "AWS_ENDPOINT_URL"),
        ({"AWS_ENDPOINT_URL": "http://me:hunter2@127.0.0.1:9"}, 2, "AWS_ENDPOINT_URL"),
        ({"AWS_MAX_ATTEMPTS": "many"}, 2, "whole number"),
    ],
)
def test_wrong_settings_are_named(s3, s3_link, farm, cli, monkeypatch, variables, status, words):
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", s3_link.endpoint)
    for name, value in variables.items():
        monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, value)
    assert_plain(cli("ingest", farm.header, f"{s3}/cube"), status, words)
    with pytest.raises(hsiscale.HsiscaleError) as caught:
        Location.of(s3).children()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))
    assert not [path for _, path in s3_link.requests if path.startswith("/latest")]


def test_a_machine_with_no_role_is_told_how_to_sign_in(s3, s3_link, cli, monkeypatch):
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", s3_link.endpoint)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.delenv(name)
    s3_link.cut()
    assert_plain(cli("info", s3), 1, "no credentials")


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("s3://no-such-bucket/a", "does not exist"),
        ("s3://me:hunter2@fields/a", "bucket name"),
        ("s3://", "bucket name"),
        ("https://me:hunter2@127.0.0.1/a", "local path or s3://"),
    ],
)
def test_a_wrong_path_is_bad_input(s3, farm, cli, tmp_path, path, words):
    assert_plain(cli("ingest", farm.header, path), 2, words)
    assert_plain(cli("ingest", path, tmp_path / "cube"), 2, words)


@pytest.mark.parametrize(
    ("fault", "words"),
    [("drop", "Cannot reach"), (503, "status 503"), (403, "refused"), (301, "AWS_REGION")],
)
def test_an_outage_keeps_finished_tiles(s3, s3_link, farm, cli, fault, words):
    command = "segment", farm.cube, "--model", farm.model, "--tile", 96, "--workers", 1, "--out"
    s3_link.cut(after=2, when=writes("/receipts/"), fault=fault)
    assert_plain(cli(*command, f"{s3}/r"), 1, words)
    s3_link.restore()
    assert "not finished" in cli("info", f"{s3}/r").err
    assert "2 of 6 tiles were already done" in cli(*command, f"{s3}/r").err
    cli(*command, f"{s3}/clean")
    assert files_at(f"{s3}/r") == files_at(f"{s3}/clean") != {}


def test_retries_hide_a_flaky_link(s3, s3_link, farm, monkeypatch):
    upload(farm.cube, f"{s3}/cube")
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    seen, faults = set(), itertools.cycle([503, "drop", 500, "drop answer", 429])

    def first_try_of_some_fails(method, path):
        first = (method, path) not in seen
        seen.add((method, path))
        return next(faults) if first and len(seen) % 6 == 0 else None

    s3_link.fault = first_try_of_some_fails
    hsiscale.segment(f"{s3}/cube", farm.model, f"{s3}/r")
    s3_link.restore()
    hsiscale.segment(f"{s3}/cube", farm.model, f"{s3}/clean")
    assert files_at(f"{s3}/r") == files_at(f"{s3}/clean")


@pytest.mark.parametrize("every", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_a_swap_cut_at_any_write_shows_the_old_the_new_or_nothing(s3, s3_link, farm, every):
    old = files_in(farm.cube)
    new = files_at(hsiscale.ingest(farm.header, f"{s3}/clean"))
    for passed in itertools.count(0, every):
        out = upload(farm.cube, f"{s3}/{passed}/cube")
        s3_link.requests.clear()

        def changes_after_the_mark(method, path):
            marked = any("swapping" in each for _, each in s3_link.requests)
            return marked and method not in ("GET", "HEAD")

        s3_link.cut(after=passed, when=changes_after_the_mark)
        try:
            hsiscale.ingest(farm.header, out, overwrite=True)
            break
        except hsiscale.StorageError:
            s3_link.restore()
        assert read_stamp(out) is None or files_at(out) in (old, new)
        hsiscale.ingest(farm.header, out, overwrite=True)
        assert files_at(out.parent) == {f"cube/{name}": data for name, data in new.items()}
    assert passed > len(new)


def test_a_broken_swap_is_not_completed_over_files_added_since(s3, s3_link, farm, cli):
    s3_link.cut(after=3, when=writes("/cube/"))
    assert cli("ingest", farm.header, f"{s3}/cube").status == 1
    s3_link.restore()
    Location.of(f"{s3}/cube/thesis.txt").write(b"years of work")
    assert_plain(cli("ingest", farm.header, f"{s3}/cube"), 2, "thesis.txt")
    Location.of(f"{s3}/cube/thesis.txt").delete()
    assert cli("ingest", farm.header, f"{s3}/cube").status == 0


def test_training_resumes_from_its_checkpoint_after_an_outage(s3, s3_link, farm, cli, monkeypatch):
    monkeypatch.setattr("hsiscale.training.loop.SECONDS_BETWEEN_CHECKPOINTS", 0)
    command = "train", farm.cube, "--set", "steps=4", "--workers", 1, "--model"
    s3_link.cut(after=1, when=writes("/checkpoint"))
    assert_plain(cli(*command, f"{s3}/m"), 1, "Cannot reach")
    s3_link.restore()
    assert "Resuming after" in cli(*command, f"{s3}/m").err
    cli(*command, f"{s3}/clean")
    resumed, clean = files_at(f"{s3}/m"), files_at(f"{s3}/clean")
    weights = [name for name in clean if name.endswith(".safetensors")]
    assert weights and all(resumed[name] == clean[name] for name in weights)


def test_a_full_disk_is_told_plainly_and_the_rerun_does_the_rest(farm, tmp_path):
    if not shutil.which("unshare") or os.geteuid() != 0:
        unavailable("needs root, to mount a small disk")
    (tmp_path / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=1300k small disk
        ingest() { "$0" -m hsiscale ingest "$1" disk/cube --labels "$2" --workers 1; }
        ingest "$@" 2>full; echo $? >status
        mount -o remount,size=9m disk && ingest "$@" && cp -r disk/cube .
    """
    command = ["unshare", "-m", "bash", "-c", script, sys.executable, farm.header, farm.labels]
    subprocess.run(command, cwd=tmp_path, check=True)
    message = (tmp_path / "full").read_text()
    assert ((tmp_path / "status").read_text(), "Traceback" in message) == ("1\n", False)
    assert "The disk is full" in message.splitlines()[-1]
    assert files_in(tmp_path / "cube") == files_in(farm.cube)


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_is_open_on_windows_is_awaited_and_then_named(tmp_path, monkeypatch, refusals):
    """Windows's refusal is simulated."""
    table, replace, tries = Location.of(tmp_path / "areas.csv"), Path.replace, itertools.count()
    table.write(b"old")

    def replace_unless_open(draft, target):
        if next(tries) < refusals:
            error = PermissionError(13, "Access is denied")
            error.winerror = 5
            raise error
        return replace(draft, target)

    def write():
        with table.written_locally() as draft:
            draft.write_bytes(b"new")

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(storage_faults, "_PAUSES", (0, 0))
    if refusals == 2:
        write()
    else:
        with pytest.raises(hsiscale.StorageError, match=r"areas\.csv is open in another program"):
            write()
    assert files_in(tmp_path) == {"areas.csv": b"new" if refusals == 2 else b"old"}


def test_an_output_on_a_missing_drive_is_refused(tmp_path, monkeypatch):
    """As on Windows, where not even the top of `Z:/maps` need exist. That is simulated."""
    looks = itertools.count()

    def is_missing(_):
        assert next(looks) < 100
        return False

    def no_drive(*_, **__):
        raise FileNotFoundError(2, "The system cannot find the path specified")

    with monkeypatch.context() as patched, pytest.raises(hsiscale.InputError, match="cannot find"):
        patched.setattr(Location, "exists", is_missing)
        patched.setattr(Path, "mkdir", no_drive)
        WorkFolder(Location.of(tmp_path / "maps")).lock()
