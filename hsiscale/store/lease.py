"""A claim that one run holds at a time, and that frees itself when its holder is killed.

On a disk it is the operating system's file lock. In a bucket it is a *lease*: an object that the
holder keeps rewriting, and that a rival takes once it has seen it stay unchanged for its term.
Each write names the version that it replaces, so two rivals cannot both win, whatever their clocks.
"""

import contextlib
import json
import secrets
import threading
import time
from dataclasses import dataclass
from typing import Any, Protocol

import filelock
import obstore
from obstore.exceptions import AlreadyExistsError, PreconditionError

from hsiscale.errors import HsiscaleError
from hsiscale.location import Location
from hsiscale.progress import log
from hsiscale.storage_faults import explained

_RENEWALS_PER_TERM = 6
# Long enough to outlast `is_held`, which takes the lock for an instant.
_SECONDS_FOR_A_LOCK = 0.3


class Claim(Protocol):
    def acquire(self) -> bool:
        """Take the claim, or return False if a live run has it."""

    def check(self) -> None:
        """Raise `HsiscaleError` if a rival has taken the claim over."""

    def release(self) -> None: ...


def claim_on(file: Location, term_seconds: float) -> Claim:
    return _Lock(file) if file.is_local else _Lease(file, term_seconds)


def is_held(file: Location) -> bool:
    """Whether a live run seems to have the claim. Only for display."""
    if not file.is_local:
        seen = _look(file)
        return bool(seen and seen.holder and time.time() - seen.written < seen.term)
    if not file.is_file():
        return False
    try:
        with filelock.FileLock(file.path, blocking=False):
            return False
    except OSError:  # held, or not ours to try
        return True


class _Lock:
    def __init__(self, file: Location) -> None:
        self._file = file
        self._lock = filelock.FileLock(file.path, timeout=_SECONDS_FOR_A_LOCK)

    def acquire(self) -> bool:
        self._file.path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(filelock.Timeout):
            self._lock.acquire()
        return self._lock.is_locked

    def check(self) -> None:
        """Nobody can take a lock from a live process."""

    def release(self) -> None:
        self._lock.release()


@dataclass(frozen=True)
class _Seen:
    holder: str | None
    term: float
    e_tag: str | None
    written: float


def _look(file: Location) -> _Seen | None:
    try:
        with explained(file.url):
            answer = obstore.get(file.store, file.key)
            meta, body = answer.meta, bytes(answer.bytes())
    except FileNotFoundError:
        return None
    try:
        fields = json.loads(body)
        holder, term = fields["holder"], float(fields["term"])
    except (ValueError, KeyError, TypeError):
        holder, term = None, 0.0
    return _Seen(holder, term, meta["e_tag"], meta["last_modified"].timestamp())


class _Lease:
    def __init__(self, file: Location, term: float) -> None:
        self._file, self._term, self._name = file, term, secrets.token_hex(8)
        self._e_tag: str | None = None
        self._renewed, self._lost = 0.0, False
        self._writing, self._released = threading.Lock(), threading.Event()

    def acquire(self) -> bool:
        seen = _look(self._file)
        if seen and seen.holder:
            log.info("Waiting up to %g s to see whether another run is still alive", seen.term)
            deadline, first = time.monotonic() + seen.term, seen
            while seen == first and time.monotonic() < deadline:
                time.sleep(first.term / _RENEWALS_PER_TERM / 2)
                seen = _look(self._file)
            if seen and seen.holder and seen != first:
                return False
        self._e_tag = seen.e_tag if seen else None
        self._write(self._name)
        if not self._lost:
            threading.Thread(target=self._keep, daemon=True).start()
        return not self._lost

    def check(self) -> None:
        if time.time() - self._renewed > self._term / 2:  # as after an outage, or a closed lid
            self._write(self._name)
        if self._lost:
            raise HsiscaleError(
                f"Another run took over {self._file} while this one could not renew it. "
                "That run does the rest."
            )

    def release(self) -> None:
        self._released.set()
        with contextlib.suppress(HsiscaleError, OSError):  # then it expires
            self._write(None)

    def _keep(self) -> None:
        while not self._released.wait(self._term / _RENEWALS_PER_TERM):
            with contextlib.suppress(HsiscaleError, OSError):  # the next renewal may get through
                self._write(self._name)

    def _write(self, holder: str | None) -> None:
        with self._writing, explained(self._file.url):
            while not self._lost and not (holder and self._released.is_set()):
                # An ETag comes from the bytes, so no two writes may have the same.
                fields = {"holder": holder, "term": self._term, "write": secrets.token_hex(8)}
                mode: Any = {"e_tag": self._e_tag} if self._e_tag else "create"
                started, data = time.time(), json.dumps(fields).encode()
                try:
                    answer = obstore.put(self._file.store, self._file.key, data, mode=mode)
                except (AlreadyExistsError, PreconditionError):
                    # A write of our own may have got through while its answer did not.
                    seen = _look(self._file)
                    if seen and seen.holder == self._name and seen.e_tag != self._e_tag:
                        self._e_tag = seen.e_tag
                    else:
                        self._lost = True
                else:
                    self._e_tag, self._renewed = answer["e_tag"], started
                    return
