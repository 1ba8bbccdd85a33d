"""The engine that runs in this process, on a pool of threads."""

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cached_property
from itertools import islice

from hsiscale.engines.base import Item, Outcome, one_blas_thread, usable_cores
from hsiscale.errors import PlacementError

# By process and size: a forked process inherits the pools, but not their threads.
_idle_pools: dict[tuple[int, int], list[ThreadPoolExecutor]] = defaultdict(list)


class LocalEngine:
    def __init__(self, workers: int | None, device: str) -> None:
        self.workers = workers or usable_cores()
        self._asked_device = device

    @cached_property
    def device(self) -> str:
        if self._asked_device == "cpu":
            return "cpu"
        import torch

        if self._asked_device == "cuda" and not torch.cuda.is_available():
            raise PlacementError(
                "--device cuda was given, but torch finds no GPU here. "
                "Use --device cpu, or install a CUDA build of torch on a machine with a GPU."
            )
        return "cuda" if torch.cuda.is_available() else "cpu"

    def map(
        self,
        task: Callable[[Item], Outcome],
        items: Sequence[Item],
        *,
        on_device: bool = False,
        long: bool = False,
    ) -> Iterator[Outcome]:
        waiting = iter(items)
        running: set[Future[Outcome]] = set()
        with _threads_per_task(1), _lent_pool(self.workers) as pool:
            try:
                while True:
                    # A short queue keeps memory flat for any number of items.
                    room = 2 * self.workers - len(running)
                    running.update(pool.submit(task, item) for item in islice(waiting, room))
                    if not running:
                        return
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    for future in done:
                        yield future.result()
            finally:
                wait([future for future in running if not future.cancel()])

    def run_training(self, loop: Callable[[], None]) -> None:
        with _threads_per_task(self.workers):
            loop()


@contextlib.contextmanager
def _lent_pool(size: int) -> Iterator[ThreadPoolExecutor]:
    """Each thread keeps the memory that it has used, so new ones for each job would add to it."""
    idle = _idle_pools[os.getpid(), size]
    try:
        pool = idle.pop()
    except IndexError:
        pool = ThreadPoolExecutor(size)
    try:
        yield pool
    finally:
        idle.append(pool)


@contextlib.contextmanager
def _threads_per_task(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        # Ingest needs no torch, and importing it takes seconds.
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        restore.enter_context(one_blas_thread())
        yield
