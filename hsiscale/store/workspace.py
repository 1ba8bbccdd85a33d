"""What training keeps in its draft until it ends: the patch store and the journal."""

import json
import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import psutil
import safetensors.numpy

from hsiscale.errors import StorageError
from hsiscale.location import Location
from hsiscale.store.chunks import Written, checksum
from hsiscale.training.checkpoint import Checkpoint
from hsiscale.training.patches import Patch

# Several training workers may share a machine.
_CACHE_SHARE_OF_MEMORY = 1 / 8


class PatchStore:
    """One file for each patch. The most recently used stay in memory, and the rest stream."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._cached: OrderedDict[int, tuple[Patch, int]] = OrderedDict()
        self._room = psutil.virtual_memory().total * _CACHE_SHARE_OF_MEMORY
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return PatchStore, (self.location,)

    def write(self, number: int, patch: Patch) -> Written:
        arrays = {name: array for name, array in vars(patch).items() if array is not None}
        data = safetensors.numpy.save(arrays)
        (self.location / _key(number)).write(data)
        return {_key(number): (len(data), checksum(data))}

    def load(self, number: int) -> Patch:
        with self._lock:
            if number not in self._cached:
                data = bytes((self.location / _key(number)).read())
                self._cached[number] = Patch(**safetensors.numpy.load(data)), len(data)
                self._room -= len(data)
            self._cached.move_to_end(number)
            while self._room < 0 and len(self._cached) > 1:
                self._room += self._cached.popitem(last=False)[1][1]
            return self._cached[number][0]


def _key(number: int) -> str:
    return f"{number}.safetensors"


@dataclass(frozen=True)
class FolderJournal:
    folder: Location

    def load(self) -> Checkpoint | None:
        file = self.folder / "checkpoint"
        return Checkpoint.from_bytes(bytes(file.read())) if file.is_file() else None

    def save(self, checkpoint: Checkpoint) -> None:
        (self.folder / "checkpoint").write(checkpoint.to_bytes())

    def report(self, progress: dict[str, Any]) -> None:
        (self.folder / "progress.json").write(json.dumps(progress).encode())

    def progress(self) -> dict[str, Any] | None:
        try:
            progress: dict[str, Any] = (self.folder / "progress.json").read_json()
        except (FileNotFoundError, ValueError, StorageError):
            return None
        return progress
