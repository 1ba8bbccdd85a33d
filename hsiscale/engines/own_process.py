"""Running a task in a new process, so that its memory and its random numbers are its own.

multiprocessing would import the user's script again, and its children outlive a killed parent.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable

import psutil

from hsiscale.engines.base import Outcome
from hsiscale.errors import HsiscaleError
from hsiscale.progress import log

_SECONDS_BETWEEN_LOOKS = 0.1


def in_own_process(task: Callable[[], Outcome], log_level: int) -> Outcome:
    """The task and its outcome must pickle."""
    command = [sys.executable, "-P", "-m", __name__, str(os.getpid())]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    request = pickle.dumps((task, log_level))
    ran = subprocess.run(command, input=request, stdout=subprocess.PIPE, env=environment)
    if ran.returncode:
        raise HsiscaleError(
            f"Its process ended with status {ran.returncode}. If it ran out of memory, "
            "lower --set batch_size or --workers."
        )
    outcome: Outcome
    outcome, error = pickle.loads(ran.stdout)
    if error is not None:
        raise error
    return outcome


def _serve(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process on Ctrl-C
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # what a library prints must not mix with the answer
        task, level = pickle.load(sys.stdin.buffer)
        log.setLevel(level)
        try:
            pickle.dump((task(), None), answer)
        except (HsiscaleError, OSError) as error:
            pickle.dump((None, error), answer)


def _end_with(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
