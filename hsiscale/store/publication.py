"""Making an output appear whole or not at all.

An output OUT is built as a *draft* in `OUT.partial/draft-<fingerprint>/store`, with its receipts
and scratch files beside it. Once the draft has its root file, it takes OUT's place. A run that is
killed leaves its draft for the same command to continue, and no other command uses it.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from types import TracebackType
from typing import Self, TypeVar

from hsiscale.errors import InputError, PlacementError, StorageError
from hsiscale.location import Location
from hsiscale.storage_faults import explained
from hsiscale.store.stamp import ROOT_FILES, Kind, read_stamp, work_folder
from hsiscale.store.stamp import fingerprint as stamp_fingerprint
from hsiscale.store.work_folder import WorkFolder, contents
from hsiscale.version import __version__

T = TypeVar("T")
_SWAPPING = "swapping"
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
        if not self.out.key:
            raise InputError(f"{out} is a whole bucket or disk. Name a folder in it as the output.")
        refuse_overlap(self.out, inputs)
        refuse_overlap(work_folder(self.out), inputs)
        self._work = WorkFolder(self.out)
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
                _discard(folder)
        stamp = read_stamp(self.out)
        finished = self._work.left_by_a_run and stamp and stamp.fingerprint == fingerprint
        if not finished or self._overwrite:
            self._refuse_occupied(self._overwrite)
            # Another version may map a tile otherwise, so it starts afresh.
            name = f"draft-{stamp_fingerprint(fingerprint, __version__)}"
            self._draft = Draft(self._work.location / name, fingerprint)
        for folder in self._work.drafts():
            if self._draft is None or folder != self._draft.folder:
                folder.delete()
        return self._draft

    def publish(self) -> None:
        """Put the draft, which now has its root file, in the output's place."""
        assert self._draft is not None
        folder, self._draft = self._draft.folder, None  # finished work outlasts a refusal
        self._refuse_occupied(self._overwrite)
        self._work.check()
        (folder / _SWAPPING).write_json([each.name for each in contents(self.out)])
        self._swap(folder)
        self._work.check()
        _discard(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, _: type[BaseException] | None, error: BaseException | None, __: TracebackType | None
    ) -> None:
        try:
            if isinstance(error, Exception) and not isinstance(error, StorageError):
                self._after_failure(error)
        finally:
            self._work.unlock(error)

    def _after_failure(self, error: Exception) -> None:
        if self._draft is not None:
            self._work.check()  # a run that took over explains any file that went missing
            earlier_work = isinstance(error, PlacementError) and self._work.left_by_a_run
            if isinstance(error, InputError) and not earlier_work:
                self._draft.folder.delete()

    def _refuse_occupied(self, overwrite: bool) -> None:
        present = {each.name for each in contents(self.out)}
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
        self._refuse_added(present - set(stamp.entries))

    def _refuse_added(self, names: set[str]) -> None:
        if added := sorted(names - set(ROOT_FILES)):
            raise InputError(
                f"{self.out} holds {added[0]}, which hsiscale didn't write, so --overwrite won't "
                "replace it. Move that out, or choose another output."
            )

    def _swap(self, folder: Location) -> None:
        """Every step can be done twice, so a rerun completes a swap that was cut short."""
        if not self.out.is_local:
            self._swap_by_copying(folder)
            return
        with explained(self.out.url):
            if self.out.exists():
                # Since a swap was cut short, something else may have taken the place.
                self._refuse_occupied(overwrite=True)
                (folder / "replaced").delete()
                self.out.path.rename((folder / "replaced").path)
            (folder / "store").path.rename(self.out.path)

    def _swap_by_copying(self, folder: Location) -> None:
        """A bucket has no rename. Root files go first and come back last, outermost at the ends.

        No file of the new store is ever deleted, so two runs that both get here do no harm.
        """
        new = folder / "store"
        names, old = ({name for name, _ in each.walk()} for each in (new, self.out))
        replaced = (folder / _SWAPPING).read_json()
        self._refuse_added(
            {each.name for each in contents(self.out)} - {*replaced, *map(_top, names)}
        )
        self._work.check()  # so nobody was deleting the draft while it was listed
        roots = sorted(filter(_is_root, names), key=_depth)
        if not _same_bytes(self.out / roots[0], new / roots[0]):
            for _, level in groupby(sorted(filter(_is_root, old), key=_depth), _depth):
                self.out.delete_files(level)
        for name in set(map(_top, old)) - set(map(_top, names)):
            (self.out / name).delete()
        self.out.delete_files(old - names)
        steps = [names - set(roots), *(list(each) for _, each in groupby(roots[::-1], _depth))]
        with ThreadPoolExecutor(_PARALLEL_COPIES) as pool:
            for step in steps:
                list(pool.map(lambda name: (new / name).copy_to(self.out / name), step))


@contextlib.contextmanager
def exclusive(store: Location) -> Iterator[None]:
    """Keep other runs from writing a store that is changed in place."""
    claim = WorkFolder(store.resolved())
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


def _discard(draft: Location) -> None:
    """Without its mark, a draft that is half deleted is never swapped in."""
    (draft / _SWAPPING).delete()
    draft.delete()


def _top(name: str) -> str:
    return name.partition("/")[0]


def _same_bytes(one: Location, other: Location) -> bool:
    return one.is_file() and one.read() == other.read()


def _is_root(name: str) -> bool:
    return name.rpartition("/")[2] in ROOT_FILES


def _depth(name: str) -> int:
    return name.count("/")
