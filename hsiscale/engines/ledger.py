"""The record of which worker is on which item, kept by one actor beside the driver.

Ray Data retries a crashed task for ever, waits for a stuck one for ever, and lets tasks run on
after a failure. So workers ask the ledger before each item, and the driver reads it while it waits.
"""

import contextlib
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import psutil

# One or two deaths may be lost nodes. Three on one item are the item's doing.
MOST_DEATHS = 3
SECONDS_TO_END_A_WORKER = 60


class Worker(NamedTuple):
    node: str
    pid: int
    born: float


def end_worker(worker: Worker) -> None:
    """Run on the worker's own node."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(worker.pid)
        if process.create_time() == worker.born:
            process.kill()
            deadline = time.monotonic() + SECONDS_TO_END_A_WORKER
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


class Standing(NamedTuple):
    """`seconds` is the age of the oldest running item, or else the time since anything happened."""

    running: set[Worker]
    seconds: float
    seconds_without_news: float


@dataclass
class _Page:
    work: bytes
    is_open: bool = True
    running: dict[int, tuple[Worker, float]] = field(default_factory=dict)
    deaths: Counter[int] = field(default_factory=Counter)
    last_news: float = field(default_factory=time.monotonic)


class Ledger:
    """Has a page for each `map` that is under way."""

    def __init__(self) -> None:
        self._pages: dict[str, _Page] = {}

    def open(self, name: str, work: bytes) -> None:
        self._pages[name] = _Page(work)

    def work(self, name: str) -> bytes:
        return self._pages[name].work

    def move(
        self, name: str, worker: Worker, ended: int | None, begins: int | None
    ) -> Literal["go", "stop", "deadly"]:
        """Note that a worker has ended one item, and answer whether it may begin another."""
        if (page := self._pages.get(name)) is None:
            return "stop"
        page.last_news = time.monotonic()
        if ended is not None:
            page.running.pop(ended, None)
        if begins is None:
            return "stop"
        if page.running.pop(begins, None):  # begun before, and never ended
            page.deaths[begins] += 1
        if not page.is_open:
            return "stop"
        if page.deaths[begins] >= MOST_DEATHS:
            return "deadly"
        page.running[begins] = worker, page.last_news
        return "go"

    def standing(self, name: str) -> Standing:
        page = self._pages[name]
        since = min((began for _, began in page.running.values()), default=page.last_news)
        running, now = {worker for worker, _ in page.running.values()}, time.monotonic()
        return Standing(running, now - since, now - page.last_news)

    def close(self, name: str) -> set[Worker]:
        """Let no more items begin. Returns the workers that are still on one."""
        self._pages[name].is_open = False
        return self.standing(name).running

    def forget(self, name: str) -> None:
        del self._pages[name]
