"""The stamp that says what a store is. It lies in its *root file*, which is written last."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Literal

from hsiscale.errors import InputError
from hsiscale.location import Location
from hsiscale.version import __version__

Kind = Literal["cube", "result", "model", "study"]

FORMAT_VERSION = 1
ZARR_ROOT = "zarr.json"
# The root file of whatever is not one Zarr store: a model, a study, or a folder of strips.
FOLDER_ROOT = "hsiscale.json"
ROOT_FILES = (ZARR_ROOT, FOLDER_ROOT)
WORK_SUFFIX = ".partial"


def fingerprint(*parts: Any) -> str:
    """A short name for JSON values, which changes when any of them does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Stamp:
    """`fingerprint` names the inputs and settings that made the store. `entries` are the files and
    folders at its top level. `root` is the whole root file."""

    kind: Kind
    fingerprint: str
    entries: tuple[str, ...]
    version: str
    root: dict[str, Any]

    @property
    def is_zarr(self) -> bool:
        return "zarr_format" in self.root


def stamp_fields(kind: Kind, made_from: str, entries: list[str]) -> dict[str, Any]:
    """A stamp as flat attributes, which survive `to_netcdf` and GeoTIFF tags."""
    return {
        "hsiscale_kind": kind,
        "hsiscale_format": FORMAT_VERSION,
        "hsiscale_version": __version__,
        "hsiscale_fingerprint": made_from,
        "hsiscale_entries": json.dumps(sorted(entries)),
    }


def write_folder_root(folder: Location, kind: Kind, made_from: str, **fields: Any) -> None:
    entries = [child.name for child in folder.children()]
    (folder / FOLDER_ROOT).write_json({**stamp_fields(kind, made_from, entries), **fields})


def read_stamp(location: Location) -> Stamp | None:
    """The stamp of a finished store, or None for anything else."""
    root_file = next((location / n for n in ROOT_FILES if (location / n).is_file()), None)
    if root_file is None:
        return None
    try:
        root = root_file.read_json()
        fields = root.get("attributes", root)
        kind, stored_format = fields["hsiscale_kind"], int(fields["hsiscale_format"])
        version = fields["hsiscale_version"]
    except (ValueError, KeyError, AttributeError, TypeError):
        return None
    if stored_format > FORMAT_VERSION:
        raise InputError(
            f"{location} is a {kind} in format version {stored_format}, written by hsiscale "
            f"{version}. This hsiscale reads up to version {FORMAT_VERSION}: upgrade it."
        )
    entries = tuple(json.loads(fields["hsiscale_entries"]))
    return Stamp(kind, fields["hsiscale_fingerprint"], entries, version, root)


def work_folder(location: Location) -> Location:
    """Where a store is built, beside the place that it will take."""
    return location.parent / (location.name + WORK_SUFFIX)


def refuse_unfinished(location: Location) -> None:
    if read_stamp(location) is None and work_folder(location.resolved()).is_folder():
        raise InputError(
            f"{location} is not finished. Wait for the command that makes it, or run that command "
            "again: it continues where it stopped."
        )


def require_stamp(location: Location, kind: Kind) -> Stamp:
    stamp = read_stamp(location)
    if stamp is not None and stamp.kind == kind:
        return stamp
    refuse_unfinished(location)
    maker = {"cube": "ingest", "result": "segment", "model": "train", "study": "study"}[kind]
    if stamp is not None:
        found = f"is a {stamp.kind}, not a {kind}"
    else:
        found = f"is not an hsiscale {kind}" if location.exists() else "does not exist"
    raise InputError(f"{location} {found}. Name a {kind} that `hsiscale {maker}` made.")


def find_stores(location: Location, kind: Kind) -> list[Location]:
    """The one store at `location`, or all those in the folder there. Empty if there are none."""
    refuse_unfinished(location)
    stamp = read_stamp(location)
    if stamp is not None:
        if stamp.kind != kind:
            return []
        return [location] if stamp.is_zarr else [location / name for name in stamp.entries]
    stores = []
    for child in location.children():
        if child.name.endswith(WORK_SUFFIX):
            # Going on without it would leave a hole in the flight.
            refuse_unfinished(location / child.name.removesuffix(WORK_SUFFIX))
        elif not child.is_file() and read_stamp(child) is not None:
            stores += find_stores(child, kind)
    return stores


def require_stores(location: Location, kind: Kind) -> list[Location]:
    stores = find_stores(location, kind)
    if not stores:
        require_stamp(location, kind)
    return stores
