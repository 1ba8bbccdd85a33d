"""Where a TIFF's bytes lie, from its directories of tags.

GDAL only notices that a file was cut short on reaching the missing block, and passes over missing
tags and further pages in silence.
"""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from hsiscale.errors import InputError
from hsiscale.formats.raw import FileBytes, RawReader, reading, truncated
from hsiscale.location import Location

_SUBFILE_TYPE, _BITS, _COMPRESSION, _PHOTOMETRIC, _FILL_ORDER = 254, 258, 259, 262, 266
_STRIP_STARTS, _ORIENTATION, _STRIP_SIZES, _PLANAR = 273, 274, 279, 284
_TILE_STARTS, _TILE_SIZES = 324, 325
_OVERVIEW_OR_MASK = 0b101
# Bytes per value for each of TIFF's field types, and which of those are unsigned integers.
_TYPE_BYTES = (0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8)
_UNSIGNED = (3, 4, 16)
_MAX_DIRECTORIES, _MAX_TAGS = 100, 4096

Tags = dict[int, NDArray[Any]]


class TiffLayout:
    """Making one checks that the file is whole and holds a single image."""

    def __init__(self, location: Location) -> None:
        self._location, self._size = location, location.stat().size
        with reading(location, "a GeoTIFF", ValueError), location.open() as file:
            self._tags, *others = self._directories(file)
            for tags in (self._tags, *others):
                starts = tags.get(_STRIP_STARTS, tags.get(_TILE_STARTS, 0))
                sizes = tags.get(_STRIP_SIZES, tags.get(_TILE_SIZES, 0))
                self._require(int(np.add(starts, sizes, dtype=np.uint64).max(initial=0)))
        sizes = self._tags.get(_STRIP_SIZES, self._tags.get(_TILE_SIZES, 1))
        if not np.any(sizes):
            raise InputError(f"{location} is incomplete: it has no pixels. Export it again.")
        if any(not _first(tags, _SUBFILE_TYPE, 0) & _OVERVIEW_OR_MASK for tags in others):
            raise InputError(
                f"{location} is a multi-page TIFF. Save it as one image with several bands."
            )
        if _first(self._tags, _ORIENTATION, 1) != 1:
            raise InputError(
                f"{location} has an Orientation tag that flips or turns it. Save it upright."
            )

    def _require(self, end: int) -> None:
        if end > self._size:
            raise truncated(self._location, end, self._size)

    def _directories(self, file: BinaryIO) -> Iterator[Tags]:
        def read(start: int, length: int) -> bytes:
            self._require(start + length)
            file.seek(start)
            return file.read(length)

        magic = file.read(4)
        if magic not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
            raise ValueError("it doesn't start as a TIFF does")
        self._endian = endian = "<" if magic.startswith(b"II") else ">"
        word, counter = (8, 8) if b"+" in magic else (4, 2)
        entry = struct.Struct(endian + ("HHQ8s" if word == 8 else "HHI4s"))

        def number(data: bytes) -> int:
            return int.from_bytes(data, "little" if endian == "<" else "big")

        at = number(read(word, word))
        for _ in range(_MAX_DIRECTORIES):
            if not (at and 0 < (count := number(read(at, counter))) <= _MAX_TAGS):
                raise ValueError("a directory of tags is unreadable")
            table, tags = read(at + counter, count * entry.size + word), {}
            for tag, kind, values, inline in entry.iter_unpack(table[:-word]):
                length = values * (_TYPE_BYTES[kind] if kind < len(_TYPE_BYTES) else 0)
                if length > word:
                    self._require(number(inline) + length)
                if kind in _UNSIGNED and length and tag <= _TILE_SIZES:
                    data = read(number(inline), length) if length > word else inline[:length]
                    tags[tag] = np.frombuffer(data, f"{endian}u{_TYPE_BYTES[kind]}")
            yield tags
            if not (at := number(table[-word:])):
                return

    def raw_reader(self, shape: tuple[int, int, int], dtype: np.dtype[Any]) -> RawReader | None:
        """A direct reader, if the image is one run of plain values, as GDAL writes by default."""
        tags = self._tags
        plain = (
            _STRIP_STARTS in tags
            and _STRIP_SIZES in tags
            and _first(tags, _COMPRESSION, 1) == _first(tags, _FILL_ORDER, 1) == 1
            and _first(tags, _PHOTOMETRIC, 1) <= 3
            and _first(tags, _BITS, 1) == 8 * dtype.itemsize
        )
        if not plain:
            return None
        starts, sizes = tags[_STRIP_STARTS].astype(np.int64), tags[_STRIP_SIZES].astype(np.int64)
        whole = sizes.sum() == np.prod(shape) * dtype.itemsize
        if not (whole and np.array_equal(np.diff(starts), sizes[:-1])):
            return None
        order = (0, 1, 2) if _first(tags, _PLANAR, 1) == 1 else (2, 0, 1)
        stored = dtype.newbyteorder("<" if self._endian == "<" else ">")
        return RawReader.packed(FileBytes(self._location), stored, shape, order, int(starts[0]))


def _first(tags: Tags, tag: int, default: int) -> int:
    return int(tags[tag][0]) if tag in tags else default
