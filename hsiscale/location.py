"""A file or folder, on a local disk or at `s3://`. All of hsiscale's storage goes through here."""

import contextlib
import functools
import io
import json
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import obstore
from obstore.store import LocalStore, S3Store

from hsiscale.buckets import open_bucket
from hsiscale.errors import HsiscaleError, InputError
from hsiscale.storage_faults import explained, when_free

_S3 = "s3://"
# A request costs about as much as this many bytes.
_READ_AHEAD = 256 << 10
_open_disk = functools.cache(LocalStore)


@dataclass(frozen=True)
class FileStat:
    size: int
    # Changes whenever the file is written: an ETag, or the inode, time and size.
    version: str
    # Seconds since 1970. A bucket sets this itself, but on a disk any program can.
    modified: float = 0


@dataclass(frozen=True, order=True)
class Location:
    """An absolute path or an `s3://bucket/key`. It holds no handle, so it travels to workers."""

    url: str

    @classmethod
    def of(cls, path: "PathLike") -> "Location":
        if isinstance(path, Location):
            return path
        text = os.fspath(path)
        # A URL may hold a password or a signature, so no message repeats one.
        if text.startswith(_S3):
            bucket, _, key = text.removeprefix(_S3).partition("/")
            if not re.fullmatch(r"\w[\w.-]*", bucket, re.ASCII):
                raise InputError(
                    "An s3:// path has no valid bucket name. Write it as s3://bucket/key, and give "
                    "credentials and the endpoint in AWS_* variables."
                )
            return cls(f"{_S3}{bucket}{posixpath.normpath('/' + key.lstrip('/'))}".rstrip("/"))
        if not text or "://" in text:
            shown = re.sub("://.*", "://...", text, flags=re.DOTALL)
            raise InputError(
                f"Cannot use the path {shown!r}. Give a local path or s3://bucket/key."
            )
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
        return self.url.rpartition("/")[2]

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
        """For libraries that speak obstore. Use it inside `explained`."""
        return _open_disk(self._root) if self.is_local else open_bucket(self._root[len(_S3) :])

    @property
    def key(self) -> str:
        """This location's name within `store`."""
        return self.url[len(self._root) :].lstrip("/")

    def resolved(self) -> "Location":
        """The same place, with links followed."""
        return Location(self.path.resolve().as_posix()) if self.is_local else self

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place or lies inside it, by whatever links either is named."""
        if self.is_local and other.is_local and self.exists():
            # Some disks take a name in any case, or with its accents composed otherwise.
            inner = other.resolved().path
            return any(up.exists() and up.samefile(self.url) for up in (inner, *inner.parents))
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
        with explained(self.url):
            return any(obstore.list(self.store, self.key or None, chunk_size=1)) or not self.key

    def exists(self) -> bool:
        return self.is_file() or self.is_folder()

    def stat(self) -> FileStat:
        with explained(self.url):
            return _stat(obstore.head(self.store, self.key))

    def children(self) -> list["Location"]:
        """The files and folders directly inside this folder, sorted. None if it is missing."""
        with explained(self.url):
            if self.is_local:
                names = os.listdir(self.url) if self.is_folder() else []  # noqa: PTH208
            else:
                listing = obstore.list_with_delimiter(self.store, self.key or None)
                keys = [*listing["common_prefixes"], *(meta["path"] for meta in listing["objects"])]
                names = [posixpath.basename(key) for key in keys if key != self.key]
        return [self / name for name in sorted(set(names))]

    def walk(self) -> Iterator[tuple[str, FileStat]]:
        """Every file at any depth, as its path from this folder, in no set order."""
        with explained(self.url):
            for page in obstore.list(self.store, self.key or None, chunk_size=1000):
                for meta in page:
                    name = meta["path"][len(self.key) :].lstrip("/")
                    # S3's consoles mark a folder with an empty `name/`, which is listed as `name`.
                    if name and (meta["size"] or self.is_local or (self / name).is_file()):
                        yield name, _stat(meta)

    def read(self) -> memoryview:
        with explained(self.url):
            if not self.is_local:
                return memoryview(obstore.get(self.store, self.key).bytes())
            # obstore would read on another thread, into memory that is new each time.
            with io.FileIO(self.url) as file:
                return memoryview(file.readall())

    def read_ranges(self, starts: Sequence[int], length: int) -> list[memoryview]:
        """`length` bytes from each of `starts`."""
        lengths = [length] * len(starts)
        with explained(self.url):
            parts = obstore.get_ranges(self.store, self.key, starts=starts, lengths=lengths)
        return [memoryview(part) for part in parts]

    def read_json(self) -> Any:
        return json.loads(bytes(self.read()))

    def open(self) -> BinaryIO:
        """A seekable binary file, for libraries that do their own reading."""
        if self.is_local:
            return self.path.open("rb")
        return io.BufferedReader(_RemoteFile(self, self.stat().size), _READ_AHEAD)

    @contextlib.contextmanager
    def opener(self) -> Iterator[Callable[[], BinaryIO]]:
        """`open`, for C code that drops exceptions. S3's faults are raised when the block ends."""
        if self.is_local:
            yield self.open
            return
        faults: list[Exception] = []
        size = self.stat().size
        try:
            yield lambda: io.BufferedReader(_RemoteFile(self, size, faults), _READ_AHEAD)
        finally:
            if faults:
                raise faults[0] from None

    def write(self, data: bytes | memoryview) -> None:
        """Replace the file in one step, making its folders: readers never see half of it."""
        when_free(self.url, lambda: obstore.put(self.store, self.key, data, use_multipart=False))

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode())

    @contextlib.contextmanager
    def written_locally(self) -> Iterator[Path]:
        """A local path for a library to write, which becomes this file if all goes well."""
        with explained(self.url):
            if self.is_local:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            beside = self.path.parent if self.is_local else None
            with tempfile.TemporaryDirectory(prefix=".hsiscale-", dir=beside) as folder:
                draft = Path(folder, self.name)
                with explained(self.url if self.is_local else folder):
                    yield draft
                if self.is_local:
                    when_free(self.url, lambda: draft.replace(self.path))
                else:
                    obstore.put(self.store, self.key, draft)

    def copy_to(self, target: "Location") -> None:
        """Copy one file. Within a bucket, its bytes stay on the server."""
        if target._root != self._root:
            return target.write(self.read())
        with explained(self.url):
            return obstore.copy(self.store, self.key, target.key)

    def delete(self) -> None:
        """Remove a file, or a folder with all that it holds. A missing one is no error."""
        if not self.is_local:
            self._delete_from_bucket()
        elif self.path.is_dir() and not self.path.is_symlink():
            when_free(self.url, lambda: shutil.rmtree(self.path))
        else:
            when_free(self.url, lambda: self.path.unlink(missing_ok=True))

    def delete_files(self, names: Iterable[str]) -> None:
        """Remove files from this folder of a bucket, in few requests."""
        with explained(self.url):
            obstore.delete(self.store, [(self / name).key for name in names])

    def _delete_from_bucket(self) -> None:
        if not self.key:
            raise ValueError(f"{self} is a whole bucket")
        names = [f"{self.name}/{name}" for name, _ in self.walk()]
        # Servers that keep a bucket on a file system would go on listing an emptied folder.
        folders = {str(each) for name in names for each in PurePosixPath(name).parents[:-1]}
        self.parent.delete_files(names)
        for _, level in groupby(sorted({self.name, *folders}, key=_depth, reverse=True), _depth):
            self.parent.delete_files(level)


PathLike = str | os.PathLike[str] | Location


def one_or_many(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike | Location) else list(paths)


def _stat(meta: Any) -> FileStat:
    modified = meta["last_modified"]
    return FileStat(meta["size"], meta["e_tag"] or str(modified), modified.timestamp())


def _depth(name: str) -> int:
    return name.count("/")


class _RemoteFile(io.RawIOBase):
    """obstore's own reader lacks `readinto`, which h5py and NumPy call.

    Given a list of `faults`, it adds a fault to it and reads as ended, in place of raising.
    """

    def __init__(
        self, location: Location, size: int, faults: list[Exception] | None = None
    ) -> None:
        self._location, self._size, self._faults, self._position = location, size, faults, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        if length <= 0 or self._faults:
            return 0
        try:
            part = self._location.read_ranges([self._position], length)[0]
        except (HsiscaleError, OSError) as fault:
            if self._faults is None:
                raise
            self._faults.append(fault)
            return 0
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def readall(self) -> bytes:
        buffer = bytearray(max(self._size - self._position, 0))
        return bytes(buffer[: self.readinto(buffer)])
