"""Making an output appear whole or not at all.

An output OUT is built as a *draft* in `OUT.partial/draft-<fingerprint>/store`, with its receipts
and scratch files beside it. Once the draft has its root file, it takes OUT's place. A run that is
killed leaves its draft for the same command to continue, and no other command uses it.
"""

import contextlib
import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import TracebackType
from typing import Self, TypeVar

import filelock

from hsiscale.errors import HsiscaleError, InputError
from hsiscale.location import Location
from hsiscale.store.stamp import ROOT_FILES, Kind, read_stamp, work_folder

T = TypeVar("T")
_LOCK = "hsiscale.lock"
_SWAPPING = "swapping"
_OUR_WORK = re.compile(rf"{re.escape(_LOCK)}|draft-[0-9a-f]+")
_DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}
_PARALLEL_COPIES = 32


@dataclass(frozen=True)
class Draft:
    folder: Location
    fingerprint: str

    @property
    def store(self) -> Location:
        return self.folder / "store"

    def settle(self, name: str, proposed: T, among: Sequence[T]) -> T:
        """The choice that the draft's first run made, or else `proposed`, which is then kept."""
        file = self.folder / name
        earlier = bytes(file.read()) if file.is_file() else None
        for choice in among:
            if repr(choice).encode() == earlier:
                return choice
        file.write(repr(proposed).encode())
        return proposed


class Publication:
    """One run's claim on an output. Creating it checks the claim, and writes nothing."""

    def __init__(
        self, out: Location, kind: Kind, *, inputs: Sequence[Location], overwrite: bool
    ) -> None:
        self.out, self._kind, self._overwrite = out.resolved(), kind, overwrite
        refuse_overlap(self.out, inputs)
        refuse_overlap(work_folder(self.out), inputs)
        self._work = _WorkFolder(self.out)
        self._draft: Draft | None = None
        # What a killed run left is settled by `begin`.
        if not self._work.left_by_a_run:
            self._refuse_occupied(overwrite)

    def begin(self, fingerprint: str) -> Draft | None:
        """The draft to fill, or None if a killed run of this very command had finished it."""
        self._work.lock()
        for folder in self._work.drafts():
            if (folder / _SWAPPING).is_file():
                if read_stamp(folder / "store") is not None:
                    self._swap(folder)
                folder.delete()
        stamp = read_stamp(self.out)
        finished = self._work.left_by_a_run and stamp and stamp.fingerprint == fingerprint
        if not finished or self._overwrite:
            self._refuse_occupied(self._overwrite)
            self._draft = Draft(self._work.location / f"draft-{fingerprint}", fingerprint)
        for folder in self._work.drafts():
            if self._draft is None or folder != self._draft.folder:
                folder.delete()
        return self._draft

    def publish(self) -> None:
        """Put the draft, which now has its root file, in the output's place."""
        assert self._draft is not None
        folder, self._draft = self._draft.folder, None  # finished work outlasts a refusal
        self._refuse_occupied(self._overwrite)
        (folder / _SWAPPING).write(b"")
        self._swap(folder)
        folder.delete()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, _: type[BaseException] | None, error: BaseException | None, __: TracebackType | None
    ) -> None:
        if isinstance(error, InputError) and self._draft is not None:
            self._draft.folder.delete()
        self._work.unlock()

    def _refuse_occupied(self, overwrite: bool) -> None:
        present = {each.name for each in _contents(self.out)}
        if not present and not self.out.is_file():
            return
        stamp = read_stamp(self.out)
        if stamp is None or stamp.kind != self._kind:
            raise InputError(
                f"{self.out} already exists and is not an hsiscale {self._kind}, so even "
                "--overwrite won't replace it. Choose another output."
            )
        if not overwrite:
            raise InputError(
                f"{self.out} already exists. Choose another output, or replace it with --overwrite."
            )
        if added := sorted(present - {*stamp.entries, *ROOT_FILES}):
            raise InputError(
                f"{self.out} holds {added[0]}, which hsiscale didn't write, so --overwrite won't "
                "replace it. Move that out, or choose another output."
            )

    def _swap(self, folder: Location) -> None:
        """Every step can be done twice, so a rerun completes a swap that was cut short."""
        new = folder / "store"
        if self.out.is_local:
            if self.out.exists():
                # Since a swap was cut short, something else may have taken the place.
                self._refuse_occupied(overwrite=True)
                (folder / "replaced").delete()
                self.out.path.rename((folder / "replaced").path)
            new.path.rename(self.out.path)
            return
        # A bucket has no rename. The root files go first and come back last, the outermost of
        # them at the two ends.
        old_roots = [name for name, _ in self.out.walk() if _is_root(name)]
        for name in sorted(old_roots, key=_depth):
            (self.out / name).delete()
        self.out.delete()
        names = [name for name, _ in new.walk()]
        with ThreadPoolExecutor(_PARALLEL_COPIES) as pool:
            plain = (name for name in names if not _is_root(name))
            list(pool.map(lambda name: (new / name).copy_to(self.out / name), plain))
        for name in sorted(filter(_is_root, names), key=_depth, reverse=True):
            (new / name).copy_to(self.out / name)
        (folder / _SWAPPING).delete()


class _WorkFolder:
    """`OUT.partial`. Its lock only saves work: it frees itself on a kill, and S3 has none."""

    def __init__(self, out: Location) -> None:
        self._out, self.location = out, work_folder(out)
        self._lock: filelock.BaseFileLock | None = None
        self._made_parents: list[Location] = []
        names = [each.name for each in _contents(self.location)]
        if self.location.is_file() or not all(map(_OUR_WORK.fullmatch, names)):
            raise InputError(
                f"{self.location} is where {out.name} would be built, but it holds files that "
                "hsiscale didn't write. Move it, or choose another output."
            )
        self.left_by_a_run = bool(names)

    def drafts(self) -> list[Location]:
        return [each for each in _contents(self.location) if each.name != _LOCK]

    def lock(self) -> None:
        if not self.location.is_local:
            return
        parent = self.location.parent
        while not parent.exists():
            self._made_parents.append(parent)
            parent = parent.parent
        try:
            self.location.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock((self.location / _LOCK).path, blocking=False)
            lock.acquire()
        except filelock.Timeout:
            raise HsiscaleError(f"Another run is writing {self._out}. Wait for it.") from None
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            raise InputError(
                f"Cannot write {self._out}: {error.strerror}. Choose another output."
            ) from None
        self._lock = lock

    def unlock(self) -> None:
        """Also removes the folder if it holds no draft, and the parents that were made for it."""
        if self._lock is None:
            return
        self._lock.release()
        self._lock = None
        if not self.drafts():
            with contextlib.suppress(OSError):  # the next run may have moved in already
                for name in (_LOCK, *_DESKTOP_LITTER):
                    (self.location / name).delete()
                for folder in (self.location, *self._made_parents):
                    folder.path.rmdir()


@contextlib.contextmanager
def exclusive(store: Location) -> Iterator[None]:
    """Keep other runs from writing a store that is changed in place."""
    claim = _WorkFolder(store.resolved())
    claim.lock()
    try:
        yield
    finally:
        claim.unlock()


def check_file_output(out: Location, inputs: Iterable[Location], overwrite: bool) -> None:
    """The rules for an output that is one file."""
    refuse_overlap(out, inputs)
    if out.is_folder():
        raise InputError(f"{out} is a folder. Name a file to write.")
    if out.exists() and not overwrite:
        raise InputError(
            f"{out} already exists. Choose another output, or replace it with --overwrite."
        )


def refuse_overlap(out: Location, inputs: Iterable[Location]) -> None:
    for source in inputs:
        if out.holds(source) or source.holds(out):
            raise InputError(
                f"The output {out} is, holds or lies inside the input {source}. "
                "Choose an output somewhere else."
            )


def _contents(folder: Location) -> list[Location]:
    return [each for each in folder.children() if each.name not in _DESKTOP_LITTER]


def _is_root(name: str) -> bool:
    return name.rpartition("/")[2] in ROOT_FILES


def _depth(name: str) -> int:
    return name.count("/")
