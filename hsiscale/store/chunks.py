"""Reading and writing the chunks of one Zarr v3 array, whose layout hsiscale chose.

zarr-python writes the metadata and is what users read with. Chunks go straight between obstore
and Blosc, because that saves a copy and an event loop for each one, lets a receipt hold a checksum
of the stored bytes, and makes a missing chunk an error where zarr-python would read it as fill.
"""

from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import xxhash
from numcodecs import blosc
from numpy.typing import NDArray

from hsiscale.errors import InputError
from hsiscale.grid import Tiling, Window
from hsiscale.location import Location

# Our callers are the parallelism, and Blosc's own threads sit behind one lock.
blosc.use_threads = False

BLOSC_CODEC: Final = "lz4"
BLOSC_LEVEL = 5

# For each file that a task wrote, by its path in the store: its size and checksum.
Written = dict[str, tuple[int, str]]


def checksum(data: bytes | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(data)


@dataclass(frozen=True)
class ChunkedArray:
    """An array whose first two axes are y and x, in square chunks that span any third axis."""

    root: Location
    name: str
    shape: tuple[int, ...]
    chunk: int
    dtype: str
    fill: float

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return self.chunk, self.chunk, *self.shape[2:]

    @property
    def window(self) -> Window:
        return Window(0, 0, *self.shape[:2])

    def read(self, window: Window) -> NDArray[Any]:
        """The values of `window`, which are `fill` where it reaches beyond the array."""
        parts = Tiling(window & self.window, self.chunk)
        if len(parts) == 1 and parts[0] == window:
            return self._read_part(window)
        values = np.full((*window.shape, *self.shape[2:]), self.fill, self.dtype)
        for part in parts:
            values[part.within(window)] = self._read_part(part)
        return values

    def write(self, window: Window, values: NDArray[Any]) -> Written:
        """Store a window made of whole chunks. Chunks of pure fill are stored like any other."""
        if window != window.aligned(self.chunk) & self.window:
            raise ValueError(f"{window} would share a chunk with another writer")
        written = {}
        for part in Tiling(window, self.chunk):
            block = np.ascontiguousarray(values[part.within(window)], self.dtype)
            if block.shape != self.chunk_shape:
                missing = [(0, n) for n in np.subtract(self.chunk_shape, block.shape)]
                block = np.pad(block, missing, constant_values=self.fill)
            data = blosc.compress(block, BLOSC_CODEC.encode(), BLOSC_LEVEL, blosc.SHUFFLE)
            (self.root / self._key(part)).write(data)
            written[self._key(part)] = len(data), checksum(data)
        return written

    def _key(self, part: Window) -> str:
        indices = part.row // self.chunk, part.col // self.chunk, *(0 for _ in self.shape[2:])
        return "/".join([self.name, "c", *map(str, indices)])

    def _read_part(self, part: Window) -> NDArray[Any]:
        block = np.empty(self.chunk_shape, self.dtype)
        try:
            stored = (self.root / self._key(part)).read()
            intact = _blosc_sizes(stored) == (block.nbytes, len(stored))
            if intact:
                blosc.decompress(stored, block)
        except (FileNotFoundError, RuntimeError):
            intact = False
        if not intact:
            raise InputError(
                f"{self.root} is damaged: its chunk {self._key(part)} is missing or unreadable. "
                "Copy the store again, or make it anew."
            )
        return block[part.within(part.aligned(self.chunk))]


def _blosc_sizes(stored: memoryview) -> tuple[int, int]:
    """The decoded and stored sizes in a chunk's header. Blosc trusts them, so we check them."""
    return int.from_bytes(stored[4:8], "little"), int.from_bytes(stored[12:16], "little")
