"""Work on its way to another machine, with a check that the paths in it mean the same there."""

import io
import pickle
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ray import cloudpickle

from hsiscale.errors import PlacementError
from hsiscale.location import Location
from hsiscale.store.stamp import ROOT_FILES

_Looks = tuple[int, ...] | None


@dataclass(frozen=True)
class Shipment:
    """`paths` says how the sender sees each local path that the work names."""

    pickled: bytes
    paths: dict[str, _Looks]

    @classmethod
    def of(cls, work: Any) -> Self:
        packer = _Packer(buffer := io.BytesIO())
        packer.dump(work)
        witnesses = {each for path in packer.paths for each in _witnesses(path)}
        return cls(buffer.getvalue(), {str(each): _looks(each) for each in sorted(witnesses)})

    def unpack(self, *, on_another_node: bool) -> Any:
        for path, expected in self.paths.items() if on_another_node else ():
            if (found := _looks(Path(path))) != expected:
                fault = "cannot see" if found is None else "sees another file at"
                raise PlacementError(
                    f"The worker on {socket.gethostname()} {fault} {path}. Use s3:// paths, or a "
                    "disk that every node mounts at the same place."
                )
        return pickle.loads(self.pickled)


class _Packer(cloudpickle.CloudPickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.paths: set[Path] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Location) and value.is_local and value.path.is_absolute():
            self.paths.add(value.path)
        return super().reducer_override(value)


def _witnesses(path: Path) -> list[Path]:
    """What isn't written yet is stood for by its folder, and a store by its root file too."""
    nearest = next((each for each in (path, *path.parents) if each.exists()), path)
    return [nearest, *(nearest / name for name in ROOT_FILES if (nearest / name).is_file())]


def _looks(path: Path) -> _Looks:
    try:
        stat = path.stat()
    except OSError:
        return None
    return () if path.is_dir() else (stat.st_size, int(stat.st_mtime))
