"""What lies in an inbox, from one listing and without opening a file.

Paths here are relative to the inbox. A *group* is one flight's folder, together with the folders
that only sort its files by their level of processing, such as `capture` and `results`.
"""

import os
import posixpath
import re
import stat
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hsiscale.errors import InputError
from hsiscale.formats.flight_names import is_hidden, is_level_folder
from hsiscale.formats.sources import ZARR_MARKERS
from hsiscale.location import FileStat, Location
from hsiscale.store.stamp import WORK_SUFFIX, fingerprint

# The site of flights that lie in no folder.
LOOSE_SITE = "default"
# On Windows, st_ctime is when the copy began.
KEEPS_CHANGE_TIME = os.name != "nt"
_PACKED = re.compile(r"(.*?)\.(zip|7z|rar|tgz|tar(\.\w+)?)", re.IGNORECASE)
# A smaller pack holds parcels or logs, not a flight.
_SMALLEST_PACKED_FLIGHT = 20 << 20


class Listed(NamedTuple):
    """`touched` is when the file was last written here, and `modified` what it says of itself.

    They differ where a copier keeps the original's time. It cannot keep the inode's change time.
    """

    version: str
    touched: float
    modified: float
    size: int = 0


@dataclass
class Group:
    """`members` are its files and Zarr stores, each store as if it were one file."""

    site: str
    name: str
    members: dict[str, Listed] = field(default_factory=dict)
    stores: set[str] = field(default_factory=set)

    @property
    def signature(self) -> str:
        return _signature(self.members)


@dataclass(frozen=True)
class Arrival:
    """One strip in the inbox. `problem` is set if it, or the folder at `path`, can't be listed."""

    site: str
    group: str
    path: str
    files: dict[str, Listed]
    problem: str | None = None
    listed: float = field(default_factory=lambda: time.time())

    @property
    def signature(self) -> str:
        return _signature(self.files)

    @property
    def touched(self) -> float:
        return max((each.touched for each in self.files.values()), default=0)

    def has_changed(self, inbox: Location) -> bool:
        try:
            return _signature({p: _look_at(inbox / p) for p in self.files}) != self.signature
        except FileNotFoundError:
            return True


def list_inbox(inbox: Location) -> tuple[list[Group], list[Arrival]]:
    """The groups, and what could not be listed."""
    problems: dict[str, str] = {}
    files = dict(_walk(inbox, problems))
    stores = {posixpath.dirname(p) for p in files if p.rpartition("/")[2] in ZARR_MARKERS}
    groups: dict[str, Group] = {}
    in_stores: dict[str, dict[str, Listed]] = defaultdict(dict)
    for path, listed in files.items():
        folder = ""
        for part in path.split("/")[:-1]:
            if _is_passed_over(part):
                break
            folder = posixpath.join(folder, part)
            if folder in stores or part.lower().endswith(".zarr"):
                in_stores[folder][path[len(folder) + 1 :]] = listed
                break
        else:
            site, name = _place(path)
            groups.setdefault(name, Group(site, name)).members[path] = listed
    for path, contents in in_stores.items():
        site, name = _place(path)
        group = groups.setdefault(name, Group(site, name))
        group.members[path] = _as_one(contents)
        group.stores.add(path)
    unlisted = [Arrival(*_place(path), path, {}, why) for path, why in problems.items()]
    return sorted(groups.values(), key=lambda each: each.name), unlisted


def arrivals_in(group: Group, strips: list[str]) -> Iterator[Arrival]:
    """A strip's files are those named like it, which takes in a copier's `.name.bil.x7Yz` too."""
    named: dict[tuple[str, str], dict[str, Listed]] = defaultdict(dict)
    for path, listed in group.members.items():
        folder, _, name = path.rpartition("/")
        parts = name.lower().removeprefix(".").split(".")
        for count in range(1, len(parts) + 1):
            named[folder, ".".join(parts[:count])][path] = listed
    for path in strips:
        folder, _, name = path.rpartition("/")
        stem, _, ending = name.lower().rpartition(".")
        # In `plot_1.5m` or `2024.06.30`, what follows the dot is no extension.
        is_extension = stem and ending[:1].isalpha()
        yield Arrival(
            group.site, group.name, path, named[folder, stem if is_extension else name.lower()]
        )


def packed_in(groups: list[Group], arrivals: list[Arrival]) -> list[Arrival]:
    """Flights that came zipped, and would otherwise be missed without a word.

    A pack is let be once a strip or its folder has its name, or a strip shares its flight's folder.
    """
    packed, with_strips = [], {each.group for each in arrivals if "/" in each.group}
    for group in (each for each in groups if each.name not in with_strips):
        for path, listed in group.members.items():
            match = listed.size >= _SMALLEST_PACKED_FLIGHT and _PACKED.fullmatch(path)
            if not match:
                continue
            if not any(each.path.startswith((f"{match[1]}/", f"{match[1]}.")) for each in arrivals):
                cure = f"It is packed. Unpack it into {match[1]}, or move it out of the inbox."
                packed.append(Arrival(group.site, group.name, path, {}, cure))
    return packed


def identity_of(inbox: Location) -> str | None:
    """Tells a folder that was emptied from the bare mount point under a drive that is gone."""
    if not inbox.is_local:
        return None
    folder = inbox.path.resolve()
    mount = next((each for each in (folder, *folder.parents) if os.path.ismount(each)), None)
    return f"{mount}:{folder.stat().st_ino}"


def require_inbox(inbox: Location, identity_before: str | None = None) -> None:
    if not inbox.is_folder():
        if inbox.is_local:
            raise InputError(f"The inbox {inbox} is not a folder. Mount it, or correct its path.")
        raise InputError(
            f"The inbox {inbox} holds nothing. Correct its path, or keep any file in it."
        )
    if identity_before not in (None, identity_of(inbox)) and not inbox.children():
        raise InputError(
            f"The inbox {inbox} is empty, and is not the folder that held flights before. "
            "Mount its drive. If it is meant to be empty, put a site's folder in it."
        )


def _place(path: str) -> tuple[str, str]:
    """The site and the group of a member."""
    site, *folders = path.split("/")[:-1] or [""]
    return site or LOOSE_SITE, "/".join([site, *(f for f in folders if not is_level_folder(f))])


def _is_passed_over(folder_name: str) -> bool:
    return is_hidden(folder_name) or folder_name.endswith(WORK_SUFFIX)


def _signature(files: dict[str, Listed]) -> str:
    return fingerprint(sorted((path, each.version) for path, each in files.items()))


def _as_one(files: dict[str, Listed]) -> Listed:
    touched = max((each.touched for each in files.values()), default=0)
    modified = max((each.modified for each in files.values()), default=0)
    return Listed(_signature(files), touched, modified)


def _look_at(member: Location) -> Listed:
    if not member.is_file():
        return _as_one(dict(_walk(member, {})))
    if member.is_local:
        return _on_disk(member.path.stat())
    return _in_bucket(member.stat())


def _in_bucket(found: FileStat) -> Listed:
    return Listed(found.version, found.modified, found.modified, found.size)


def _on_disk(found: os.stat_result) -> Listed:
    version = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
    touched = found.st_ctime if KEEPS_CHANGE_TIME else max(found.st_ctime, found.st_mtime)
    return Listed(version, touched, found.st_mtime, found.st_size)


def _walk(top: Location, problems: dict[str, str]) -> Iterable[tuple[str, Listed]]:
    if not top.is_local:
        return ((path, _in_bucket(found)) for path, found in top.walk())
    return _walk_disk(top.url, "", {top.resolved().url}, problems)


def _walk_disk(
    folder: str, prefix: str, visited: set[str], problems: dict[str, str]
) -> Iterator[tuple[str, Listed]]:
    """On plain strings, since `Path` would take most of a quiet night's time."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda each: (each.is_symlink(), each.name))
    for entry in entries:
        path = prefix + entry.name
        if not path.isprintable() and any(c < " " or "\ud800" <= c <= "\udfff" for c in path):
            shown = prefix + ascii(entry.name)[1:-1]
            if not is_hidden(entry.name) and entry.name != "Icon\r":  # macOS's folder icon
                problems[shown] = "Its name has a control character or is not UTF-8. Rename it."
            continue
        try:
            found = os.stat(entry.path)  # noqa: PTH116
            if stat.S_ISREG(found.st_mode):
                yield path, _on_disk(found)
            elif stat.S_ISDIR(found.st_mode) and not _is_passed_over(entry.name):
                real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                # A link to a folder that is listed anyway would have its flights done twice.
                if not (entry.is_symlink() and _lies_in(Location.of(real).url, visited)):
                    visited |= {Location.of(real).url} if entry.is_symlink() else set()
                    yield from _walk_disk(entry.path, f"{path}/", visited, problems)
        except OSError as error:
            moved_meanwhile = isinstance(error, FileNotFoundError) and not entry.is_symlink()
            if not (moved_meanwhile or is_hidden(entry.name)):
                problems[path] = (
                    f"{entry.path} cannot be read: {error.strerror}. Check its permissions, "
                    "and that what it links to is mounted."
                )


def _lies_in(folder: str, tops: set[str]) -> bool:
    """Or holds one of them, as a link to a parent does."""
    return any(f"{folder}/".startswith(f"{t}/") or t.startswith(f"{folder}/") for t in tops)
