"""Running the training loop on Ray Train."""

import logging
import os
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import ray.train
import torch
from ray.exceptions import RayError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
from ray.train.v2.api.config import FailureConfig

from hsiscale.engines.shipment import Shipment
from hsiscale.errors import HsiscaleError

_RESTARTS = 3


def train_on_ray(
    loop: Callable[[], None],
    *,
    workers: int,
    cores: float,
    on_gpu: bool,
    on_loopback: bool,
    patience_s: int,
) -> None:
    shipment, drivers_node = Shipment.of(loop), ray.get_runtime_context().get_node_id()

    def run_worker() -> None:
        torch.set_num_threads(max(int(cores), 1))
        shipment.unpack(on_another_node=ray.get_runtime_context().get_node_id() != drivers_node)()

    waiting = {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(patience_s)}
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    # The loop keeps its own checkpoints beside the model, so Ray's storage holds nothing of value.
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, waiting):
        trainer = _InterruptibleTrainer(
            run_worker,
            torch_config=_LoopbackConfig(folder=scratch) if on_loopback else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers, use_gpu=on_gpu, resources_per_worker={"CPU": cores}
            ),
            run_config=ray.train.RunConfig(
                name=f"hsiscale-{uuid.uuid4().hex}",
                storage_path=scratch,
                failure_config=FailureConfig(_RESTARTS, controller_failure_limit=0),
            ),
        )
        try:
            trainer.fit()
        except ray.train.ControllerError as error:
            raise HsiscaleError(
                f"Ray could not start {workers} training workers. Ask for fewer with --workers, "
                f"or for another --device. Ray said: {error}"
            ) from None
        except ray.train.WorkerGroupError as error:
            raise _first_cause(error) from None


def _first_cause(error: ray.train.WorkerGroupError) -> Exception:
    """When one worker fails, the others fail too, for want of it."""
    causes = error.worker_failures.values()
    for cause in causes:
        if isinstance(cause, HsiscaleError | OSError):
            return cause
    if any(isinstance(each, RayError | WorkerHealthCheckFailedError) for each in causes):
        return HsiscaleError(
            f"A training worker died {_RESTARTS + 1} times. If memory ran out, lower "
            "--set batch_size. Run the same command again to continue from the checkpoint."
        )
    return error


class _InterruptibleTrainer(TorchTrainer):
    def _register_sigint_handler(self, controller: Any) -> None:
        """Ray's handler hangs while workers are awaited, and stays installed after the run."""


class _LoopbackBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    """Workers meet through a file, because torch's TCP store listens on every interface."""

    def on_start(self, worker_group: Any, backend_config: "_LoopbackConfig") -> None:
        meeting = Path(backend_config.folder, uuid.uuid4().hex).as_uri()
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        if len(worker_group) > 1:
            worker_group.execute(_join_group, backend=backend, meeting=meeting)


def _join_group(backend: str, meeting: str) -> None:
    context = ray.train.get_context()
    torch.distributed.init_process_group(
        backend, meeting, rank=context.get_world_rank(), world_size=context.get_world_size()
    )


@dataclass
class _LoopbackConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _LoopbackBackend
