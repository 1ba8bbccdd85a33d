"""NumPy's .npy files, in C or Fortran order. Pickled objects are never loaded."""

import math
import tokenize
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from hsiscale.bands import Bands
from hsiscale.formats import limits
from hsiscale.formats.axes import Axes, may_be_cube, unnamed_axes
from hsiscale.formats.raw import ByteSource, FileBytes, RawReader, reading, truncated
from hsiscale.formats.scene import Request, Scene
from hsiscale.grid import Grid
from hsiscale.location import Location


def _read_header(location: Location) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    """The shape, whether it is in Fortran order, the type, and where the values start."""
    failures = (ValueError, TypeError, SyntaxError, tokenize.TokenError)
    with (
        reading(location, "a .npy file", *failures),
        location.open() as file,
        warnings.catch_warnings(action="ignore"),
    ):
        first = npy_format.read_magic(file) == (1, 0)
        read = npy_format.read_array_header_1_0 if first else npy_format.read_array_header_2_0
        return *read(file), file.tell()


def holds_cube(location: Location) -> bool:
    return may_be_cube(_read_header(location)[0])


def open_file(location: Location, request: Request) -> Scene:
    shape, fortran, dtype, offset = _read_header(location)
    limits.pixel_type(location, dtype)
    expected = offset + math.prod(shape) * dtype.itemsize
    if (size := location.stat().size) < expected:
        raise truncated(location, expected, size)

    def reader(axes: Axes) -> RawReader:
        return array_reader(location, FileBytes(location), dtype, shape, axes, fortran, offset)

    return bare_scene(location, "NumPy", reader(unnamed_axes(location, shape, request, reader)))


def array_reader(
    location: Location,
    source: ByteSource,
    dtype: np.dtype[Any],
    shape: Sequence[int],
    axes: Axes,
    fortran: bool,
    offset: int,
) -> RawReader:
    """Read a packed array by its `axes`. Any other axis has the length 1."""
    sizes = [1 if axis is None else shape[axis] for axis in axes]
    limits.check_size(location, *sizes)
    speeds = [-math.inf if axis is None else -axis if fortran else axis for axis in axes]
    return RawReader.packed(source, dtype, sizes, np.argsort(speeds).tolist(), offset)


def bare_scene(location: Location, kind: str, reader: RawReader) -> Scene:
    height, width, count = reader.shape
    bands = Bands(count, limits.pixel_type(location, reader.dtype))
    grid = Grid(height, width)
    return Scene(location, (location,), kind, grid, bands, reader, read_shape=reader.read_shape)
