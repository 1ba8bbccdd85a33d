from dataclasses import replace

import pytest

from hsiscale import InputError
from hsiscale.location import Location
from hsiscale.store.archive import RECORD, Archive, FlightRecord, folder_name


@pytest.fixture
def archive(tmp_path):
    return Archive.create(Location.of(tmp_path / "archive"))


def record(site="north", strip="a.hdr", **fields):
    return FlightRecord(site, f"{site}/june/{strip}", f"{site}/june", "done", **fields)


def test_records_come_back_as_written(archive):
    written = [
        record(result="v1/result.zarr", review=True, reasons=("dark",), work={"tries": [1]}),
        record(strip="b é.hdr"),
        record("south"),
    ]
    for each in written:
        archive.write(each)
    (archive.location / "_logs" / "night" / RECORD).write(b"no record")
    (archive.location / "north" / ".DS_Store").write(b"")
    (archive.location / "north" / "begun" / "v1" / "zarr.json").write(b"")
    assert Archive.open(archive.location).sites() == ["north", "south"]
    assert archive.records() == written
    assert archive.records("south") == written[2:]
    assert archive.result_of(written[0]).url.endswith(f"/north/{written[0].name}/v1/result.zarr")
    archive.write(failed := replace(written[0], state="failed"))
    assert archive.read("north", failed.name) == failed


def test_folder_names_are_safe_and_distinct():
    flights = ["s/a b.hdr", "s/a/b.hdr", "s/A b.hdr", "s/../..", "s/田", "s/" + "x" * 400]
    names = [*map(folder_name, flights), folder_name(flights[0], "2024-06-01")]
    assert len({name.lower() for name in names}) == len(names)
    assert all(name.replace("-", "").isalnum() and len(name) < 80 for name in names)


@pytest.mark.parametrize(
    ("text", "message"),
    [(b"{", "damaged"), (b"[]", "damaged"), (b'{"format": 9, "hsiscale_version": "9"}', "upgrade")],
)
def test_an_unreadable_record_is_named(archive, text, message):
    (archive.location / "north" / "a" / RECORD).write(text)
    with pytest.raises(InputError, match=f"north/a/record.json.*{message}"):
        archive.records()


def test_another_folder_is_no_archive(tmp_path):
    with pytest.raises(InputError, match="not an hsiscale archive"):
        Archive.open(Location.of(tmp_path))
