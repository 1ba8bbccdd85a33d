"""Where the numeric arrays of a MATLAB v5 to v7 file lie. SciPy would load each one whole."""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.formats.raw import ByteSource, FileBytes, reading, truncated
from hsiscale.formats.scratch import InflatedBytes
from hsiscale.location import Location

HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_NUMERIC_CLASSES, _COMPLEX_FLAG = range(6, 16), 0x800
_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
# Enough for an array's flags, shape and name, even behind a table of Huffman codes.
_PEEK_BYTES = 4096


@dataclass(frozen=True)
class Matrix:
    """Values in Fortran order from `offset`, as stored: MATLAB narrows whole numbers."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    source: ByteSource
    offset: int

    def values(self) -> NDArray[Any]:
        flat = np.empty((1, math.prod(self.shape)), self.dtype)
        self.source.fill([self.offset], flat.view(np.uint8))
        return flat[0]


def read_matrices(location: Location, order: str) -> dict[str, Matrix]:
    """`order` is the file's byte order, < or >."""
    size, start, found = location.stat().size, HEADER_BYTES, {}
    failures = (struct.error, zlib.error, ValueError, KeyError, StopIteration)
    with reading(location, "a MATLAB file", *failures), location.open() as file:
        while start < size:
            file.seek(start)
            head = file.read(_PEEK_BYTES)
            kind, length = struct.unpack_from(f"{order}II", head.ljust(8, b"\0"))
            if (end := start + 8 + length) > size:
                raise truncated(location, end, size)
            source: ByteSource = FileBytes(location)
            base = start
            if kind == _COMPRESSED:
                head = zlib.decompressobj().decompress(head[8:], _PEEK_BYTES)
                kind, length = struct.unpack_from(f"{order}II", head)
                source, base = InflatedBytes(location, start + 8, 8 + length), 0
            if kind != _MATRIX:
                raise ValueError(f"no variable starts at byte {start}")
            if length and (described := _describe(head, order, 8 + length)):
                name, shape, dtype, offset = described
                found[name] = Matrix(shape, dtype, source, base + offset)
            start = end
    found.pop("", None)  # MATLAB's own store of objects
    return found


def _describe(
    head: bytes, order: str, size: int
) -> tuple[str, tuple[int, ...], np.dtype[Any], int] | None:
    """The name, shape, type and offset of the values, if they are numbers."""
    elements = _elements(head, order)
    flags = struct.unpack_from(f"{order}I", head, next(elements)[1])[0]
    if flags & 0xFF not in _NUMERIC_CLASSES:
        return None
    sides, name = (head[at : at + length] for _, at, length in (next(elements), next(elements)))
    kind, offset, length = next(elements)
    shape, dtype = (
        tuple(np.frombuffer(sides, f"{order}u4").tolist()),
        np.dtype(order + _TYPES[kind]),
    )
    if length != math.prod(shape) * dtype.itemsize or offset + length > size:
        raise ValueError("an array's size disagrees with its shape")
    return (
        name.decode("latin-1"),
        shape,
        np.dtype(complex) if flags & _COMPLEX_FLAG else dtype,
        offset,
    )


def _elements(head: bytes, order: str) -> Iterator[tuple[int, int, int]]:
    """The type, offset and length of each part of an array."""
    at = 8
    while True:
        kind, length = struct.unpack_from(f"{order}II", head, at)
        if kind >> 16:  # up to four bytes lie within the tag
            yield kind & 0xFFFF, at + 4, kind >> 16
            at += 8
        else:
            yield kind, at + 8, length
            at += 8 + length + -length % 8
