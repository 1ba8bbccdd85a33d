"""Archives: `<site>/<flight>/`, one folder for each strip, with its record and its results.

A result is never overwritten: each lies at `<version>/result.zarr`, and the record, which is
replaced in one step, names the current one. Names that start with `_` at the top are not sites.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, Self

from hsiscale.errors import InputError
from hsiscale.location import Location
from hsiscale.progress import log
from hsiscale.store.stamp import fingerprint
from hsiscale.version import __version__

State = Literal["waiting", "running", "done", "failed"]

ARCHIVE_FORMAT = 1
MARKER = "hsiscale-archive.json"
RECORD = "record.json"
RESULT = "result.zarr"
# The one source of a flight time that is a guess.
FILE_TIME = "file time"

_PARALLEL_READS = 32
_LONGEST_NAME = 60


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def folder_name(flight: str, *distinct: Any) -> str:
    """A folder's name for a strip: readable, safe on any disk, and different for each strip.

    `distinct` tells apart flights that reuse one path, such as by their date and footprint.
    """
    readable = re.sub(r"[^A-Za-z0-9]+", "-", flight.partition("/")[2] or flight)
    return f"{readable[-_LONGEST_NAME:]}-{fingerprint(flight, *distinct)[:10]}".lstrip("-")


@dataclass(frozen=True)
class FlightRecord:
    """What an archive knows of one strip.

    `flight` is its path in the inbox, `group` the flight folder that its sibling strips share, and
    `name` its folder within the site, by default `folder_name(flight)`. `result` is the path from
    there to the current result, and stays set when a later attempt fails. `acquired_from` is
    "header", "--date", "path" or "file time". `work` is JSON that belongs to `nightly`.
    """

    site: str
    flight: str
    group: str
    state: State
    name: str = ""
    result: str | None = None
    error: str | None = None
    review: bool = False
    reasons: tuple[str, ...] = ()
    acquired: str | None = None
    acquired_from: str | None = None
    updated: str = field(default_factory=now)
    work: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or folder_name(self.flight))
        object.__setattr__(self, "reasons", tuple(self.reasons))


@dataclass(frozen=True)
class Archive:
    """A `forgiving` one passes over a damaged record, such as a power cut leaves."""

    location: Location
    forgiving: bool = False

    @classmethod
    def open(cls, location: Location, forgiving: bool = False) -> Self:
        if not is_archive(location):
            found = "is not an hsiscale archive" if location.exists() else "does not exist"
            raise InputError(f"{location} {found}. Name the archive that `hsiscale nightly` fills.")
        _read_versioned(location / MARKER)
        return cls(location, forgiving)

    @classmethod
    def create(cls, location: Location) -> Self:
        """Mark the place as an archive, unless it is one already."""
        if not is_archive(location):
            (location / MARKER).write_json({"kind": "hsiscale archive", **_versions()})
        return cls.open(location)

    def sites(self) -> list[str]:
        children = (each for each in self.location.children() if each.name[0] not in "_.")
        return [each.name for each in children if not each.is_file()]

    def records(self, site: str | None = None) -> list[FlightRecord]:
        """The records of one site or of all, in the order of their folders."""
        sites = self.sites() if site is None else [site]
        places = [(name, each.name) for name in sites for each in (self.location / name).children()]
        # Threads hide a bucket's latency. On a disk they would only queue for the interpreter.
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            each_of = map if self.location.is_local else pool.map
            found = each_of(lambda place: self.read(*place), places)
            return [record for record in found if record is not None]

    def read(self, site: str, name: str) -> FlightRecord | None:
        """The record in the folder `<site>/<name>`, or None if it has none."""
        file = self.location / f"{site}/{name}/{RECORD}"
        try:
            # The folders count, so that an archive still works after they are renamed.
            return FlightRecord(**{**_read_versioned(file), "site": site, "name": name})
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (TypeError, _Damaged):
            if not self.forgiving:
                raise _Damaged.at(file) from None
            log.warning("%s is damaged, so its flight counts as new.", file)
            return None

    def write(self, record: FlightRecord) -> None:
        (self.folder_of(record) / RECORD).write_json({**_versions(), **asdict(record)})

    def folder_of(self, record: FlightRecord) -> Location:
        return self.location / f"{record.site}/{record.name}"

    def result_of(self, record: FlightRecord) -> Location:
        if record.result is None:
            raise ValueError(f"{record.flight} has no result")
        return self.folder_of(record) / record.result


def is_archive(location: Location) -> bool:
    return (location / MARKER).is_file()


def _versions() -> dict[str, Any]:
    return {"format": ARCHIVE_FORMAT, "hsiscale_version": __version__}


def _read_versioned(file: Location) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = file.read_json()
        stored, version = int(fields.pop("format")), fields.pop("hsiscale_version")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _Damaged.at(file) from None
    if stored > ARCHIVE_FORMAT:
        raise InputError(
            f"{file} is in format version {stored}, written by hsiscale {version}. "
            f"This hsiscale reads up to version {ARCHIVE_FORMAT}: upgrade it."
        )
    return fields


class _Damaged(InputError):
    @classmethod
    def at(cls, file: Location) -> Self:
        return cls(f"{file} is damaged. Restore it from a copy, or delete it to have it redone.")
