"""The engine that maps on Ray Data and trains on Ray Train."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import ray

from hsiscale.engines.base import Item, Outcome
from hsiscale.engines.ray_map import Terms, map_on_ray
from hsiscale.errors import InputError, PlacementError
from hsiscale.progress import log

# Long enough for a cloud to boot a GPU node and pull its image.
SECONDS_TO_WAIT_FOR_WORKERS = 20 * 60
# Far longer than any tile takes, with all of S3's retries.
SECONDS_FOR_AN_ITEM = 30 * 60
# An autoscaler doesn't tell Ray its limits, so a cluster that scales from zero states them here.
MOST_GPUS_VARIABLE = "HSISCALE_MAX_GPUS"
# One core cannot read and unpack pixels as fast as a GPU maps them.
TASKS_PER_GPU = 4
_MOST_TRAINING_CORES = 8

# Ray's advice on its own tuning is of no use to someone who wants a map.
warnings.filterwarnings("ignore", module=r"ray\.(data|train)\.")


class RayEngine:
    def __init__(self, workers: int | None, device: str) -> None:
        self._asked_workers = workers
        self.device = {"auto": "cuda" if self._most_gpus else "cpu"}.get(device, device)
        if self.device == "cuda":
            self._require_gpus(1, "--device cuda was given", "Use --device cpu")

    @cached_property
    def _most_gpus(self) -> int:
        """Those that the cluster has, or can start."""
        stated = os.environ.get(MOST_GPUS_VARIABLE, "0").strip() or "0"
        if not stated.isdecimal():
            raise InputError(f"{MOST_GPUS_VARIABLE} is {stated!r}. Set it to a whole number.")
        return _capacity("GPU") if _on_loopback() else max(_capacity("GPU"), int(stated))

    def _require_gpus(self, count: int, request: str, cure: str) -> None:
        if count <= self._most_gpus:
            return
        found = f"only {self._most_gpus}" if self._most_gpus else "no"
        growth = f", add GPU nodes, or set {MOST_GPUS_VARIABLE} to the number that it can start"
        raise PlacementError(
            f"{request}, but Ray finds {found} GPU{'s' * (self._most_gpus > 1)} "
            + (f"here. {cure}." if _on_loopback() else f"in this cluster. {cure}{growth}.")
        )

    @property
    def workers(self) -> int:
        if self.device == "cuda":
            return self._asked_workers or self._most_gpus * TASKS_PER_GPU
        return self._asked_workers or max(_capacity("CPU"), 1)

    def map(
        self,
        task: Callable[[Item], Outcome],
        items: Sequence[Item],
        *,
        on_device: bool = False,
        long: bool = False,
    ) -> Iterator[Outcome]:
        if not items:
            return iter(())
        resources: dict[str, float] = {"num_cpus": 1}
        if on_device and self.device == "cuda":
            resources["num_gpus"] = 1 if long else 1 / TASKS_PER_GPU
        if not _capacity("GPU" if "num_gpus" in resources else "CPU"):
            log.info("Waiting for the cluster to start a worker")
        # Tasks that wait keep the workers busy, and make an autoscaler add nodes.
        slots = self._asked_workers or max(self.workers, 2 * _capacity("CPU"))
        limit = math.inf if long else SECONDS_FOR_AN_ITEM
        return map_on_ray(task, items, Terms(slots, resources, limit, SECONDS_TO_WAIT_FOR_WORKERS))

    def run_training(self, loop: Callable[[], None]) -> None:
        from hsiscale.engines.ray_training import train_on_ray

        on_gpu = self.device == "cuda"
        # On CPUs, one process with several threads is as fast as several processes.
        workers = self._asked_workers or (max(_capacity("GPU"), 1) if on_gpu else 1)
        if on_gpu:
            self._require_gpus(workers, f"--workers is {workers}", "Ask for fewer")
        train_on_ray(
            loop,
            workers=workers,
            cores=1 if on_gpu else _cores_each(workers),
            on_gpu=on_gpu,
            on_loopback=_on_loopback(),
            patience_s=SECONDS_TO_WAIT_FOR_WORKERS,
        )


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
