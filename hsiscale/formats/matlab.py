"""MATLAB files: v5 to v7, read directly and one variable at a time, and v7.3, which is HDF5."""

import math
import re
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.bands import Bands
from hsiscale.formats import chunked, limits, wavelengths
from hsiscale.formats.axes import Axes, choose_variable, may_be_cube, unnamed_axes
from hsiscale.formats.cf import WAVELENGTH_NAMES
from hsiscale.formats.npy import array_reader
from hsiscale.formats.raw import ByteSource, FileBytes, reading, truncated
from hsiscale.formats.scene import PixelReader, Request, Scene
from hsiscale.formats.scratch import InflatedBytes, inflate
from hsiscale.formats.variables import Key, Variable
from hsiscale.grid import Grid, Window
from hsiscale.location import Location

_HEADER_BYTES, _HEAD_BYTES = 128, 512
_MATRIX, _COMPRESSED, _COMPLEX_FLAG = 14, 15, 0x800
_NUMERIC_CLASSES = range(6, 16)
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

_Shape = tuple[int, ...]
_Reader = tuple[PixelReader, tuple[int, int]]


@dataclass(frozen=True)
class _Packed:
    """A v5 matrix: values in Fortran order, in the file or in one compressed stream of it."""

    location: Location
    shape: _Shape
    dtype: np.dtype[Any]
    source: ByteSource
    offset: int

    def reader(self, shape: _Shape, axes: Axes) -> _Reader:
        limits.pixel_type(self.location, self.dtype)
        raw = array_reader(self.location, self.source, self.dtype, shape, axes, True, self.offset)
        if isinstance(self.source, InflatedBytes):
            self.source.surplus()
        return raw, raw.read_shape

    def values(self) -> NDArray[Any]:
        count = math.prod(self.shape)
        return self.reader((count, 1), (0, 1, None))[0](Window(0, 0, count, 1)).ravel()


@dataclass(frozen=True)
class _InHdf5:
    """A v7.3 matrix, whose axes HDF5 lists in reverse."""

    location: Location
    shape: _Shape
    dtype: np.dtype[Any]
    variable: Variable

    def reader(self, shape: _Shape, axes: Axes) -> _Reader:
        y, x, band = axes
        if shape == self.shape or band is None:
            last = len(shape) - 1
            flipped = (last - y, last - x, None if band is None else last - band)
            return self.variable.reader(self.location, flipped)
        dtype = np.dtype(limits.pixel_type(self.location, self.dtype))
        read = _PixelList(self.variable.read, shape[y], band == 0, dtype)
        pixels, depth = self.variable.chunks[:: 1 if band == 0 else -1]
        chunks = (shape[y], -(-pixels // shape[y]), depth)
        return chunked.windowed(
            self.location, read, (shape[y], shape[x], shape[band]), chunks, dtype
        )

    def values(self) -> NDArray[Any]:
        return self.variable.values()


@dataclass(frozen=True)
class _PixelList:
    """Reads windows of a matrix that lists pixels column by column."""

    read: Callable[[Key], NDArray[Any]]
    height: int
    pixels_first: bool
    dtype: np.dtype[Any]

    def __call__(self, window: Window, bands: slice = slice(None)) -> NDArray[Any]:
        pixels = slice(window.col * self.height, window.right * self.height)
        table = self.read((pixels, bands)) if self.pixels_first else self.read((bands, pixels)).T
        columns = table.reshape(window.width, self.height, table.shape[1])
        return columns[:, window.slices[0]].swapaxes(0, 1).astype(self.dtype)


_Matrices = Mapping[str, _Packed | _InHdf5]


def holds_cube(location: Location) -> bool:
    matrices = _matrices(location)
    shapes = [each.shape for each in matrices.values()]
    return any(map(may_be_cube, shapes)) or bool(_pixel_lists(matrices))


def open_file(location: Location, request: Request) -> Scene:
    matrices = _matrices(location)
    folded = {} if request.single_band else _pixel_lists(matrices)
    shapes = {name: each.shape for name, each in matrices.items()}
    shapes |= {name: shape for name, (shape, _) in folded.items()}
    name = choose_variable(location, shapes, request)
    matrix, shape = matrices[name], shapes[name]
    if name in folded:
        axes = folded[name][1]
    else:
        axes = unnamed_axes(location, shape, request, lambda axes: matrix.reader(shape, axes)[0])
    read, read_shape = matrix.reader(shape, axes)
    bands = Bands(
        1 if axes[2] is None else shape[axes[2]], limits.pixel_type(location, matrix.dtype)
    )
    if (centres := _small(matrices, WAVELENGTH_NAMES, bands.count)) is not None:
        bands = replace(bands, wavelengths_nm=wavelengths.to_nanometres(centres, None))
    grid = Grid(shape[axes[0]], shape[axes[1]])
    return Scene(location, (location,), "MATLAB", grid, bands, read, read_shape=read_shape)


def _small(matrices: _Matrices, names: str, size: int) -> list[float] | None:
    for name, matrix in matrices.items():
        if re.fullmatch(names, name.lower()) and math.prod(matrix.shape) == size:
            return matrix.values().astype(float).tolist()
    return None


def _pixel_lists(matrices: _Matrices) -> dict[str, tuple[_Shape, Axes]]:
    """Unmixing data sets store (band, pixel) or (pixel, band), with `nRow` and `nCol` beside it."""
    sides = [*(_small(matrices, "nrows?", 1) or ()), *(_small(matrices, "ncols?", 1) or ())]
    if len(sides) != 2 or not all(side >= 1 and side.is_integer() for side in sides):
        return {}
    height, width = map(int, sides)
    folded: dict[str, tuple[_Shape, Axes]] = {}
    for name, matrix in matrices.items():
        if len(matrix.shape) == 2 and matrix.shape[1] == height * width:
            folded[name] = (matrix.shape[0], height, width), (1, 2, 0)
        elif len(matrix.shape) == 2 and matrix.shape[0] == height * width:
            folded[name] = (height, width, matrix.shape[1]), (0, 1, 2)
    return folded


def _matrices(location: Location) -> _Matrices:
    failures = (ValueError, KeyError, struct.error, zlib.error)
    with reading(location, "a MATLAB file of v5 or later", *failures):
        with location.open() as file:
            version = file.read(_HEADER_BYTES)[-4:]
        if version in (b"\x00\x01IM", b"\x01\x00MI"):
            return dict(_packed_matrices(location, "<" if version.endswith(b"IM") else ">"))
    from hsiscale.formats import hdf5

    return {
        name: _InHdf5(location, each.shape[::-1], each.dtype, each)
        for name, each in hdf5.read_variables(location)[0].items()
        if each.dtype.kind in "iufcV" and each.text("MATLAB_class") != "char" and name[0] != "#"
    }


def _packed_matrices(location: Location, endian: str) -> Iterator[tuple[str, _Packed]]:
    at, size = _HEADER_BYTES, location.stat().size
    with location.open() as file:
        while at + 8 <= size:
            file.seek(at)
            head = file.read(_HEAD_BYTES)
            kind, length = struct.unpack_from(f"{endian}II", head)
            if (end := at + 8 + length) > size:
                raise truncated(location, end, size)
            if kind == _COMPRESSED:
                file.seek(at + 8)
                head = next(inflate(file))[:_HEAD_BYTES]
            if kind in (_MATRIX, _COMPRESSED) and (found := _matrix_head(head, endian)):
                name, shape, dtype, offset, stop = found
                if kind == _COMPRESSED:
                    source = InflatedBytes(location, at + 8, stop)
                    yield name, _Packed(location, shape, dtype, source, offset)
                elif at + stop > end:
                    raise ValueError(f"{name} is longer than its place in the file")
                else:
                    yield name, _Packed(location, shape, dtype, FileBytes(location), at + offset)
            at = end


def _matrix_head(head: bytes, endian: str) -> tuple[str, _Shape, np.dtype[Any], int, int] | None:
    """A numeric matrix's name, shape, stored type, and where its values start and stop."""
    parts = _elements(head, endian)
    flags = struct.unpack_from(f"{endian}I", head, next(parts)[1])[0]
    if flags & 0xFF not in _NUMERIC_CLASSES:
        return None
    sizes, name = (head[start:stop] for _, start, stop in (next(parts), next(parts)))
    shape = tuple(np.frombuffer(sizes, f"{endian}i4").tolist())
    code, start, stop = next(parts)
    dtype = np.dtype(endian + _TYPES[code])
    if stop - start != math.prod(shape) * dtype.itemsize:
        raise ValueError("a matrix has another size than its shape needs")
    dtype = np.dtype(complex) if flags & _COMPLEX_FLAG else dtype
    return (name.decode(errors="replace"), shape, dtype, start, stop) if name else None


def _elements(head: bytes, endian: str) -> Iterator[tuple[int, int, int]]:
    """The type, start and stop of each part of a matrix. Up to 4 bytes fit inside a part's tag."""
    at = 8
    while True:
        code, length = struct.unpack_from(f"{endian}II", head, at)
        if code >> 16:
            yield code & 0xFFFF, at + 4, at + 4 + (code >> 16)
            at += 8
        else:
            yield code, at + 8, at + 8 + length
            at += 8 + -(-length // 8) * 8
