"""Making an output appear whole or not at all.

An output OUT is built as a *draft* in `OUT.partial/draft-<fingerprint>/store`, with its receipts
and scratch files beside it. Once the draft has its root file, it takes OUT's place. A run that is
killed leaves its draft for the same command to continue, and no other command uses it.
"""

import contextlib
import re
from collections.abc import Iterable, Sequence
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
        self._work = work_folder(self.out)
        self._lock: filelock.BaseFileLock | None = None
        self._made_folders: list[Location] = []
        self._draft: Draft | None = None
        refuse_overlap(self.out, inputs)
        refuse_overlap(self._work, inputs)
        leftovers = _contents(self._work)
        if self._work.is_file() or not all(_OUR_WORK.fullmatch(each.name) for each in leftovers):
            raise InputError(
                f"{self._work} is where {out.name} would be built, but it holds files that "
                "hsiscale didn't write. Move it, or choose another output."
            )
        # A run that was killed while publishing is settled by `begin`.
        if not leftovers:
            self._refuse_occupied(self._overwrite)

    def begin(self, fingerprint: str) -> Draft | None:
        """The draft to fill, or None if a killed run of this very command had finished it."""
        interrupted = self._work.is_folder()
        self._take_lock()
        for folder in self._drafts():
            if read_stamp(folder / "store") is not None and (folder / "swapping").is_file():
                self._swap(folder)
        stamp = read_stamp(self.out)
        draft = Draft(self._work / f"draft-{fingerprint}", fingerprint)
        if interrupted and stamp and stamp.fingerprint == fingerprint and not self._overwrite:
            self._remove_work()
            return None
        self._refuse_occupied(self._overwrite)
        for folder in self._drafts():
            if folder != draft.folder or (folder / "swapping").is_file():
                folder.delete()
        self._draft = draft
        return draft

    def publish(self) -> None:
        """Put the draft, which now has its root file, in the output's place."""
        assert self._draft is not None
        self._refuse_occupied(self._overwrite)
        (self._draft.folder / "swapping").write(b"")
        self._swap(self._draft.folder)
        self._remove_work()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, _: type[BaseException] | None, error: BaseException | None, __: TracebackType | None
    ) -> None:
        if isinstance(error, InputError) and self._draft is not None:
            self._remove_work()
            for folder in self._made_folders:
                with contextlib.suppress(OSError):
                    folder.path.rmdir()
        if self._lock is not None:
            self._lock.release()

    def _drafts(self) -> list[Location]:
        return [each for each in _contents(self._work) if each.name != _LOCK]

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

    def _take_lock(self) -> None:
        if not self._work.is_local:
            return
        folder = self._work.parent
        while not folder.exists():
            self._made_folders.append(folder)
            folder = folder.parent
        try:
            self._work.path.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock((self._work / _LOCK).path, blocking=False)
            self._lock.acquire()
        except filelock.Timeout:
            raise HsiscaleError(f"Another run is writing {self.out}. Wait for it to end.") from None
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(
                f"Cannot write {self.out}: {error.strerror}. Choose another output."
            ) from None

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
        (folder / "swapping").delete()

    def _remove_work(self) -> None:
        for folder in self._drafts():
            folder.delete()
        if self._lock is not None:
            self._lock.release()
            with contextlib.suppress(OSError):  # the next run may have moved in already
                for name in (_LOCK, *_DESKTOP_LITTER):
                    (self._work / name).delete()
                self._work.path.rmdir()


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
