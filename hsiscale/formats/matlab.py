"""MATLAB's .mat files, v5 to v7.3. Shapes and axes are counted as MATLAB shows them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.bands import Bands
from hsiscale.errors import InputError
from hsiscale.formats import chunked, limits, wavelengths
from hsiscale.formats.axes import Axes, choose_variable, may_be_cube, unnamed_axes
from hsiscale.formats.matlab_v5 import HEADER_BYTES, Matrix, read_matrices
from hsiscale.formats.npy import array_reader
from hsiscale.formats.scene import PixelReader, Request, Scene
from hsiscale.formats.variables import WAVELENGTH_NAMES, Index, Variable, windowed
from hsiscale.grid import Grid, Window
from hsiscale.location import Location

Arrays = Mapping[str, Matrix | Variable]

_V5_BYTE_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}
# Unmixing data sets store a table of spectra, and the scene's height and width under these names.
_SIDE_NAMES = (("nRow", "nCol"), ("H", "W"))


def holds_cube(location: Location) -> bool:
    arrays = _read_arrays(location)
    return any(may_be_cube(shape) for shape in _shapes(arrays).values())


def open_file(location: Location, request: Request) -> Scene:
    arrays = _read_arrays(location)
    shapes = {name: each.shape for name, each in arrays.items()}
    shapes = shapes if request.single_band else _shapes(arrays)
    name = choose_variable(location, shapes, request)
    array, shape = arrays[name], shapes[name]
    dtype = limits.pixel_type(location, array.dtype)
    centres = [] if request.single_band or request.band_count else _centres(arrays)
    axes: Axes
    if shape != array.shape:
        axes = (1, 2, 0) if array.shape[1] == shape[1] * shape[2] else (0, 1, 2)
    else:
        hinted = replace(request, band_count=request.band_count or len(centres) or None)
        axes = unnamed_axes(
            location, shape, hinted, lambda axes: _reader(location, array, shape, axes)[0]
        )
    read, read_shape = _reader(location, array, shape, axes)
    count = 1 if axes[2] is None else shape[axes[2]]
    if centres and len(centres) != count:
        raise InputError(
            f"{location} lists {len(centres)} wavelengths, but {name} has {count} bands. "
            "Give the right ones with --wavelengths."
        )
    bands = Bands(count, dtype, wavelengths.to_nanometres(centres, None))
    grid = Grid(shape[axes[0]], shape[axes[1]])
    return Scene(location, (location,), "MATLAB", grid, bands, read, read_shape=read_shape)


def _read_arrays(location: Location) -> Arrays:
    with location.open() as file:
        header = file.read(HEADER_BYTES)
    if order := _V5_BYTE_ORDERS.get(header[HEADER_BYTES - 4 :]):
        return read_matrices(location, order)
    if any(header[:4]) and not header.startswith((b"MATLAB 7.3", b"\x89HDF")):
        raise InputError(
            f"{location} is damaged, or not a MATLAB file of v5 or later. Save it again with -v7.3."
        )
    from hsiscale.formats import hdf5

    return {
        name.replace("/", "."): replace(
            each, shape=each.shape[::-1], chunks=each.chunks[::-1], read=_Reversed(each.read)
        )
        for name, each in hdf5.read_variables(location)[0].items()
        if each.text("MATLAB_class") not in ("char", "cell") and not each.text("MATLAB_empty")
    }


@dataclass(frozen=True)
class _Reversed:
    """HDF5 lists MATLAB's axes backwards."""

    read: Callable[[Index], NDArray[Any]]

    def __call__(self, index: Index) -> NDArray[Any]:
        return self.read(index[::-1]).T


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    """Each array's shape, with a table's axis of pixels folded into rows and columns."""
    shapes = {name: each.shape for name, each in arrays.items()}
    for names in _SIDE_NAMES:
        if not all(
            shapes.get(name) == (1, 1) and arrays[name].dtype.kind in "iuf" for name in names
        ):
            continue
        height, width = (int(np.nan_to_num(arrays[name].values()[0])) for name in names)
        for name, shape in shapes.items():
            if len(shape) == 2 and min(height, width) > 1 and height * width in shape:
                bands_first = shape[1] == height * width
                shapes[name] = (
                    (shape[0], height, width) if bands_first else (height, width, shape[1])
                )
    return shapes


def _centres(arrays: Arrays) -> list[float]:
    for name, each in arrays.items():
        is_list = math.prod(each.shape) == max(each.shape, default=0) <= limits.MAX_BANDS
        if name.rpartition(".")[2].lower() in WAVELENGTH_NAMES and is_list and all(each.shape):
            return each.values().astype(float).tolist() if each.dtype.kind in "iuf" else []
    return []


def _reader(
    location: Location, array: Matrix | Variable, shape: tuple[int, ...], axes: Axes
) -> tuple[PixelReader, tuple[int, int]]:
    if isinstance(array, Matrix):
        raw = array_reader(location, array.source, array.dtype, shape, axes, True, array.offset)
        return raw, raw.read_shape
    if shape == array.shape:
        return windowed(location, array, axes)
    height, width = shape[axes[0]], shape[axes[1]]
    bands_first, dtype = axes[2] == 0, np.dtype(array.dtype.name)
    depth, pixels = array.chunks[:: 1 if bands_first else -1]
    read = _Folded(array, height, bands_first)
    sizes = height, width, shape[0 if bands_first else 2]
    return chunked.windowed(location, read, sizes, (height, -(-pixels // height), depth), dtype)


@dataclass(frozen=True)
class _Folded:
    """A table of spectra whose pixels run down each column in turn."""

    table: Variable
    height: int
    bands_first: bool

    def __call__(self, window: Window, bands: slice = slice(None)) -> NDArray[Any]:
        run = slice(window.col * self.height, window.right * self.height)
        block = (
            self.table.read((bands, run)).T if self.bands_first else self.table.read((run, bands))
        )
        columns = block.reshape(window.width, self.height, block.shape[1])[:, window.slices[0]]
        return columns.transpose(1, 0, 2).astype(block.dtype.name)
