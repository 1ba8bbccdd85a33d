"""Nothing is visible until it is whole, nothing is lost, and a rerun does only the rest."""

import shutil
import time
from pathlib import Path

import pytest
import xarray as xr

import hsiscale
from hsiscale.location import Location
from hsiscale.store.publication import Publication
from hsiscale.store.result import Result
from tests.farm import files_in, save_envi, scene, start


class Killed(BaseException):
    pass


@pytest.fixture
def die_after(monkeypatch):
    """Make a method die after some calls, as its process might. Returns the calls that ended."""

    def arrange(owner, name, count):
        original, calls = getattr(owner, name), []

        def dying(*arguments):
            if len(calls) == count:
                monkeypatch.setattr(owner, name, original)
                raise Killed
            calls.append(arguments)
            return original(*arguments)

        monkeypatch.setattr(owner, name, dying)
        return calls

    return arrange


def test_a_killed_segment_is_invisible_and_its_rerun_equals_a_clean_run(farm, tmp_path, cli):
    source = save_envi(tmp_path / "long.hdr", scene(1500, 500)[0])
    command = "segment", source, "--model", farm.model, "--tile", 96, "--workers", 1, "--out"
    out = tmp_path / "killed.zarr"
    with start(*command, out) as process:
        while len(list(tmp_path.glob("*.partial/*/receipts/*/*[0-9]"))) < 8:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.kill()
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(out)
    assert "not finished" in cli("info", out).err
    done = len([each for each in tmp_path.glob("*.partial/*/receipts/*/*") if "#" not in each.name])
    assert f"{done} of 24 tiles were already done" in cli(*command, out).err
    cli(*command, tmp_path / "clean.zarr")
    assert files_in(out) == files_in(tmp_path / "clean.zarr")
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("victim", ["store/crop/c/0/0", "receipts/cube/0-0-96-96"])
@pytest.mark.parametrize("damage", ["lost", "changed"])
def test_damaged_unfinished_work_is_redone(farm, tmp_path, cli, die_after, victim, damage):
    command = "segment", farm.cube, "--model", farm.model, "--tile", 96, "--workers", 1, "--out"
    die_after(Result, "commit", 0)
    with pytest.raises(Killed):
        cli(*command, tmp_path / "r")
    (file,) = tmp_path.glob(f"r.partial/*/{victim}")
    file.unlink() if damage == "lost" else file.write_bytes(file.read_bytes()[:-3] + b"123")
    assert "5 of 6 tiles were already done" in cli(*command, tmp_path / "r").err
    cli(*command, tmp_path / "clean")
    assert files_in(tmp_path / "r") == files_in(tmp_path / "clean")


@pytest.mark.parametrize("change", ["model", "tile", "source"])
def test_a_rerun_with_other_inputs_uses_no_old_tile(farm, tmp_path, cli, die_after, change):
    source = save_envi(tmp_path / "a.hdr", farm.values)
    model, tile = farm.model, 96
    die_after(Result, "write_tile", 3)
    with pytest.raises(Killed):
        hsiscale.segment(source, model, tmp_path / "r", tile=tile, workers=1)
    if change == "source":
        save_envi(source, farm.values[::-1])
    model, tile = {"model": (farm.paper_model, 96), "tile": (model, 192)}.get(change, (model, tile))
    for out in ("r", "clean"):
        ran = cli("segment", source, "--model", model, "--tile", tile, "--out", tmp_path / out)
        assert "Resumed" not in ran.err
    assert files_in(tmp_path / "r") == files_in(tmp_path / "clean")


def test_the_old_result_stands_until_its_replacement_is_whole(farm, tmp_path, die_after):
    out = shutil.copytree(farm.result, tmp_path / "r")
    die_after(Result, "write_tile", 2)
    with pytest.raises(Killed):
        hsiscale.segment(farm.cube, farm.paper_model, out, tile=96, workers=1, overwrite=True)
    assert files_in(out) == files_in(farm.result)


@pytest.mark.parametrize("renames", [0, 1])
def test_a_rerun_completes_a_broken_swap(farm, tmp_path, die_after, renames):
    out = shutil.copytree(farm.result, tmp_path / "r")
    model = farm.paper_model
    die_after(Path, "rename", renames)
    with pytest.raises(Killed):
        hsiscale.segment(farm.cube, model, out, overwrite=True)
    hsiscale.segment(farm.cube, model, out)
    assert hsiscale.info(out)["model_fingerprint"] == hsiscale.info(model)["fingerprint"]
    assert [each.name for each in tmp_path.iterdir()] == ["r"]


def test_a_source_that_changes_in_mid_run_is_not_published(farm, tmp_path, monkeypatch):
    source, commit = save_envi(tmp_path / "a.hdr", farm.values), Result.commit

    def commit_after_a_change(*arguments):
        save_envi(source, farm.values[::-1])
        commit(*arguments)

    monkeypatch.setattr(Result, "commit", commit_after_a_change)
    with pytest.raises(hsiscale.HsiscaleError, match="changed while"):
        hsiscale.segment(source, farm.model, tmp_path / "r")
    assert not (tmp_path / "r").exists()


def test_an_output_that_exists_needs_overwrite(farm, tmp_path, cli):
    out = shutil.copytree(farm.cube, tmp_path / "cube.zarr")
    ran = cli("ingest", farm.header, out)
    assert (ran.status, "--overwrite" in ran.err) == (2, True)
    assert files_in(out) == files_in(farm.cube)
    assert cli("ingest", farm.header, out, "--overwrite").status == 0
    assert "label" not in xr.open_zarr(out)


@pytest.mark.parametrize(
    "target",
    [
        "notes",
        "notes/thesis.txt",
        "model",
        "cube.zarr",
        "cube.zarr/inside",
        ".",
        "link",
        "added",
        "x",
    ],
)
def test_overwrite_never_touches_an_input_or_what_is_not_ours(farm, tmp_path, cli, target):
    cube = shutil.copytree(farm.cube, tmp_path / "cube.zarr")
    shutil.copytree(farm.paper_model, tmp_path / "model")
    shutil.copytree(farm.result, tmp_path / "added")
    (tmp_path / "link").symlink_to(cube)
    for folder in ("notes", "added", "x.partial"):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "thesis.txt").write_text("years of work")
    before = files_in(tmp_path)
    ran = cli("segment", cube, "--model", farm.model, "--out", tmp_path / target, "--overwrite")
    assert ran.status == 2
    assert files_in(tmp_path) == before


def test_an_empty_folder_may_be_the_output(farm, tmp_path):
    hsiscale.ingest(farm.header, tmp_path)
    assert xr.open_zarr(tmp_path).reflectance.shape == farm.values.shape


def test_a_second_run_on_the_same_output_stands_back(farm, tmp_path, cli):
    with Publication(Location.of(tmp_path / "c"), "cube", inputs=[], overwrite=False) as first:
        store = first.begin("0").store
        store.write(b"work in progress")
        ran = cli("ingest", farm.header, tmp_path / "c")
    assert (ran.status, "Another run" in ran.err) == (1, True)
    assert store.exists()


def test_a_draft_is_continued_only_by_the_version_that_began_it(tmp_path, monkeypatch):
    def found_by(version):
        monkeypatch.setattr("hsiscale.store.publication.__version__", version)
        with Publication(Location.of(tmp_path / "c"), "cube", inputs=[], overwrite=False) as run:
            tile = run.begin("0").store / "tile"
            found = tile.exists()
            tile.write(b"mapped")
        return found

    assert [found_by(each) for each in ("1", "1", "2")] == [False, True, False]


def test_what_desktops_leave_in_an_output_does_not_protect_it(farm, tmp_path):
    cube = Path(hsiscale.ingest(farm.header, tmp_path / "c"))
    for name in (".DS_Store", "._zarr.json", "Thumbs.db"):
        (cube / name).write_bytes(b"\0")
    hsiscale.ingest(farm.header, cube, labels=farm.labels, overwrite=True)
    assert "label" in xr.open_zarr(cube)


def test_one_file_under_two_names_is_the_same_place(tmp_path):
    """A hard link stands in for a disk that ignores case."""
    (tmp_path / "Flight").touch()
    (tmp_path / "again").hardlink_to(tmp_path / "Flight")
    assert Location.of(tmp_path / "Flight").holds(Location.of(tmp_path / "again"))
    assert not Location.of(tmp_path / "Flight").holds(Location.of(tmp_path))
