"""Running a task in a new process, so that its memory and its random numbers are its own."""

import math
from collections.abc import Callable

from hsiscale.engines.base import Outcome
from hsiscale.engines.supervised import Worker, WorkerCrashed
from hsiscale.errors import HsiscaleError


def in_own_process(task: Callable[[], Outcome], log_level: int) -> Outcome:
    """The task and its outcome must pickle."""
    try:
        with Worker(math.inf, log_level) as worker:
            return worker.call(task)
    except WorkerCrashed as crash:
        raise HsiscaleError(
            f"Its process ended with status {crash.status}. If it ran out of memory, "
            "lower --set batch_size or --workers."
        ) from None
