"""Windows of an array that is stored in compressed chunks, in time linear in its size.

Chunks that are small on the ground are read straight into each window. Chunks that span far more
ground than a window may hold, such as whole bands or very wide strips, would be decoded again for
every window. Those are decoded once into a temporary file, when first needed.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hsiscale.errors import InputError
from hsiscale.formats import limits
from hsiscale.formats.raw import RawReader
from hsiscale.formats.scene import PixelReader
from hsiscale.formats.scratch import PerProcess, Scratch
from hsiscale.grid import Tiling, Window
from hsiscale.location import Location


class BlockReader(Protocol):
    def __call__(self, window: Window, bands: slice = ...) -> NDArray[Any]:
        """Some or all bands of a window, as (y, x, band)."""


def windowed(
    location: Location,
    read: BlockReader,
    shape: tuple[int, int, int],
    chunks: tuple[int, int, int],
    dtype: np.dtype[Any],
) -> tuple[PixelReader, tuple[int, int]]:
    """A reader and its `read_shape`, for an array whose `shape` and `chunks` are (y, x, band)."""
    limits.check_size(location, *shape)
    if (size := math.prod(chunks) * dtype.itemsize) > limits.MAX_CHUNK_BYTES:
        raise InputError(
            f"{location} is stored in chunks of {size / 2**30:.1f} GiB, and the limit is "
            f"{limits.MAX_CHUNK_BYTES >> 30} GiB. Save it with smaller chunks or tiles."
        )
    pixel_bytes = shape[2] * dtype.itemsize
    direct = limits.read_shape(shape[:2], pixel_bytes, chunks[:2])
    bounded = limits.read_shape(shape[:2], pixel_bytes)
    if math.prod(direct) * pixel_bytes <= max(
        limits.WINDOW_BYTES, math.prod(bounded) * pixel_bytes
    ):
        return read, direct
    return StagedReader(read, shape, _cell(shape, chunks, dtype.itemsize), dtype), bounded


def _cell(
    shape: tuple[int, int, int], chunks: tuple[int, int, int], itemsize: int
) -> tuple[int, int, int]:
    """Whole chunks, as many as are comfortably decoded at once."""
    cell = [min(chunk, size) for chunk, size in zip(chunks, shape, strict=True)]
    for axis in (2, 1, 0):
        fit = max(limits.WINDOW_BYTES // 2 // (math.prod(cell) * itemsize), 1)
        cell[axis] = min(cell[axis] * fit, shape[axis])
    return cell[0], cell[1], cell[2]


@dataclass(frozen=True)
class StagedReader(PerProcess):
    read: BlockReader
    shape: tuple[int, int, int]
    cell: tuple[int, int, int]
    dtype: np.dtype[Any]

    def __call__(self, window: Window) -> NDArray[Any]:
        height, width, depth = self.cell
        values = np.empty((*window.shape, self.shape[2]), self.dtype)
        for part in Tiling(window, height, width):
            top, left = part.row - part.row % height, part.col - part.col % width
            area = Window(top, left, height, width) & Window(0, 0, *self.shape[:2])
            inside = Window(part.row - top, part.col - left, *part.shape)
            for first in range(0, self.shape[2], depth):
                target = values[part.within(window)][..., first : first + depth]
                target[:] = self._staged(area, first)(inside)
        return values

    def _staged(self, area: Window, first: int) -> RawReader:
        with self.lock:
            scratch, cells = self._store
            if (area, first) not in cells:
                block = self.read(area, slice(first, min(first + self.cell[2], self.shape[2])))
                order = np.argsort(np.negative(block.strides), stable=True).tolist()
                offset = scratch.append(np.ascontiguousarray(block.transpose(order)).data)
                cells[area, first] = RawReader.packed(
                    scratch, self.dtype, block.shape, order, offset
                )
            return cells[area, first]

    @functools.cached_property
    def _store(self) -> tuple[Scratch, dict[tuple[Window, int], RawReader]]:
        return Scratch(), {}
