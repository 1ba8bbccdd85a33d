"""What `nightly` keeps about itself in an archive: its lock, its logs and its last summary."""

import contextlib
import logging
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from hsiscale.errors import HsiscaleError
from hsiscale.location import Location
from hsiscale.progress import log

_SECONDS_BETWEEN_SAVES = 5


@dataclass(frozen=True)
class Runs:
    archive: Location

    @property
    def lock(self) -> Location:
        return self.archive / "_nightly/lock"

    @property
    def last_summary(self) -> Location:
        return self.archive / "_nightly/last-run.json"

    @property
    def notes(self) -> Location:
        """What spares the next run some work. Losing it loses nothing else."""
        return self.archive / "_nightly/notes.json"

    def new_log(self) -> Location:
        name = f"{datetime.now(UTC):%Y-%m-%dT%H%M%SZ}-{secrets.token_hex(2)}.log"
        return self.archive / "_nightly/logs" / name

    def sweep(self) -> None:
        """Remove what killed runs left of these files, and of those at the archive's top."""
        if self.archive.is_local:
            for pattern in ("_nightly/**/*#[0-9]*", "report.html#[0-9]*", ".hsiscale-*"):
                for leftover in list(self.archive.path.glob(pattern)):
                    Location.of(leftover).delete()


def read_if_whole(file: Location) -> dict[str, Any]:
    try:
        fields = file.read_json()
    except (FileNotFoundError, ValueError):
        return {}
    return fields if isinstance(fields, dict) else {}


@contextlib.contextmanager
def logging_to(file: Location) -> Iterator[None]:
    handler = _SavedLog(file)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.save()


class _SavedLog(logging.Handler):
    """A bucket cannot append, so the whole log is written again every few seconds."""

    def __init__(self, file: Location) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
        self._file, self._text, self._next_save = file, bytearray(), 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self._text += f"{self.format(record)}\n".encode(errors="backslashreplace")
        if time.monotonic() >= self._next_save:
            self.save()

    def save(self) -> None:
        with contextlib.suppress(HsiscaleError, OSError):  # the same lines are on standard error
            self._file.write(bytes(self._text))
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES
