"""The engine that maps on Ray Data and trains on Ray Train."""

import contextlib
import logging
import math
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import ray
import ray.data
from ray.exceptions import GetTimeoutError

from hsiscale.engines.base import Item, Outcome
from hsiscale.errors import HsiscaleError, InputError

# Long enough for a cloud to boot a GPU node and pull its image.
SECONDS_TO_WAIT_FOR_WORKERS = 20 * 60
# Enough blocks to even out slow tasks, and few enough that scheduling them costs little.
_BLOCKS_PER_WORKER = 8
_MOST_ITEMS_PER_BLOCK = 256
_MOST_TRAINING_CORES = 8

# Ray's advice on its own tuning is of no use to someone who wants a map.
warnings.filterwarnings("ignore", module=r"ray\.(data|train)\.")


class RayEngine:
    def __init__(self, workers: int | None, device: str) -> None:
        self._asked_workers, self._asked_device = workers, device

    @cached_property
    def device(self) -> str:
        has_gpu = _capacity("GPU") > 0
        if self._asked_device == "cuda" and _on_loopback() and not has_gpu:
            raise InputError(
                "--device cuda was given, but Ray finds no GPU here. Use --device cpu."
            )
        if self._asked_device == "auto":
            return "cuda" if has_gpu else "cpu"
        return self._asked_device

    @property
    def workers(self) -> int:
        return self._asked_workers or max(_capacity("CPU"), 1)

    def map(
        self, task: Callable[[Item], Outcome], items: Sequence[Item], *, on_device: bool = False
    ) -> Iterator[Outcome]:
        if not items:
            return
        work = ray.put((task, items))
        blocks = max(self.workers * _BLOCKS_PER_WORKER, len(items) // _MOST_ITEMS_PER_BLOCK)
        with _quiet_ray_data():
            indices = ray.data.range(len(items), override_num_blocks=min(blocks, len(items)))
            if on_device and self.device == "cuda":
                # Actors keep the network on their GPU. Ray would start a process for each task.
                most = self._asked_workers or max(_capacity("GPU"), 1)
                outcomes = indices.map_batches(
                    _Runner,
                    fn_constructor_args=([work],),
                    batch_size=1,
                    num_gpus=1,
                    compute=ray.data.ActorPoolStrategy(min_size=1, max_size=most),
                )
            else:
                outcomes = indices.map_batches(
                    _Runner([work]).__call__,
                    batch_size=None,
                    compute=ray.data.TaskPoolStrategy(self._asked_workers),
                )
            try:
                for batch in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
                    for pickled in batch["outcome"]:
                        outcome, error = pickle.loads(pickled)
                        if error is not None:
                            raise error
                        yield outcome
            except GetTimeoutError:
                raise HsiscaleError(
                    "The cluster supplied no GPU worker in time. Add one, or use --device cpu."
                ) from None

    def run_training(self, loop: Callable[[], None]) -> None:
        from hsiscale.engines.ray_training import train_on_ray

        on_gpu = self.device == "cuda"
        gpus = _capacity("GPU") if on_gpu else 0
        # On CPUs, one process with several threads is as fast as several processes.
        workers = self._asked_workers or max(gpus, 1)
        if on_gpu and workers > gpus and _on_loopback():
            raise InputError(f"--workers is {workers}, but this machine has {gpus} GPUs.")
        train_on_ray(
            loop,
            workers=workers,
            cores=1 if on_gpu else _cores_each(workers),
            on_gpu=on_gpu,
            on_loopback=_on_loopback(),
            patience_s=SECONDS_TO_WAIT_FOR_WORKERS,
        )


class _Runner:
    def __init__(self, work: list[ray.ObjectRef]) -> None:  # Ray would fetch a bare reference
        self._work = work[0]

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        task, items = _fetched(self._work)
        outcomes = []
        for index in batch["id"]:
            try:
                outcomes.append(pickle.dumps((task(items[int(index)]), None)))
            except (HsiscaleError, OSError) as error:
                # Raised here, it would reach the user wrapped in Ray's tracebacks.
                outcomes.append(pickle.dumps((None, error)))
                break
        return {"outcome": outcomes}


@lru_cache(maxsize=1)
def _fetched(work: ray.ObjectRef) -> Any:
    """A worker keeps the task between blocks, and with it whatever the task has prepared."""
    return ray.get(work)


def _cores_each(workers: int) -> float:
    """More workers than cores share them, where asking for a core each could wait for ever."""
    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    if workers > sum(nodes) > 0:
        return math.floor(100 / math.ceil(workers / sum(nodes))) / 100
    return min(max(max(nodes) // workers, 1), _MOST_TRAINING_CORES)


def _on_loopback() -> bool:
    """Such a Ray is all on this machine, and no other node can ever join it."""
    return all(node["NodeManagerAddress"] == "127.0.0.1" for node in ray.nodes())


def _capacity(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


@contextlib.contextmanager
def _quiet_ray_data() -> Iterator[None]:
    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.wait_for_min_actors_s = SECONDS_TO_WAIT_FOR_WORKERS
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with ray.data.DataContext.current(context):
            yield
    finally:
        logger.setLevel(level)
