"""The text of an ENVI header, and which data file goes with it."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from hsiscale.config import composed
from hsiscale.errors import InputError
from hsiscale.formats.limits import MAX_HEADER_BYTES
from hsiscale.formats.raw import reading
from hsiscale.location import Location

# Extensions of data files, which a header's name may leave out.
DATA_SUFFIXES = ("", ".bil", ".bip", ".bsq", ".img", ".dat", ".raw", ".bin", ".envi", ".hyspex")
# Files that share a cube's stem and are never its data.
SIDECAR_SUFFIXES = frozenset(
    ".hdr .png .jpg .jpeg .bmp .gif .pdf .txt .csv .xml .json .log .nav .lcf .times .kml .kmz "  # noqa: SIM905
    ".sta .enp .ovr .aux .msk .prj .tfw .wld .pgw .qml .roi .shp .shx .dbf .cpg .gpkg .geojson "
    ".bak .md .ini .yaml .zip .md5 .npy .mat .nc .h5 .zarr .tif .tiff .part .partial .tmp".split()
)


@dataclass(frozen=True)
class Header:
    """Keys are in lower case. Each has every value that was given for it, without braces."""

    location: Location
    fields: dict[str, list[str]]

    @classmethod
    def read(cls, location: Location) -> Self:
        with reading(location, "an ENVI header"), location.open() as file:
            content = file.read(MAX_HEADER_BYTES + 1)
        header = cls(location, {})
        if len(content) > MAX_HEADER_BYTES:
            raise header.error(f"it is larger than the limit of {MAX_HEADER_BYTES >> 20} MiB")
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:  # ENVI on Windows writes µ and class names in the code page
            text = content.decode("cp1252", errors="replace")
        if text.lstrip()[:4].upper() != "ENVI":
            raise header.error("it doesn't start with the word ENVI, as UTF-8 or ANSI text")
        header._parse(re.split(r"\r\n?|\n", text))
        return header

    def _parse(self, all_lines: list[str]) -> None:
        lines = (line for line in map(str.strip, all_lines) if not line.startswith(";"))
        waiting = None
        for line in lines:
            if waiting and line.startswith("{"):
                self.fields[waiting].pop()
                key, value = waiting, line
            elif "=" in line:
                key, _, value = line.partition("=")
                key, value = " ".join(key.lower().replace("_", " ").split()), value.strip()
            else:
                continue
            waiting = None if value else key
            if value.startswith("{"):
                value = self._braced(key, value, lines)
            else:
                value = value.partition(";")[0]
            self.fields.setdefault(key, []).append(value.strip())

    def _braced(self, key: str, first: str, rest: Iterable[str]) -> str:
        parts, depth, lines = [first], first.count("{") - first.count("}"), iter(rest)
        while depth > 0:
            if (line := next(lines, None)) is None:
                raise self.error(f"the brace after `{key[:40]}` is never closed")
            parts.append(line)
            depth += line.count("{") - line.count("}")
        return "\n".join(parts)[1:].rpartition("}")[0]

    def error(self, cause: str, cure: str = "Correct the header or export it again.") -> InputError:
        return InputError(f"Cannot use {self.location}: {cause}. {cure}")

    def __contains__(self, key: str) -> bool:
        return any(self.fields.get(key, ()))

    def remark(self, *keys: str) -> str:
        """Free text under any of these keys, in lower case. It may be repeated without harm."""
        return " ".join(value for key in keys for value in self.fields.get(key, ())).lower()

    def text(self, key: str) -> str | None:
        values = [value for value in self.fields.get(key, ()) if value]
        if len({"".join(value.lower().split()) for value in values}) > 1:
            raise self.error(f"`{key}` is given twice, with different values")
        return values[0] if values else None

    def items(self, key: str) -> list[str]:
        text = self.text(key)
        return [item.strip() for item in text.removesuffix(",").split(",")] if text else []

    def to_number(self, key: str, word: str, finite: bool = True) -> float:
        try:
            number = float(word)
        except ValueError:
            raise self.error(f"`{key}` holds {word[:40]!r}, which is not a number") from None
        if finite and not math.isfinite(number):
            raise self.error(f"`{key}` holds {word[:40]!r}, which is not a finite number")
        return number

    def numbers(self, key: str, count: int | None = None) -> tuple[float, ...]:
        """A list of finite numbers, which is empty if the key is absent."""
        words = (self.text(key) or "").replace(",", " ").split()
        if words and count is not None and len(words) != count:
            raise self.error(f"`{key}` lists {len(words)} values where {count} are needed")
        return tuple(self.to_number(key, word) for word in words)

    def number(self, key: str, finite: bool = True) -> float | None:
        text = self.text(key)
        return None if text is None else self.to_number(key, text, finite)

    def whole(self, key: str, default: int | None = None) -> int:
        """A count. Without a default, the key is required."""
        number = self.number(key)
        if number is None:
            if default is None:
                raise self.error(f"`{key}` is missing")
            return default
        if not (0 <= number < 2**53 and number.is_integer()):
            raise self.error(f"`{key}` is {number:g}, which is not a possible count")
        return int(number)


def folded(name: str) -> str:
    """A file name as macOS compares it."""
    return composed(name).casefold()


def namesakes(location: Location) -> list[Location]:
    """The files in the same folder whose names start alike, among which are a file's sidecars."""
    start = folded((location.parent / location.name.partition(".")[0]).url)
    return [file for file in location.parent.children() if folded(file.url).startswith(start)]


def headers_of(data: Location, siblings: Iterable[Location]) -> list[Location]:
    """The headers that may describe a data file. `cube.bil.hdr` rules out `cube.hdr`."""
    siblings = list(siblings)
    for stem in (data.name, data.stem):
        found = [file for file in siblings if folded(file.name) == folded(f"{stem}.hdr")]
        if found:
            return [file for file in found if file.stem == stem] or found
    return []


def data_files_of(header: Location, siblings: Iterable[Location]) -> list[Location]:
    """The files that a header is most likely to describe. More than one is an ambiguity."""
    stem, siblings = folded(header.stem), list(siblings)
    if header not in siblings:  # it was typed in another spelling than the folder lists
        header = next((file for file in siblings if folded(file.url) == folded(header.url)), header)
    named = [file for file in siblings if stem in (folded(file.name), folded(file.stem))]
    named = [file for file in named if header in headers_of(file, siblings) and file.is_file()]
    exact = [file for file in named if folded(file.name) == stem]
    others = [file for file in named if file.suffix not in SIDECAR_SUFFIXES]
    tiffs = [file for file in named if file.suffix in (".tif", ".tiff")]
    return exact or [file for file in others if file.suffix in DATA_SUFFIXES] or others or tiffs
