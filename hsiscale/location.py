"""A file or folder, on a local disk or at `s3://`. All of hsiscale's storage goes through here."""

import contextlib
import functools
import io
import json
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import obstore
from obstore.store import LocalStore, S3Store

from hsiscale.errors import InputError

_S3 = "s3://"


@functools.cache
def _store(root: str) -> LocalStore | S3Store:
    """S3's endpoint, region and credentials come from the usual AWS_* variables."""
    return S3Store(root.removeprefix(_S3)) if root.startswith(_S3) else LocalStore(root)


@dataclass(frozen=True)
class FileStat:
    size: int
    # Changes whenever the file is written: an ETag, or the inode, time and size.
    version: str


@dataclass(frozen=True, order=True)
class Location:
    """An absolute path or an `s3://bucket/key`. It holds no handle, so it travels to workers."""

    url: str

    @classmethod
    def of(cls, path: "PathLike") -> "Location":
        if isinstance(path, Location):
            return path
        text = os.fspath(path)
        if text.startswith(_S3):
            return cls(_S3 + posixpath.normpath(text.removeprefix(_S3)))
        if not text or "://" in text:
            raise InputError(f"Cannot use the path {text!r}. Give a local path or s3://bucket/key.")
        # Links stay unresolved, since a linked data file's header lies beside the link.
        return cls(Path(os.path.abspath(Path(text).expanduser())).as_posix())  # noqa: PTH100

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, child: str) -> "Location":
        return Location(f"{self.url.rstrip('/')}/{child}")

    @property
    def is_local(self) -> bool:
        return not self.url.startswith(_S3)

    @property
    def path(self) -> Path:
        if not self.is_local:
            raise ValueError(f"{self} is not on a local disk")
        return Path(self.url)

    @property
    def name(self) -> str:
        return PurePosixPath(self.url).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.url).stem

    @property
    def suffix(self) -> str:
        """The last extension in lower case, with its dot."""
        return PurePosixPath(self.url).suffix.lower()

    @property
    def parent(self) -> "Location":
        if self.is_local:
            return Location(self.path.parent.as_posix())
        return Location(self.url.rpartition("/")[0]) if self.key else self

    @property
    def _root(self) -> str:
        return self.path.anchor if self.is_local else "/".join(self.url.split("/", 3)[:3])

    @property
    def store(self) -> LocalStore | S3Store:
        return _store(self._root)

    @property
    def key(self) -> str:
        """This location's name within `store`."""
        return self.url[len(self._root) :].lstrip("/")

    def resolved(self) -> "Location":
        """The same place, with links followed."""
        return Location(self.path.resolve().as_posix()) if self.is_local else self

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place or lies inside it, by whatever links either is named."""
        return f"{other.resolved()}/".startswith(f"{self.resolved().url.rstrip('/')}/")

    def is_file(self) -> bool:
        if self.is_local:
            return self.path.is_file()
        try:
            return bool(self.key) and self.stat() is not None
        except FileNotFoundError:
            return False

    def is_folder(self) -> bool:
        if self.is_local:
            return self.path.is_dir()
        return next(self.walk(), None) is not None

    def exists(self) -> bool:
        return self.is_file() or self.is_folder()

    def stat(self) -> FileStat:
        meta = obstore.head(self.store, self.key)
        return FileStat(meta["size"], meta["e_tag"] or str(meta["last_modified"]))

    def children(self) -> list["Location"]:
        """The files and folders directly inside this folder, sorted. None if it is missing."""
        if self.is_local:
            names = [child.name for child in self.path.iterdir()] if self.is_folder() else []
        else:
            listing = obstore.list_with_delimiter(self.store, self.key or None)
            keys = [*listing["common_prefixes"], *(meta["path"] for meta in listing["objects"])]
            names = [posixpath.basename(key) for key in keys if key != self.key]
        return [self / name for name in sorted(set(names))]

    def walk(self) -> Iterator[tuple[str, FileStat]]:
        """Every file at any depth, as its path from this folder, in no set order."""
        for page in obstore.list(self.store, self.key or None, chunk_size=1000):
            for meta in page:
                if name := meta["path"][len(self.key) :].lstrip("/"):
                    yield name, FileStat(meta["size"], meta["e_tag"] or str(meta["last_modified"]))

    def read(self) -> memoryview:
        return memoryview(obstore.get(self.store, self.key).bytes())

    def read_ranges(self, starts: Sequence[int], length: int) -> list[memoryview]:
        """`length` bytes from each of `starts`."""
        lengths = [length] * len(starts)
        parts = obstore.get_ranges(self.store, self.key, starts=starts, lengths=lengths)
        return [memoryview(part) for part in parts]

    def read_json(self) -> Any:
        return json.loads(bytes(self.read()))

    def open(self) -> BinaryIO:
        """A seekable binary file, for libraries that do their own reading."""
        return self.path.open("rb") if self.is_local else io.BufferedReader(_RemoteFile(self))

    def write(self, data: bytes | memoryview) -> None:
        """Replace the file in one step, making its folders: readers never see half of it."""
        obstore.put(self.store, self.key, data, use_multipart=False)

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode())

    @contextlib.contextmanager
    def written_locally(self) -> Iterator[Path]:
        """A local path for a library to write, which becomes this file if all goes well."""
        if self.is_local:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        beside = self.path.parent if self.is_local else None
        with tempfile.TemporaryDirectory(prefix=".hsiscale-", dir=beside) as folder:
            draft = Path(folder, self.name)
            yield draft
            if self.is_local:
                draft.replace(self.path)
            else:
                obstore.put(self.store, self.key, draft)

    def copy_to(self, target: "Location") -> None:
        """Copy one file within a disk or bucket."""
        obstore.copy(self.store, self.key, target.key)

    def delete(self) -> None:
        """Remove a file, or a folder with all that it holds. A missing one is no error."""
        if not self.is_local:
            keys = [(self / name).key for name, _ in self.walk()]
            obstore.delete(self.store, [*keys, self.key] if self.is_file() else keys)
        elif self.path.is_dir() and not self.path.is_symlink():
            shutil.rmtree(self.path)
        else:
            self.path.unlink(missing_ok=True)


PathLike = str | os.PathLike[str] | Location


class _RemoteFile(io.RawIOBase):
    """obstore's own reader lacks `readinto`, which h5py and NumPy call."""

    def __init__(self, location: Location) -> None:
        self._location, self._size, self._position = location, location.stat().size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        if length <= 0:
            return 0
        buffer[:length] = self._location.read_ranges([self._position], length)[0]
        self._position += length
        return length

    def readall(self) -> bytes:
        buffer = bytearray(max(self._size - self._position, 0))
        self.readinto(buffer)
        return bytes(buffer)
