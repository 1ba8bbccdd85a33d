"""Messages and progress, on standard error: bars on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 10
# The `extra` of a line that a saved log takes, and standard error doesn't.
UNSHOWN = {"shown": False}


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "shown", True):
            from tqdm import tqdm  # a tenth of the time of `status`, which seldom needs it

            tqdm.write(self.format(record), file=sys.stderr)


log = logging.getLogger("hsiscale")
log.addHandler(_AboveBars())
log.setLevel(logging.INFO)
log.propagate = False
# Each is called at every step of progress.
watchers: list[Callable[[], None]] = []


class Progress:
    """Shows how much of `total` is done. Setting `log` above INFO silences it."""

    def __init__(self, title: str, total: int, unit: str) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._done, self._note = 0, ""
        self._started = self._last_line = time.monotonic()
        self._bar = None
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            from tqdm import tqdm

            self._bar = tqdm(desc=title, total=total, unit=f" {unit}", leave=False)

    def show(self, done: int, note: str = "") -> None:
        self._done, self._note = done, note
        for watcher in watchers:
            watcher()
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(done - self._bar.n)
        elif done < self._total and time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._write_line()

    def _write_line(self) -> None:
        self._last_line = time.monotonic()
        seconds = self._last_line - self._started
        line = f"{self._title}: {self._done}/{self._total} {self._unit} in {seconds:.1f} s"
        log.info("%s", f"{line}, {self._note}" if self._note else line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        if error_type is None:
            self._write_line()


def track(items: Iterable[T], title: str, total: int, unit: str) -> Iterator[T]:
    """Yield `items`, showing progress."""
    with Progress(title, total, unit) as progress:
        for done, item in enumerate(items, start=1):
            progress.show(done)
            yield item
