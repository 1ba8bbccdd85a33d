"""Finds the strips of a flight in a folder, from names and headers alone.

A strip that is damaged or half copied is still a strip. It is refused when it is opened, where
skipping it would leave a hole in the map, and an earlier level would give a wrong one.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from hsiscale.errors import InputError
from hsiscale.formats import sources, vendors
from hsiscale.formats.envi_header import Header, data_files_of
from hsiscale.formats.raw import reading
from hsiscale.location import Location

_HIDDEN = re.compile(r"[.~$].*|__MACOSX|@eaDir|System Volume Information|lost\+found", re.DOTALL)
_NOT_SCENES = {
    r"(dark|white|gr[ae]y)[ _-]?(ref|frame|current|cube|cal)|^(dark|white)[ _-]?\d*$": (
        "a dark or white reference"
    ),
    r"downwelling|\.spec$": "a single spectrum",
    r"\.(cal|icp|dcp|scp)$|^radiometric_|^calibration[ _-]?\d*$": "a calibration file",
    r"[_-](igm|glt|obs|loc)(_ort)?$": "viewing geometry, not spectra",
}
_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif")
# Names that are surely a cube's data, even with no header beside them.
_ENVI_DATA = re.compile(
    r".*\.(bil|bip|bsq|hyspex)|raw_\d+(_rd|_rf|_or)*|reflectance_.*\.dat|.*\.raw", re.IGNORECASE
)
_NO_CUBE = "a quicklook, label image or other file with no cube in it"
_MAX_NAME_BYTES = 120


@dataclass(frozen=True)
class Strip:
    """`name` is unique in its flight, whatever the letter case, and is safe as a file name."""

    name: str
    location: Location


@dataclass(frozen=True)
class Flight:
    strips: list[Strip]
    skipped: list[tuple[Location, str]]


@dataclass(frozen=True)
class _Cube:
    """Cubes in one `place` with one `observation` are levels of one strip."""

    location: Location
    place: tuple[str, ...]
    observation: str
    level: vendors.Level


def find_strips(folder: Location) -> Flight:
    """Every file is a strip, part of one, or skipped with a reason. Nothing is written."""
    skipped: list[tuple[Location, str]] = []
    levels = defaultdict(list)
    for cube in _search(folder, (), skipped, {folder.resolved()}):
        levels[cube.place, cube.observation.casefold()].append(cube)
    kept = []
    for cubes in levels.values():
        best, ties = _most_processed(cubes)
        kept += ties
        reason = f"a less processed level of {best.location.name}"
        skipped += [(cube.location, reason) for cube in cubes if cube not in ties]
    strips = [Strip(name, cube.location) for name, cube in zip(_names(kept), kept, strict=True)]
    return Flight(sorted(strips, key=lambda strip: _natural(strip.name)), sorted(skipped))


def _most_processed(cubes: list[_Cube]) -> tuple[_Cube, list[_Cube]]:
    """Files of one name and level, such as a.bil and a.tif, cannot be told apart: keep them all."""
    best = max(cubes, key=lambda cube: cube.level)
    return best, [cube for cube in cubes if cube.level == best.level]


def _search(
    folder: Location,
    place: tuple[str, ...],
    skipped: list[tuple[Location, str]],
    seen: set[Location],
) -> Iterator[_Cube]:
    with reading(folder, "a folder"):
        children = folder.children()
    files = []
    for child in children:
        if _HIDDEN.fullmatch(child.name):
            skipped.append((child, "hidden"))
        elif child.suffix == ".partial":
            skipped.append((child, "unfinished work"))
        elif not child.is_folder():
            files.append(child)
        elif child.suffix in sources.ZARR.suffixes or sources.is_zarr(child):
            yield from _judge(child, place, sources.ZARR, skipped)
        elif child.resolved() in seen:
            skipped.append((child, "a link to a folder that was already searched"))
        else:
            seen.add(child.resolved())
            inner = place if vendors.is_level_folder(child.name) else (*place, child.name)
            yield from _search(child, inner, skipped, seen)
    yield from _among(files, place, skipped)


def _among(
    files: list[Location], place: tuple[str, ...], skipped: list[tuple[Location, str]]
) -> Iterator[_Cube]:
    # Pairing looks only at namesakes, which keeps a folder of thousands of files linear.
    namesakes = defaultdict(list)
    for file in files:
        namesakes[file.name.lower().partition(".")[0]].append(file)
    for group in namesakes.values():
        rest = [file for file in group if file.suffix != ".hdr"]
        for header in (file for file in group if file.suffix == ".hdr"):
            data = data_files_of(header, group)
            if data and sources.format_by_name(data[0]) is not sources.ENVI:
                skipped.append((header, f"a sidecar of {data[0].name}"))
                continue
            rest = [file for file in rest if file not in data]
            yield from _judge(header, place, sources.ENVI, skipped)
        for file in rest:
            kind = sources.format_by_name(file)
            if file.suffix in _PICTURES:
                skipped.append((file, "a quicklook"))
            elif kind is not sources.ENVI or _ENVI_DATA.fullmatch(file.name):
                yield from _judge(file, place, kind, skipped)
            else:
                skipped.append((file, "not a cube"))


def _judge(
    location: Location,
    place: tuple[str, ...],
    kind: sources.Format,
    skipped: list[tuple[Location, str]],
) -> Iterator[_Cube]:
    name = location.stem
    extension = name.rpartition(".")[2].lower()
    if location.suffix == ".hdr" and extension in ("bil", "bip", "bsq", "img", "dat", "raw"):
        name = name.rpartition(".")[0] or name
    reasons = (why for words, why in _NOT_SCENES.items() if re.search(words, name, re.IGNORECASE))
    reason = next(reasons, None)
    try:
        if reason is None and location.suffix == ".hdr":
            reason = _why_no_scene(Header.read(location))
        elif reason is None and kind is not sources.ENVI and not kind.load().holds_cube(location):
            reason = _NO_CUBE
    except InputError:
        pass  # damaged, and so a strip
    if reason:
        skipped.append((location, reason))
    else:
        yield _Cube(location, place, *vendors.observation(name, location.parent.name))


def _why_no_scene(header: Header) -> str | None:
    kind = header.remark("file type")
    if "classification" in kind:
        return "a label image"
    if "spectral library" in kind or header.whole("samples") == header.whole("lines", 0) == 1:
        return "a single spectrum or a library of them"
    if header.whole("bands") <= 3:
        return _NO_CUBE
    return "a single frame, as for calibration" if header.whole("lines", 0) == 1 else None


def _names(cubes: list[_Cube]) -> list[str]:
    """A strip's name comes from its own path, so it stays as other strips and levels arrive.

    Only paths that would share a name get a digest of the path added.
    """
    names = [_safe("_".join((*cube.place, cube.observation))) for cube in cubes]
    uses = Counter(name.casefold() for name in names)
    return [
        name if uses[name.casefold()] == 1 else f"{name}-{_digest(_tail(cube))}"
        for name, cube in zip(names, cubes, strict=True)
    ]


def _tail(cube: _Cube) -> str:
    """What tells a cube from all others of its flight, wherever the flight is moved."""
    holder = cube.location.parent.name
    level_folder = holder if vendors.is_level_folder(holder) else ""
    return "/".join((*cube.place, level_folder, cube.location.name))


def _safe(text: str) -> str:
    name = re.sub(r"[^\w-]+", "_", text).strip("_-") or "strip"
    if re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", name, re.IGNORECASE):  # devices on Windows
        return f"{name}_"
    if len(name.encode()) > _MAX_NAME_BYTES:
        return f"{name.encode()[:_MAX_NAME_BYTES].decode(errors='ignore')}-{_digest(text)}"
    return name


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def _natural(name: str) -> list[str | int]:
    """Sorts strip 2 before strip 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]
