"""A worker process that stays warm between tasks, and whose crash or hang its caller outlives.

The worker ends as soon as its input closes, which happens however the caller dies. A child of
multiprocessing would outlive a killed caller, and would import the user's script again.
"""

import contextlib
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import IO, Any, Self

import psutil

from hsiscale import progress
from hsiscale.engines.base import Outcome
from hsiscale.errors import HsiscaleError, PlacementError
from hsiscale.progress import log

_SECONDS_TO_END = 30
_SECONDS_BETWEEN_BEATS = 0.2
_ENDED = ("ended", None)

# Within a worker: what its tasks keep open for later ones. It is closed when the worker ends.
kept_open = contextlib.ExitStack()


class WorkerCrashed(HsiscaleError):
    """The worker's process ended in mid-task."""

    def __init__(self, status: int | None) -> None:
        super().__init__(
            f"The process that worked on it ended with status {status}. If memory ran out, lower "
            "workers or tile. Otherwise export its files again."
        )
        self.status = status


class WorkerStalled(HsiscaleError):
    """The worker neither logged nor made progress for too long, and was ended."""


class Worker:
    """Its process starts with the first task, and again after a crash or a stall."""

    def __init__(self, stall_seconds: float, log_level: int | None = None) -> None:
        self._stall_seconds, self._log_level = stall_seconds, log_level or log.getEffectiveLevel()
        self._process: subprocess.Popen[bytes] | None = None
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def call(self, task: Callable[[], Outcome]) -> Outcome:
        """The task and its outcome must pickle. Whatever it raises comes as `HsiscaleError`."""
        process = self._process or self._start()
        assert process.stdin is not None
        with contextlib.suppress(OSError):  # a worker that has ended says so below
            _send(process.stdin, task)
        while True:
            kind, content = self._next_message()
            if kind == "log":
                level, text, shown = content
                log.log(level, "%s", text, extra={"shown": shown})
            elif kind == "outcome":
                outcome: Outcome = content
                return outcome
            elif kind == "error":
                raise content
            elif kind == "ended":
                self.kill()
                raise WorkerCrashed(process.returncode)

    def _next_message(self) -> Any:
        # On Windows, one long wait would be deaf to Ctrl-C, and would count a laptop's sleep.
        waited = 0.0
        while waited < self._stall_seconds:
            with contextlib.suppress(queue.Empty):
                return self._messages.get(timeout=_SECONDS_BETWEEN_BEATS)
            waited += _SECONDS_BETWEEN_BEATS
        self.kill()
        raise WorkerStalled(
            f"It made no progress for {self._stall_seconds:g} s. Check that its files can be read, "
            "or raise stall_seconds."
        )

    def kill(self) -> None:
        """End the worker and all that it started, such as an embedded Ray."""
        process, self._process = self._process, None
        if process is None:
            return
        family = []
        with contextlib.suppress(psutil.Error):
            if process.poll() is None:
                family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()
        # A process that waits for a dead network drive cannot even be killed.
        with contextlib.suppress(subprocess.TimeoutExpired, OSError):
            process.wait(_SECONDS_TO_END)
            assert process.stdin is not None
            process.stdin.close()

    def _start(self) -> subprocess.Popen[bytes]:
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        if (ray := sys.modules.get("ray")) and ray.is_initialized():
            environment["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
        serve = f"from {__name__} import serve; serve({self._log_level})"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", serve],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )
        messages = self._messages = queue.SimpleQueue()
        arguments = self._process.stdout, messages.put, lambda: messages.put(_ENDED)
        threading.Thread(target=_receive, args=arguments, daemon=True).start()
        return self._process

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None and self._process is not None:
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    assert self._process.stdin is not None
                    _send(self._process.stdin, None)
                    self._process.wait(_SECONDS_TO_END)
        finally:
            self.kill()


def _send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _receive(pipe: IO[bytes], deliver: Callable[[Any], None], at_end: Callable[[], Any]) -> None:
    try:
        with pipe, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                deliver(pickle.load(pipe))
    finally:
        at_end()


class _Caller(logging.Handler):
    """The worker's end of the pipe."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__()
        self._pipe, self._sending, self._last_beat = pipe, threading.Lock(), 0.0

    def tell(self, kind: str, content: Any = None) -> None:
        with self._sending:
            try:
                _send(self._pipe, (kind, content))
            except OSError:
                os._exit(1)

    def emit(self, record: logging.LogRecord) -> None:
        self.tell("log", (record.levelno, record.getMessage(), getattr(record, "shown", True)))

    def beat(self) -> None:
        if time.monotonic() - self._last_beat > _SECONDS_BETWEEN_BEATS:
            self._last_beat = time.monotonic()
            self.tell("beat")


def serve(log_level: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller ends this process on Ctrl-C
    requests, caller = os.fdopen(os.dup(0), "rb"), _Caller(os.fdopen(os.dup(1), "wb"))
    # Libraries and their own processes must neither read, write nor hold on to the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    log.handlers[:] = [caller]
    log.setLevel(log_level)
    progress.watchers.append(caller.beat)
    tasks: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
    arguments = requests, tasks.put, lambda: os._exit(1)
    threading.Thread(target=_receive, args=arguments, daemon=True).start()
    with kept_open:
        while (task := tasks.get()) is not None:
            try:
                caller.tell("outcome", task())
            except Exception as error:
                caller.tell("error", _explained(error))
    os._exit(0)  # unloading torch takes a second, to no purpose


def _explained(error: Exception) -> HsiscaleError:
    """An `InputError` stays one only if the input is at fault, and not the way to it."""
    cause: BaseException | None = error
    while cause is not None and not (isinstance(cause, OSError) and _is_outage(cause)):
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, HsiscaleError) and not (cause or isinstance(error, PlacementError)):
        return error
    if isinstance(error, HsiscaleError | OSError):
        return HsiscaleError(str(error))
    log.info("%s", "".join(traceback.format_exception(error)).rstrip())
    return HsiscaleError(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")


def _is_outage(error: OSError) -> bool:
    """Libraries also raise `OSError` for damaged files, but with no number from the system."""
    return error.errno is not None or isinstance(error, ConnectionError | PermissionError)
