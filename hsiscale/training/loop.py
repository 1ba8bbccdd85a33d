"""The one training loop. It runs the same in this process and on each of Ray Train's workers."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import psutil
import torch
from torch import Tensor

from hsiscale.inference.allocator import keep_freed_memory
from hsiscale.models import build_network
from hsiscale.models.base import Network
from hsiscale.training.checkpoint import Checkpoint, optimiser_tensors, restore_optimiser
from hsiscale.training.crops import Disturbances
from hsiscale.training.patches import Batch, PatchSet
from hsiscale.training.recipes import Recipe
from hsiscale.training.schedule_table import SCHEDULES
from hsiscale.training.schedules import Schedule, Step
from hsiscale.training.team import Team

SECONDS_BETWEEN_CHECKPOINTS = 5


class Journal(Protocol):
    """Where a run keeps its checkpoint and shows its progress. Every worker can read it."""

    def load(self) -> Checkpoint | None: ...

    def save(self, checkpoint: Checkpoint) -> None: ...

    def report(self, progress: dict[str, Any]) -> None: ...


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """Calling it trains to the end, from the journal's checkpoint if there is one.

    The last checkpoint holds the final `weights`, and notes with the schedule's `state`, the
    `history`, the `seconds` of training, and the leader's `waited_seconds` for batches and
    `peak_memory_bytes`.
    """

    recipe: Recipe
    shape: dict[str, Any]
    projection: Tensor | None
    patches: PatchSet
    disturbances: Disturbances
    seed: int
    device: str
    journal: Journal

    def __call__(self) -> None:
        team = Team(self.device)
        with torch.random.fork_rng([team.device] if self.device == "cuda" else []):
            self._train(team)

    def _train(self, team: Team) -> None:
        torch.manual_seed(self.seed)
        network = new_network(self.recipe, self.shape, self.projection)
        network.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        schedule = SCHEDULES[self.recipe.schedule](
            self.recipe, self.patches, self.disturbances, self.seed, team
        )
        torch.set_num_threads(schedule.useful_threads(torch.get_num_threads()))
        keep_freed_memory()
        stepper = _Stepper(network, schedule, team)
        notes: dict[str, Any] = {
            "history": [],
            "seconds": 0.0,
            "waited_seconds": 0.0,
            "peak_memory_bytes": 0,
        }
        if (checkpoint := self.journal.load()) is not None:
            notes = stepper.restore(checkpoint)
        last_saved = time.monotonic()
        while not schedule.state["finished"]:
            started = time.monotonic()
            # A network's dropout then repeats itself after a resume.
            seeds = np.random.SeedSequence([self.seed, schedule.state["done"], team.rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
            figures, waited = stepper.run_round()
            figures |= schedule.end_round(network)
            notes["waited_seconds"] += waited
            notes["seconds"] += time.monotonic() - started
            notes["peak_memory_bytes"] = max(notes["peak_memory_bytes"], stepper.peak_memory_bytes)
            done = schedule.state["done"]
            notes["history"].append({schedule.unit: done, "seconds": notes["seconds"], **figures})
            if not team.leads:
                continue
            self.journal.report({"done": done, **figures})
            wait = SECONDS_BETWEEN_CHECKPOINTS * schedule.checkpoint_spacing
            due = time.monotonic() - last_saved >= wait
            if due or schedule.state["finished"]:
                self.journal.save(stepper.checkpoint(notes | {"workers": team.size}))
                last_saved = time.monotonic()


def new_network(recipe: Recipe, shape: dict[str, Any], projection: Tensor | None) -> Network:
    network = build_network(recipe.network, shape)
    network.initialise(projection)
    return network


class _Stepper:
    """A network, its optimiser and its schedule: all that a checkpoint holds."""

    def __init__(self, network: Network, schedule: Schedule, team: Team) -> None:
        self._network, self._schedule, self._team = network, schedule, team
        self._shared = team.averaging_gradients(network)
        self._optimiser = schedule.optimiser(network)
        self._on_gpu = team.device.type == "cuda"
        self._scaler = torch.amp.GradScaler(team.device.type, enabled=self._on_gpu)
        self.peak_memory_bytes = 0

    def run_round(self) -> tuple[dict[str, Any], float]:
        """The round's figures, and the seconds for which it waited for batches."""
        losses, rate, waited, idle_since = [], 0.0, 0.0, time.monotonic()
        for rate, batch in _drawn_ahead(self._schedule.next_round()):
            waited += time.monotonic() - idle_since
            for group in self._optimiser.param_groups:
                group["lr"] = rate
            losses.append(self._step(batch.to(self._team.device)))
            idle_since = time.monotonic()
        loss = float(self._team.total(torch.stack(losses).mean()))
        return {"learning_rate": rate, "loss": loss}, waited

    def _step(self, batch: Batch) -> Tensor:
        # A T4 has fast float16 and no bfloat16. On CPUs, float32 is the one that is always fast.
        with torch.autocast("cuda", torch.float16, enabled=self._on_gpu):
            logits = self._shared(batch.spectra, batch.gabor)
        total, weight = self._schedule.loss(logits.float(), batch.targets)
        # Workers hold unequal numbers of labels, so each divides by the whole batch's weight.
        share = (total / self._team.total(weight.float()).clamp(min=1e-12)).sum()
        self._note_memory()
        self._optimiser.zero_grad()
        self._scaler.scale(share * self._team.size).backward()
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return share.detach()

    def _note_memory(self) -> None:
        if self._on_gpu:
            used = torch.cuda.max_memory_allocated()
        else:
            used = psutil.Process().memory_info().rss
        self.peak_memory_bytes = max(self.peak_memory_bytes, used)

    def checkpoint(self, notes: dict[str, Any]) -> Checkpoint:
        tensors = {
            "weights": self._network.state_dict(),
            "best": self._schedule.best_weights,
            "optimiser": optimiser_tensors(self._optimiser),
        }
        own = {"state": self._schedule.state, "scaler": self._scaler.state_dict()}
        return Checkpoint(tensors, notes | own)

    def restore(self, checkpoint: Checkpoint) -> dict[str, Any]:
        self._network.load_state_dict(checkpoint.tensors["weights"])
        restore_optimiser(self._optimiser, checkpoint.tensors.get("optimiser", {}))
        self._schedule.best_weights = checkpoint.tensors.get("best", {})
        self._schedule.state = checkpoint.notes["state"]
        if checkpoint.notes["scaler"]:
            self._scaler.load_state_dict(checkpoint.notes["scaler"])
        return checkpoint.notes


def _drawn_ahead(steps: Iterable[Step]) -> Iterator[tuple[float, Batch]]:
    """Draws each batch while the network works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        ready = None
        for rate, draw in steps:
            drawing = rate, pool.submit(draw)
            if ready is not None:
                yield ready[0], ready[1].result()
            ready = drawing
        if ready is not None:
            yield ready[0], ready[1].result()
