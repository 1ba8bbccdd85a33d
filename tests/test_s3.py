"""Every kind of path on a real S3 server."""

import h5py
import numpy as np
import obstore
import pytest
import xarray as xr
from obstore.exceptions import AlreadyExistsError, PreconditionError

import hsiscale
from hsiscale.location import Location
from hsiscale.store.publication import Publication
from hsiscale.store.result import Result
from tests.farm import IDS, files_in, layers, save_envi, save_npy
from tests.formats.cube_files import opened, pixels, random_cube, write_envi, write_tiff
from tests.label_files import save_table
from tests.s3_server import KEY, SECRET, download, files_at, upload


def test_the_server_honours_conditional_writes(s3):
    file = Location.of(f"{s3}/lease")
    first = obstore.put(file.store, file.key, b"1", mode="create")
    with pytest.raises(AlreadyExistsError):
        obstore.put(file.store, file.key, b"2", mode="create")
    obstore.put(file.store, file.key, b"3", mode={"e_tag": first["e_tag"]})
    with pytest.raises(PreconditionError):
        obstore.put(file.store, file.key, b"4", mode={"e_tag": first["e_tag"]})
    assert file.read() == b"3"


@pytest.mark.parametrize("name", ["a", "Süd feld +1", "50% #3 [x] ~&=?"])
def test_a_bucket_behaves_as_a_disk_does(s3, tmp_path, name):
    for root in (Location.of(f"{s3}//x/../"), Location.of(tmp_path)):
        folder = root / name
        assert (folder.exists(), folder.children(), list(folder.walk())) == (False, [], [])
        (folder / "deep/er" / name).write(b"0123456789")
        (folder / "deep/er" / name).copy_to(folder / "copy")
        (folder / "empty").write(b"")
        (root / f"{name}.beside").write(b"kept")
        with (folder / "made").written_locally() as path:
            path.write_bytes(b"abc")
        assert (folder.is_folder(), folder.is_file()) == (True, False)
        assert ((folder / "copy").is_folder(), (folder / "copy").is_file()) == (False, True)
        assert [each.name for each in folder.children()] == ["copy", "deep", "empty", "made"]
        sizes = {key: stat.size for key, stat in folder.walk()}
        assert sizes == {"copy": 10, f"deep/er/{name}": 10, "empty": 0, "made": 3}
        assert dict(folder.walk())["copy"] == (folder / "copy").stat()
        with (folder / "copy").open() as file:
            assert (file.seek(-3, 2), file.read(), file.read()) == (7, b"789", b"")
        for missing in ("lost", "copy/inside"):
            with pytest.raises((FileNotFoundError, NotADirectoryError)) as caught:
                (folder / missing).read()
            assert "Debug" not in str(caught.value)
        folder.delete()
        folder.delete()
        assert [each.name for each in root.children()] == [f"{name}.beside"]


def test_a_file_is_copied_between_a_disk_and_a_bucket(s3, tmp_path):
    Location.of(tmp_path / "a").write(b"abc")
    Location.of(tmp_path / "a").copy_to(Location.of(f"{s3}/b"))
    assert files_at(s3) == {"b": b"abc"}


def write_hdf5(path, cube):
    with h5py.File(path, "w") as file:
        file.create_dataset("cube", data=cube, chunks=(8, 8, 7), compression="gzip")


WRITERS = {
    "bsq.img": lambda path, cube: write_envi(path, cube, interleave="bsq"),
    "bil.img": lambda path, cube: write_envi(path, cube, interleave="bil"),
    "plain.tif": write_tiff,
    "packed.tif": lambda path, cube: write_tiff(path, cube, compress="lzw", tiled=True),
    "a.npy": np.save,
    "a.h5": write_hdf5,
    "a.zarr": lambda path, cube: xr.Dataset({"a": (("y", "x", "band"), cube)}).to_zarr(
        path, consolidated=False
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_source_reads_as_on_a_disk_and_an_outage_never_looks_like_damage(
    s3, s3_link, tmp_path, name, capfd
):
    cube = random_cube((150, 160, 7))
    WRITERS[name](tmp_path / name, cube)
    upload(tmp_path, s3)
    s3_link.requests.clear()
    scene = opened(f"{s3}/{name}")
    assert np.array_equal(pixels(scene), cube)
    assert scene.grid == opened(tmp_path / name).grid
    for passed in range(len(s3_link.requests)):
        s3_link.cut(after=passed)
        with pytest.raises(hsiscale.StorageError, match="Cannot reach"):
            pixels(opened(f"{s3}/{name}"))
    assert capfd.readouterr().err == ""


def test_a_damaged_source_in_a_bucket_is_bad_input(s3, tmp_path, cli):
    whole = write_tiff(tmp_path / "a.tif", compress="lzw").read_bytes()
    Location.of(f"{s3}/a.tif").write(whole[:-2000])
    for source, words in (("a.tif", "again"), ("b.tif", "not found")):
        ran = cli("ingest", f"{s3}/{source}", f"{s3}/cube")
        assert (ran.status, words in ran.err) == (2, True), ran.err
    assert list(files_at(s3)) == ["a.tif"]


def test_from_a_labelled_flight_to_a_map_with_no_local_path(s3, farm, tmp_path):
    inputs = tmp_path / "in"
    save_envi(inputs / "flight.hdr", farm.values)
    save_npy(inputs / "labels.npy", farm.truth)
    save_table(inputs / "classes.csv", *(f"{each},crop {each}," for each in IDS))
    upload(inputs, s3)
    labelling = {"labels": f"{s3}/labels.npy", "classes": f"{s3}/classes.csv"}
    cube = hsiscale.ingest(f"{s3}/flight.hdr", f"{s3}/cube.zarr", **labelling)
    model = hsiscale.train(cube, f"{s3}/model", settings={"steps": 40})
    result = hsiscale.segment(cube, model, f"{s3}/result.zarr")
    assert hsiscale.evaluate(result, f"{s3}/labels.npy")["oa"] > 0.9
    assert "crop 300" in str(hsiscale.info(result)["classes"])
    copy = download(s3, tmp_path / "copy")
    assert np.array_equal(xr.open_zarr(copy / "cube.zarr").reflectance, farm.values)
    on_disk = hsiscale.segment(copy / "cube.zarr", copy / "model", tmp_path / "r")
    assert np.array_equal(layers(copy / "result.zarr"), layers(on_disk))
    assert not [each for each in Location.of(s3).children() if each.suffix == ".partial"]
    stored = b"".join(files_in(copy).values())
    assert KEY.encode() not in stored and SECRET.encode() not in stored


def test_a_flight_folder_is_replaced_with_none_of_its_old_strips(s3, farm, tmp_path, cli):
    for name, rows in (("north", slice(100)), ("south", slice(100, None))):
        save_envi(tmp_path / "in" / f"{name}.hdr", farm.values[rows])
    upload(tmp_path / "in", f"{s3}/flight")
    command = "segment", f"{s3}/flight", "--model", farm.model, "--out", f"{s3}/maps"
    assert cli(*command).status == 0
    assert layers(download(f"{s3}/maps/south.zarr", tmp_path / "s")).shape == (3, 100, 170)
    assert (cli(*command).status, cli(*command, "--overwrite").status) == (2, 0)
    Location.of(f"{s3}/flight").delete_files(["south.hdr", "south.bip"])
    assert cli(*command, "--overwrite").status == 0
    assert {name.split("/")[0] for name in files_at(f"{s3}/maps")} == {
        "north.zarr",
        "hsiscale.json",
    }
    assert cli("info", f"{s3}/maps").status == 0


def test_overwrite_leaves_no_old_chunk(s3, farm, tmp_path):
    hsiscale.segment(farm.cube, farm.model, f"{s3}/r", tile=96)
    hsiscale.segment(farm.cube, farm.model, f"{s3}/r", overwrite=True)
    assert files_at(f"{s3}/r") == files_in(farm.result)


@pytest.mark.parametrize("target", ["notes", "notes/thesis.txt", "added", "x", "..", "cube/in"])
def test_overwrite_never_touches_what_is_not_ours(s3, farm, cli, target):
    upload(farm.result, f"{s3}/added")
    upload(farm.cube, f"{s3}/cube")
    for folder in ("notes", "added", "x.partial"):
        Location.of(f"{s3}/{folder}/thesis.txt").write(b"years of work")
    before = files_at(s3)
    options = "--model", farm.model, "--out", f"{s3}/{target}", "--overwrite"
    assert cli("segment", f"{s3}/cube", *options).status == 2
    assert files_at(s3) == before


@pytest.mark.parametrize("rival", ["finishes the same", "begins another"])
def test_of_two_runs_at_once_only_the_later_publishes(s3, farm, monkeypatch, rival):
    out, commit = Location.of(f"{s3}/r"), Result.commit

    def commit_after_a_rival(*arguments):
        monkeypatch.setattr(Result, "commit", commit)
        if rival == "begins another":
            Publication(out, "result", inputs=[], overwrite=True).begin("0")
        else:
            hsiscale.segment(farm.cube, farm.model, out)
        commit(*arguments)

    monkeypatch.setattr(Result, "commit", commit_after_a_rival)
    with pytest.raises(hsiscale.HsiscaleError, match="Another run has taken over"):
        hsiscale.segment(farm.cube, farm.model, out, overwrite=True)
    assert files_at(out) == ({} if rival == "begins another" else files_in(farm.result))
