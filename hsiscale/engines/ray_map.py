"""One `map` on Ray Data, which hands blocks of item numbers to warm workers."""

import contextlib
import functools
import logging
import pickle
import queue
import socket
import threading
import time
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import psutil
import ray
import ray.data
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hsiscale import progress
from hsiscale.engines.base import Item, Outcome
from hsiscale.engines.ledger import MOST_DEATHS, SECONDS_TO_END_A_WORKER, Ledger, Worker, end_worker
from hsiscale.engines.shipment import Shipment
from hsiscale.errors import HsiscaleError, StorageError

# Enough blocks to even out slow tasks, and few enough that scheduling them costs little.
_BLOCKS_PER_SLOT = 4
_MOST_ITEMS_PER_BLOCK = 256
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_TO_FINISH_AFTER_AN_ERROR = 3


@dataclass(frozen=True)
class Terms:
    """`slots` tasks are asked for at once, each with `resources`."""

    slots: int
    resources: dict[str, float]
    seconds_for_an_item: float
    seconds_for_workers: float


def map_on_ray(
    task: Callable[[Item], Outcome], items: Sequence[Item], terms: Terms
) -> Iterator[Outcome]:
    here = ray.get_runtime_context()
    node = here.get_node_id()
    runner = _Runner(_ledger_on(node, here.get_job_id()), uuid.uuid4().hex, node)
    pipeline = _Pipeline(_blocks(runner, len(items), terms), terms.slots)
    opened = runner.ledger.open.remote(runner.name, pickle.dumps(Shipment.of((task, items))))
    try:
        ray.get(opened)
        pipeline.start()
        while (batch := _next_batch(pipeline.batches, runner, terms)) is not None:
            if isinstance(batch, Exception):
                raise batch
            for outcome, error in map(pickle.loads, batch["outcome"]):
                if error is not None:
                    raise error
                yield outcome
    except RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise HsiscaleError(f"Ray failed: {cause} Check the cluster, and run again.") from None
    finally:
        if ray.is_initialized():
            _close(runner, pipeline)


@functools.lru_cache(maxsize=1)
def _ledger_on(node: str, job: str) -> Any:
    """A job starts one ledger, which ends with it."""
    return ray.remote(Ledger).options(**_pinned_to(node)).remote()


def _pinned_to(node: str) -> dict[str, Any]:
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _blocks(runner: "_Runner", count: int, terms: Terms) -> ray.data.Dataset:
    blocks = min(max(terms.slots * _BLOCKS_PER_SLOT, count // _MOST_ITEMS_PER_BLOCK), count)
    edges = pairwise(count * each // blocks for each in range(blocks + 1))
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    with ray.data.DataContext.current(context), warnings.catch_warnings(action="ignore"):
        spans = [{"first": first, "end": end} for first, end in edges]
        # Told of the resources outright, Ray Data would start a process for each GPU task, and
        # would ask for no more than the cluster has, so that it would hardly grow.
        return ray.data.from_items(spans, override_num_blocks=blocks).map_batches(
            runner.__call__,
            batch_size=None,
            compute=ray.data.TaskPoolStrategy(terms.slots),
            num_cpus=0,
            ray_remote_args_fn=lambda: dict(terms.resources),
        )


class _Pipeline(threading.Thread):
    """Ray Data's iterator can neither time out nor be stopped while it waits. This can.

    `batches` gets each batch, and then None or an exception.
    """

    def __init__(self, blocks: ray.data.Dataset, room: int) -> None:
        super().__init__(daemon=True)
        self.batches: queue.Queue[Any] = queue.Queue(room)
        self._blocks, self._over = blocks, threading.Event()
        self._executor = blocks._create_executor()
        blocks._create_executor = lambda: self._executor  # type: ignore[method-assign]

    def run(self) -> None:
        try:
            for batch in self._blocks.iter_batches(batch_size=None, prefetch_batches=0):
                self._hand_over(batch)
            self._hand_over(None)
        except Exception as error:
            self._hand_over(error)

    def _hand_over(self, batch: Any) -> None:
        while not self._over.is_set():
            with contextlib.suppress(queue.Full):
                self.batches.put(batch, timeout=0.1)
                return

    def stop(self) -> None:
        """Cancels the tasks that wait. Unforced, it leaves their workers alive."""
        self._over.set()
        deadline = time.monotonic() + SECONDS_TO_END_A_WORKER
        while self.is_alive() and time.monotonic() < deadline:
            self._executor.shutdown(force=False)
            self.join(0.1)


def _next_batch(batches: queue.Queue[Any], runner: "_Runner", terms: Terms) -> Any:
    while True:
        with contextlib.suppress(queue.Empty):
            return batches.get(timeout=_SECONDS_BETWEEN_LOOKS)
        running, seconds, quiet = ray.get(runner.ledger.standing.remote(runner.name))
        if not running or quiet < 2 * _SECONDS_BETWEEN_LOOKS:
            for watcher in progress.watchers:  # a long block, or a node that boots, is no stall
                watcher()
        if running and seconds > terms.seconds_for_an_item:
            raise HsiscaleError(
                f"A task has been stuck for {seconds / 60:.0f} minutes. Check the workers' disks "
                "and network, and run again: finished work is kept."
            )
        if not running and seconds > terms.seconds_for_workers:
            kind = "GPU worker" if "num_gpus" in terms.resources else "worker"
            raise HsiscaleError(
                f"The cluster supplied no free {kind} in {seconds / 60:.0f} minutes. "
                "See `ray status` for the reason, and run again."
            )


def _close(runner: "_Runner", pipeline: _Pipeline) -> None:
    """When this returns, nothing of the map runs. Workers that finish in time stay warm."""
    deadline, busy = time.monotonic() + _SECONDS_TO_FINISH_AFTER_AN_ERROR, set()
    with contextlib.suppress(RayError):  # with no ledger, no item can begin
        while busy := ray.get(runner.ledger.close.remote(runner.name)):
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        runner.ledger.forget.remote(runner.name)
    pipeline.stop()
    ends = []
    for worker in busy:
        if worker.node == runner.drivers_node:
            end_worker(worker)
        else:
            ends.append(ray.remote(end_worker).options(**_pinned_to(worker.node)).remote(worker))
    if ends:
        ray.wait(ends, num_returns=len(ends), timeout=SECONDS_TO_END_A_WORKER)


@dataclass(frozen=True)
class _Runner:
    """Runs on a worker. Errors come back as outcomes, clear of Ray's wrapping and retries."""

    ledger: Any
    name: str
    drivers_node: str

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        process = psutil.Process()
        me = Worker(ray.get_runtime_context().get_node_id(), process.pid, process.create_time())
        elsewhere, outcomes, last = me.node != self.drivers_node, [], None
        try:
            for index in range(int(batch["first"][0]), int(batch["end"][-1])):
                answer = ray.get(self.ledger.move.remote(self.name, me, last, index))
                if answer == "stop":
                    raise HsiscaleError("The run was stopped.")
                if answer == "deadly":
                    raise HsiscaleError(
                        f"Task {index + 1} killed its worker {MOST_DEATHS} times. If memory ran "
                        "out, lower --tile or --workers. Otherwise its input may be damaged."
                    )
                last = index
                task, items = self._work(elsewhere)
                outcomes.append(pickle.dumps((task(items[index]), None)))
        except Exception as error:
            outcomes.append(pickle.dumps((None, _for_the_driver(error, elsewhere))))
        ray.get(self.ledger.move.remote(self.name, me, last, None))
        return {"outcome": outcomes}

    def _work(self, elsewhere: bool) -> Any:
        """A worker keeps the task between blocks, and with it whatever the task has prepared."""
        if self.name not in _kept:
            _kept.clear()
            shipment = pickle.loads(ray.get(self.ledger.work.remote(self.name)))
            _kept[self.name] = shipment.unpack(on_another_node=elsewhere)
        return _kept[self.name]


_kept: dict[str, Any] = {}


def _for_the_driver(error: Exception, elsewhere: bool) -> Exception:
    if isinstance(error, StorageError) and elsewhere:  # its settings may differ from the driver's
        return StorageError(f"On the worker {socket.gethostname()}: {error}")
    if isinstance(error, HsiscaleError | OSError):
        return error
    return RuntimeError(f"A task failed on a worker:\n{''.join(traceback.format_exception(error))}")
