"""`OUT.partial`, where an output is built, and how runs keep out of each other's way in it."""

import contextlib
import re
import secrets

import filelock

from hsiscale.errors import HsiscaleError, InputError, StorageError
from hsiscale.location import Location
from hsiscale.storage_faults import explained
from hsiscale.store.stamp import work_folder

_LOCK = "hsiscale.lock"
_OUR_WORK = re.compile(rf"{re.escape(_LOCK)}|draft-[0-9a-f]+")
DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


def contents(folder: Location) -> list[Location]:
    # On a foreign disk, macOS keeps each file's attributes in `._name`.
    found = (f for f in folder.children() if f.name not in DESKTOP_LITTER and f.name[:2] != "._")
    # Some S3 servers list a folder for a while after its last file has gone.
    return [each for each in found if folder.is_local or each.exists()]


class WorkFolder:
    """On a disk, a second run stands back, and a killed run's lock frees itself.

    A bucket cannot tell a killed run from a live one, so there the latest run takes over: it signs
    the lock before it changes anything, and an earlier run stops at its next `check`.
    """

    def __init__(self, out: Location) -> None:
        self._out, self.location = out, work_folder(out)
        self._lock: filelock.BaseFileLock | None = None
        self._signature: bytes | None = None
        self._made_parents: list[Location] = []
        names = [each.name for each in contents(self.location)]
        if self.location.is_file() or not all(map(_OUR_WORK.fullmatch, names)):
            raise InputError(
                f"{self.location} is where {out.name} would be built, but it holds files that "
                "hsiscale didn't write. Move it, or choose another output."
            )
        self.left_by_a_run = bool(names)

    def drafts(self) -> list[Location]:
        return [each for each in contents(self.location) if each.name != _LOCK]

    def lock(self) -> None:
        if not self.location.is_local:
            self._signature = secrets.token_hex(16).encode()
            (self.location / _LOCK).write(self._signature)
            return
        parent = self.location.parent
        while not parent.exists() and parent != parent.parent:  # on Windows, a drive may be away
            self._made_parents.append(parent)
            parent = parent.parent
        try:
            with explained(self.location.url):
                self.location.path.mkdir(parents=True, exist_ok=True)
                lock = filelock.FileLock((self.location / _LOCK).path, blocking=False)
                lock.acquire()
        except filelock.Timeout:
            raise HsiscaleError(f"Another run is writing {self._out}. Wait for it.") from None
        except OSError as error:
            raise InputError(
                f"Cannot write {self._out}: {error.strerror}. Choose another output."
            ) from None
        self._lock = lock

    def is_ours(self) -> bool:
        if self._signature is None:
            return self._lock is not None
        try:
            return (self.location / _LOCK).read() == self._signature
        except FileNotFoundError:
            return False

    def check(self) -> None:
        if not self.is_ours():
            raise HsiscaleError(f"Another run has taken over {self._out}, and will finish it.")

    def unlock(self, error: BaseException | None = None) -> None:
        """Also removes the folder if it holds no draft, and the parents that were made for it."""
        if self._lock is not None:
            self._lock.release()
            self._lock = None
            if not self.drafts():
                with contextlib.suppress(OSError, StorageError):  # the next run may have moved in
                    for name in (_LOCK, *DESKTOP_LITTER):
                        (self.location / name).delete()
                    for folder in (self.location, *self._made_parents):
                        folder.path.rmdir()
        # In an outage, tidying would only wait for all its retries.
        elif self._signature is not None and not isinstance(error, StorageError):
            if not self.drafts() and self.is_ours():
                self.location.delete_files([_LOCK])
                self.location.parent.delete_files([self.location.name])
            self._signature = None
