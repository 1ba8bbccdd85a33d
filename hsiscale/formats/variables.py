"""Named arrays with attributes, as Zarr, NetCDF and HDF5 hold them, before any meaning is read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.formats import chunked, limits
from hsiscale.formats.axes import Axes
from hsiscale.formats.scene import PixelReader
from hsiscale.grid import Window
from hsiscale.location import Location

Key = tuple[slice, ...]


@dataclass(frozen=True)
class Variable:
    """`dimensions` is empty if they have no names. `read` pickles small and threads may share it.

    `fill` is what unwritten chunks read as.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    read: Callable[[Key], NDArray[Any]]
    dimensions: tuple[str, ...]
    attributes: Mapping[str, Any]
    fill: Any = None

    def values(self) -> NDArray[np.float64]:
        """All of a small variable, such as a coordinate, flattened and scaled."""
        stored = np.ravel(self.read((slice(None),) * len(self.shape))).astype(float)
        return stored * self.number("scale_factor", 1.0) + self.number("add_offset", 0.0)

    def number(self, name: str, default: float) -> float:
        return float(np.ravel(self.attributes.get(name, default))[0])

    def text(self, name: str) -> str:
        return as_text(self.attributes.get(name, ""))

    def reader(self, location: Location, axes: Axes) -> tuple[PixelReader, tuple[int, int]]:
        def along(sizes: tuple[int, ...]) -> tuple[int, int, int]:
            return sizes[axes[0]], sizes[axes[1]], 1 if axes[2] is None else sizes[axes[2]]

        dtype = np.dtype(limits.pixel_type(location, self.dtype))
        read = AxesReader(self.read, len(self.shape), axes, dtype)
        return chunked.windowed(location, read, along(self.shape), along(self.chunks), dtype)


def as_text(value: Any) -> str:
    if isinstance(value, np.ndarray | list):
        return " ".join(map(as_text, np.ravel(value)))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@dataclass(frozen=True)
class AxesReader:
    """Reads (y, x, band) blocks of an array whose other axes all have the length 1."""

    read: Callable[[Key], NDArray[Any]]
    rank: int
    axes: Axes
    dtype: np.dtype[Any]

    def __call__(self, window: Window, bands: slice = slice(None)) -> NDArray[Any]:
        wanted = dict(zip(self.axes, (*window.slices, bands), strict=True))
        block = self.read(tuple(wanted.get(axis, slice(None)) for axis in range(self.rank)))
        used = [axis for axis in self.axes if axis is not None]
        block = np.moveaxis(block, used, range(len(used)))
        depth = 1 if self.axes[2] is None else block.shape[2]
        return block.reshape(*window.shape, depth).astype(self.dtype, copy=False)
