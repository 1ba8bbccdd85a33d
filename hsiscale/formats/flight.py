"""Finds the strips in a flight's folder, from names and headers alone.

A file is skipped only when it is known to be something else. Whatever may be a damaged strip is
kept, so that opening it refuses the flight and no map is published with a hole in it.
"""

import contextlib
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from hsiscale.errors import InputError
from hsiscale.formats import flight_names, sources
from hsiscale.formats.envi_header import DATA_SUFFIXES, Header, data_files_of, folded
from hsiscale.formats.raw import reading
from hsiscale.formats.scene import Scene
from hsiscale.formats.tables import listed
from hsiscale.location import Location

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif")
_NO_CUBE = "a quicklook, label image or other data with no spectra"
# Windows allows a path 260 characters, and a draft's folders and files take about 90 of them.
_NAME_BYTES = 100

# A file or folder, and why it is no strip. The reason is None if it may be one.
_Entry = tuple[Location, str | None]


@dataclass(frozen=True)
class Strip:
    """`name` comes from the path within the flight. It is unique, and safe as a file name."""

    name: str
    location: Location


@dataclass(frozen=True)
class Flight:
    strips: list[Strip]
    skipped: list[tuple[Location, str]]

    def describe_skipped(self) -> list[str]:
        """One line for each kind of reason, since a vendor's folder holds hundreds of files."""
        kinds = defaultdict(list)
        for location, reason in self.skipped:
            kinds[re.sub(r"(level|copy) of .*", r"\1 of a strip", reason)].append(location.name)
        return [f"Skipped {listed(names, 3)}: {kind}" for kind, names in kinds.items()]


def find_strips(folder: Location) -> Flight:
    """The most processed level of each strip at any depth, and what was left out and why."""
    return _most_processed(folder, _entries(folder, {folder.resolved()}))


def find_strips_among(folder: Location, files: list[Location], stores: list[Location]) -> Flight:
    """The same, for some of the files and Zarr stores below `folder`, which are already listed."""
    entries = list(_entries_of(stores, set()))
    for _, siblings in groupby(sorted(files, key=attrgetter("parent")), attrgetter("parent")):
        entries += _files(sorted(siblings))
    return _most_processed(folder, entries)


def _most_processed(folder: Location, entries: Iterable[_Entry]) -> Flight:
    paths: dict[Location, tuple[str, ...]] = {}
    skipped = []
    for location, reason in entries:
        *folders, _ = location.url[len(folder.url) :].strip("/").split("/")
        path = (*folders, _bare_name(location))
        if reason := reason or flight_names.reference_kind(path):
            skipped.append((location, reason))
        else:
            paths[location] = path
    levels = defaultdict(list)
    for location, path in paths.items():
        strip, level = flight_names.strip_and_level(path)
        levels[strip].append((level, location))
    for versions in levels.values():
        highest, best = max(versions)
        for level, location in versions:
            if level < highest:
                skipped.append((location, f"a less processed level of {best.name}"))
                del paths[location]
        for copy, original in _copies([each for level, each in versions if level == highest]):
            skipped.append((copy, f"another copy of {original.name}"))
            del paths[copy]
    return Flight(_named(folder, paths), sorted(skipped))


def _copies(rivals: list[Location]) -> Iterator[tuple[Location, Location]]:
    """Of files named as one level of one strip, each that repeats a better one, with that one."""
    scenes = []
    for location in rivals if len(rivals) > 1 else ():
        with contextlib.suppress(InputError):
            scenes.append((sources.open_scene(location), location))
    kept: list[tuple[Scene, Location]] = []
    for scene, location in sorted(scenes, key=lambda each: _shortcomings(*each)):
        if original := next((at for better, at in kept if _repeats(scene, better)), None):
            yield location, original
        else:
            kept.append((scene, location))


def _shortcomings(scene: Scene, location: Location) -> tuple[bool, bool, bool, Location]:
    """Between equals, ENVI is the camera's own format, from which the others were converted."""
    converted = sources.format_by_name(location) != sources.ENVI
    return not scene.grid.georeferenced, scene.bands.wavelengths_nm is None, converted, location


def _repeats(scene: Scene, better: Scene) -> bool:
    days = {each.acquired[:10] for each in (scene, better) if each.acquired}
    alike = scene.bands.count == better.bands.count and scene.grid.same_pixels(better.grid)
    return alike and len(days) < 2


def _entries(folder: Location, visited: set[Location]) -> Iterator[_Entry]:
    with reading(folder, "readable"):
        children = folder.children()
    return _entries_of(children, visited)


def _entries_of(children: list[Location], visited: set[Location]) -> Iterator[_Entry]:
    files = []
    for child in children:
        if flight_names.is_hidden(child.name):
            yield child, "hidden, or the operating system's own"
        elif not child.is_folder():
            files.append(child)
        elif child.suffix == ".partial":
            yield child, "unfinished work of hsiscale"
        elif (kind := _store_kind(child)) not in (None, "cube"):
            yield child, f"an hsiscale {kind}"
        elif child.suffix == ".zarr" or sources.is_zarr(child):
            yield child, None if kind else _why_no_cube(child, sources.ZARR)
        elif (target := child.resolved()) in visited:
            yield child, "the same folder as another, through a link"
        else:
            visited.add(target)
            yield from _entries(child, visited)
    yield from _files(files)


def _store_kind(folder: Location) -> str | None:
    for root in (folder / "zarr.json", folder / "hsiscale.json"):
        try:
            fields = root.read_json()
            return str(fields.get("attributes", fields)["hsiscale_kind"])
        except (OSError, ValueError, KeyError, AttributeError, TypeError):
            continue
    return None


def _files(files: list[Location]) -> Iterator[_Entry]:
    namesakes = defaultdict(list)
    for file in files:
        for key in {folded(file.name), folded(file.stem)}:
            namesakes[key].append(file)
    paired = set()
    for header in (file for file in files if file.suffix == ".hdr"):
        near = namesakes[folded(header.stem)]
        rivals = [rival for file in near for rival in namesakes[folded(file.name)]]
        data = data_files_of(header, sorted({*near, *rivals}))
        location = data[0] if len(data) == 1 else header
        if location not in paired:
            yield location, _why_no_scene(header, location)
        paired |= {header, *data}
    for file in files:
        if file not in paired:
            yield file, _why_no_strip(file)


def _why_no_scene(header_file: Location, data: Location) -> str | None:
    for suffix in (data.suffix, Location(header_file.stem).suffix):
        if suffix in flight_names.OTHER_DATA:
            return flight_names.OTHER_DATA[suffix]
    try:
        header = Header.read(header_file)
        kind = header.remark("file type")
        header.whole("data type")  # the counts of a header that was cut short prove nothing
        if "classification" in kind:
            return "a label image"
        if "library" in kind or header.whole("samples") == header.whole("lines", 0) == 1:
            return "a single spectrum or a library of them"
        if header.whole("bands") in (1, 2, 3):
            return _NO_CUBE
        if header.whole("lines", 0) == 1:
            return "a single frame, as for calibration"
    except InputError:
        return None
    return None


def _why_no_strip(file: Location) -> str | None:
    """Judge a file that has no ENVI header."""
    if file.suffix in _PICTURES:
        return "a quicklook"
    if (kind := sources.format_by_name(file)) != sources.ENVI:
        return _why_no_cube(file, kind)
    if file.suffix in DATA_SUFFIXES and flight_names.is_cube_data(_bare_name(file), file.suffix):
        return None
    return flight_names.OTHER_DATA.get(file.suffix, "not a cube")


def _why_no_cube(location: Location, kind: sources.Format) -> str | None:
    try:
        with reading(location, "readable"):
            return None if kind.load().holds_cube(location) else _NO_CUBE
    except InputError:
        return None


def _bare_name(location: Location) -> str:
    """The name without the extensions of formats. Other dots belong to the name."""
    if location.suffix == ".hdr":
        location = Location(location.stem)
    known = location.suffix in DATA_SUFFIXES or sources.format_by_name(location) != sources.ENVI
    return location.stem if known else location.name


def _named(folder: Location, paths: dict[Location, tuple[str, ...]]) -> list[Strip]:
    names = {location: _safe("_".join(path)) for location, path in paths.items()}
    uses = Counter(map(folded, names.values()))
    strips = []
    for location, name in sorted(names.items()):
        if uses[folded(name)] > 1 or len(name.encode()) > _NAME_BYTES:
            mark = zlib.crc32(ascii(location.url[len(folder.url) :]).encode())
            name = f"{name.encode()[:_NAME_BYTES].decode(errors='ignore')}_{mark:08x}"
        strips.append(Strip(name, location))
    return strips


def _safe(name: str) -> str:
    name = re.sub(r'[<>:"/\\|?*#%\x00-\x1f\x7f\ud800-\udfff]|^[. -]|[. ]$', "_", name)
    reserved_on_windows = re.match(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", name, re.IGNORECASE)
    return f"_{name}" if reserved_on_windows else name
