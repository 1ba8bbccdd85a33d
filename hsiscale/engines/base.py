"""What every engine offers."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Engine(Protocol):
    @property
    def device(self) -> str:
        """Where networks run: "cpu" or "cuda"."""

    @property
    def workers(self) -> int:
        """How many tasks run at once."""

    def map(
        self,
        task: Callable[[Item], Outcome],
        items: Sequence[Item],
        *,
        on_device: bool = False,
        long: bool = False,
    ) -> Iterator[Outcome]:
        """Run `task` on each item, on one core each, and yield the outcomes in any order.

        The task and the sequence must pickle small, and a task may run twice. One copy of the task
        serves many items, from several threads. `on_device` tasks run where `device` is. `long`
        ones may take hours, and share no GPU. Once it has raised an error, no task is running.
        """

    def run_training(self, loop: Callable[[], None]) -> None:
        """Run `loop` on each training worker, with torch.distributed set up if there are several.

        A worker that dies has `loop` started again on all of them.
        """


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy's other threads gain nothing on our small matrices, and go on spinning afterwards."""
    with threadpool_limits(1, user_api="blas"):
        yield


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
