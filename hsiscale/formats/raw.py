"""Windows of an uncompressed array in a file, whatever the order of its axes.

Reads are direct. A memory map would count against the process's memory, and would kill it if the
file shrank or its drive went away.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from hsiscale.errors import InputError
from hsiscale.formats import limits
from hsiscale.grid import Window
from hsiscale.location import Location
from hsiscale.storage_faults import explained

_BATCH_BYTES = 8 << 20


class ByteSource(Protocol):
    @property
    def cheap_gap(self) -> int:
        """How many unwanted bytes cost less to read than to skip."""

    def fill(self, starts: Sequence[int], rows: NDArray[np.uint8]) -> None:
        """Fill each row with the bytes from its start."""


def truncated(location: Location, expected: int, actual: int) -> InputError:
    return InputError(
        f"{location} is truncated: it should have {expected} bytes and has {actual}. "
        "Copy it again, or wait until the copy has finished."
    )


@contextlib.contextmanager
def reading(location: Location, kind: str, *failures: type[Exception]) -> Iterator[None]:
    """Turn the ways in which a library fails on a damaged file into an `InputError`."""
    expected: tuple[type[Exception], ...] = (OSError, *failures)
    try:
        with explained(location.url):  # a passing fault says nothing about the file
            yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{location} may not be read. Check its permissions.") from error
    except expected as error:
        cause = " ".join(str(error.__cause__ or error).split())[:200].rstrip(".")
        raise InputError(
            f"{location} is damaged, incomplete or not {kind} ({cause}). Copy or export it again."
        ) from error


def fill_from(file: BinaryIO, starts: Sequence[int], rows: NDArray[np.uint8]) -> None:
    buffer, length = rows.reshape(-1).data, rows.shape[1]
    seek, read_into = file.seek, file.readinto  # type: ignore[attr-defined]
    for index, start in enumerate(starts):
        seek(start)
        part = buffer[index * length : (index + 1) * length]
        while (count := read_into(part)) < len(part):
            if not count:
                raise OSError("it has become shorter since it was opened")
            part = part[count:]


@dataclass(frozen=True)
class FileBytes:
    location: Location

    @property
    def cheap_gap(self) -> int:
        return 8 << 10 if self.location.is_local else 1 << 20

    def fill(self, starts: Sequence[int], rows: NDArray[np.uint8]) -> None:
        with reading(self.location, "readable", ValueError):
            if self.location.is_local:
                with self.location.path.open("rb", buffering=0) as file:
                    fill_from(file, starts, rows)
                return
            # Nearby ranges are fetched together, along with what lies between them.
            step = max(4 * _BATCH_BYTES // (rows.shape[1] + self.cheap_gap), 1)
            for first in range(0, len(starts), step):
                parts = self.location.read_ranges(starts[first : first + step], rows.shape[1])
                for row, part in zip(rows[first:], parts, strict=False):
                    row[:] = np.frombuffer(part, np.uint8)


@dataclass(frozen=True)
class RawReader:
    """`shape` and `strides` are for (y, x, band), and `order` lists those axes from the slowest."""

    source: ByteSource
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def packed(
        cls,
        source: ByteSource,
        dtype: np.dtype[Any],
        shape: Sequence[int],
        order: Sequence[int],
        offset: int = 0,
    ) -> Self:
        strides, step = [0, 0, 0], dtype.itemsize
        for axis in reversed(order):
            strides[axis], step = step, step * shape[axis]
        return cls(source, dtype, tuple(shape), tuple(order), tuple(strides), offset)

    @property
    def read_shape(self) -> tuple[int, int]:
        height, width, bands = self.shape
        tall = self.order.index(0) > self.order.index(1)
        return limits.read_shape((height, width), bands * self.dtype.itemsize, tall=tall)

    def __call__(self, window: Window) -> NDArray[Any]:
        sizes = (*window.shape, self.shape[2])
        block = np.empty([sizes[axis] for axis in self.order], self.dtype)
        if block.size:
            start = self.offset + window.row * self.strides[0] + window.col * self.strides[1]
            self._fill(block.view(np.uint8), start)
        if not self.dtype.isnative:
            block = block.byteswap(inplace=True).view(self.dtype.newbyteorder())
        if self.dtype.kind == "b":
            block = block.view(np.uint8)
        return block.transpose(np.argsort(self.order))

    def _fill(self, block: NDArray[np.uint8], start: int) -> None:
        """Read `planes` × `runs` stretches of `length` bytes, in as few reads as pays."""
        planes, runs, length = block.shape
        plane_step, run_step = (self.strides[axis] for axis in self.order[:2])
        starts = start + plane_step * np.arange(planes, dtype=np.int64)
        if run_step == length or runs == 1:
            self.source.fill(starts.tolist(), block.reshape(planes, -1))
        elif run_step - length > self.source.cheap_gap:
            every = starts[:, None] + run_step * np.arange(runs, dtype=np.int64)
            self.source.fill(every.ravel().tolist(), block.reshape(-1, length))
        else:
            span = (runs - 1) * run_step + length
            scratch = np.empty((min(max(_BATCH_BYTES // span, 1), planes), span), np.uint8)
            for first in range(0, planes, len(scratch)):
                target = block[first : first + len(scratch)]
                self.source.fill(
                    starts[first : first + len(target)].tolist(), scratch[: len(target)]
                )
                target[:] = np.ndarray(target.shape, np.uint8, scratch, strides=(span, run_step, 1))
