"""One array of a Zarr store or an HDF5, NetCDF or MATLAB file, and windows of it."""

import math
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.formats import chunked, limits
from hsiscale.formats.axes import Axes
from hsiscale.formats.scene import PixelReader
from hsiscale.grid import Window
from hsiscale.location import Location

Index = tuple[slice, ...]
WAVELENGTH_NAMES = (
    "wavelength", "wavelengths", "wavelength_nm", "wavelengths_nm", "wl", "wvl", "lambda",
    "central_wavelength", "center_wavelength",
)  # fmt: skip


@dataclass(frozen=True)
class Variable:
    """`read` pickles. An unnamed dimension is "". `unwritten` is what absent chunks read as."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Index], NDArray[Any]]
    chunks: tuple[int, ...]
    dimensions: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    unwritten: Any = None
    count_absent_chunks: Callable[[], int] = int

    def values(self) -> NDArray[Any]:
        """All of a coordinate or other small array, flat and unpacked."""
        if math.prod(self.shape) > limits.MAX_SIDE:
            raise ValueError(f"a coordinate has more than {limits.MAX_SIDE:,} values")
        stored = np.ravel(self.read((slice(None),) * len(self.shape)))
        if self.attributes.keys() & {"scale_factor", "add_offset"}:
            gain = np.float64(self.attributes.get("scale_factor", 1))
            return stored * gain + self.attributes.get("add_offset", 0)
        return stored

    def text(self, key: str) -> str:
        return str(self.attributes.get(key, "")).strip()

    def sizes(self, axes: Axes) -> tuple[int, int, int]:
        return _picked(self.shape, axes)


def _picked(lengths: tuple[int, ...], axes: Axes) -> tuple[int, int, int]:
    y, x, band = axes
    return lengths[y], lengths[x], 1 if band is None else lengths[band]


@dataclass(frozen=True)
class Described:
    """The chosen array `name`, among the variables and file `attributes` that describe it."""

    location: Location
    variables: Mapping[str, Variable]
    name: str
    attributes: Mapping[str, Any]

    @property
    def array(self) -> Variable:
        return self.variables[self.name]

    def find(self, *names: str) -> list[Variable]:
        """The variables with any of these names, each from the group nearest to the array."""

        def distance(path: str) -> tuple[int, int]:
            return -len(posixpath.commonpath([path, self.name])), path.count("/")

        found = []
        for name in names:
            paths = [at for at in self.variables if posixpath.basename(at).lower() == name.lower()]
            found += [self.variables[min(paths, key=distance)]] if paths else []
        return found

    def coordinate(self, dimension: str) -> Variable | None:
        fitting = (each for each in self.find(dimension) if each.dimensions == (dimension,))
        return next((each for each in fitting if each.dtype.kind in "iuf"), None)

    def attribute(self, *keys: str) -> Any:
        """The first of these that the array has, or else the file."""
        owners = (self.array.attributes, self.attributes)
        return next((owner[key] for owner in owners for key in keys if key in owner), None)


@dataclass(frozen=True)
class VariableReader:
    """Any axis that is not among `axes` has the length 1."""

    variable: Variable
    axes: Axes

    def __call__(self, window: Window, bands: slice = slice(None)) -> NDArray[Any]:
        parts = dict(zip(self.axes, (*window.slices, bands), strict=True))
        rank = len(self.variable.shape)
        block = self.variable.read(tuple(parts.get(axis, slice(None)) for axis in range(rank)))
        used = [axis for axis in self.axes if axis is not None]
        block = np.moveaxis(block, used, range(len(used)))
        block = block.reshape(*window.shape, 1 if self.axes[2] is None else block.shape[2])
        return block.astype(np.uint8 if block.dtype == bool else block.dtype.name, copy=False)


def windowed(
    location: Location, variable: Variable, axes: Axes
) -> tuple[PixelReader, tuple[int, int]]:
    dtype = np.dtype(limits.pixel_type(location, variable.dtype))
    shape, chunks = variable.sizes(axes), _picked(variable.chunks, axes)
    return chunked.windowed(location, VariableReader(variable, axes), shape, chunks, dtype)
