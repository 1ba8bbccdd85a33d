"""Temporary files for data that can only be decoded in one long run, and is wanted by window."""

import functools
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from hsiscale.errors import HsiscaleError
from hsiscale.formats.raw import fill_from, reading, truncated
from hsiscale.location import Location

_STEP = 1 << 20
_BEST_DEFLATE_RATIO = 1032


class Scratch:
    """A nameless file that threads may share, and that vanishes with this object or process."""

    cheap_gap = 8 << 10

    def __init__(self) -> None:
        self._file = cast(BinaryIO, tempfile.TemporaryFile())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self.size = 0

    def append(self, data: bytes | memoryview) -> int:
        """Add bytes at the end, and say where they start."""
        with self._lock:
            start = self._file.seek(self.size)
            try:
                self.size += self._file.write(data)
                self._file.flush()
            except OSError as error:
                raise HsiscaleError(
                    f"Cannot unpack a compressed cube into {tempfile.gettempdir()} "
                    f"({error.strerror}). Set TMPDIR to a folder with room for it."
                ) from error
        return start

    def fill(self, starts: Sequence[int], rows: NDArray[np.uint8]) -> None:
        with self._lock:
            fill_from(self._file.raw, starts, rows)  # type: ignore[attr-defined]


class PerProcess:
    """For frozen readers whose open state is made on first use, and left out of pickles."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    @property
    def lock(self) -> threading.RLock:
        return vars(self).setdefault("_lock", threading.RLock())


def inflate(file: BinaryIO) -> Iterator[bytes]:
    """The pieces of the zlib stream, or of the run of gzip members, at a file's position."""
    pending = file.read(_STEP)
    gzipped = pending.startswith(b"\x1f\x8b")
    while True:
        stream = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
        while not stream.eof:
            pending = pending or file.read(_STEP)
            piece = stream.decompress(pending, _STEP)
            if not (piece or pending or stream.eof):
                raise OSError("its compressed data is truncated")
            pending = stream.unconsumed_tail
            yield piece
        pending = stream.unused_data + file.read(2)
        if not (gzipped and pending.startswith(b"\x1f\x8b")):
            return


@dataclass(frozen=True)
class InflatedBytes(PerProcess):
    """The `size` bytes that are compressed at `start` in a file, unpacked once per process."""

    location: Location
    start: int
    size: int
    cheap_gap = Scratch.cheap_gap

    def surplus(self) -> int:
        """Unpack the data, which proves it whole. Says roughly how many more bytes follow."""
        with self.lock:
            return self._scratch.size - self.size

    def fill(self, starts: Sequence[int], rows: NDArray[np.uint8]) -> None:
        with self.lock:
            self._scratch.fill(starts, rows)

    @functools.cached_property
    def _scratch(self) -> Scratch:
        scratch = Scratch()
        with reading(self.location, "compressed", zlib.error), self.location.open() as file:
            packed = self.location.stat().size
            if self.size > packed * _BEST_DEFLATE_RATIO:
                raise truncated(self.location, self.size, packed)
            file.seek(self.start)
            for piece in inflate(file):
                scratch.append(piece)
                if scratch.size > 2 * self.size + _STEP:
                    break
        if scratch.size < self.size:
            raise truncated(self.location, self.size, scratch.size)
        return scratch
