"""Schedules: what the one loop feeds the network, at what rate, and until when.

Training goes in *rounds*. A schedule's `state` is JSON, and with the optimiser and the weights it
is all that a resumed run needs: batches depend only on the seed and the step.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from hsiscale.models.base import Network, channels_last
from hsiscale.training.crops import CROP, CropSampler, Disturbances
from hsiscale.training.holdout import Role
from hsiscale.training.patches import (
    HINTED_ROLES,
    UNLABELLED,
    Batch,
    PatchSet,
    mirrored,
    whole_patches,
)
from hsiscale.training.recipes import Recipe
from hsiscale.training.team import Team
from hsiscale.training.validation import validate

# A step's learning rate, and a way to draw this worker's share of its batch.
Step = tuple[float, Callable[[], Batch]]


class Schedule(ABC):
    """`state["validation"]` ends as the model's validation, or None if no ground was held out.

    Its patches need a `margin` of context, and by the end it has learned from `final_roles`.
    """

    unit: str
    margin: int
    final_roles: tuple[Role, ...]
    # How many of the loop's usual waits pass between checkpoints.
    checkpoint_spacing = 1

    def __init__(
        self, recipe: Recipe, patches: PatchSet, disturbances: Disturbances, seed: int, team: Team
    ) -> None:
        self.recipe, self.patches, self.disturbances = recipe, patches, disturbances
        self.seed, self.team = seed, team
        self.length = self.planned_length(recipe, patches)
        self.can_validate = len(patches.holding(Role.VALIDATION)) > 0
        self.state: dict[str, Any] = {"done": 0, "finished": False, "validation": None}
        self.best_weights: dict[str, Tensor] = {}

    @staticmethod
    @abstractmethod
    def planned_length(recipe: Recipe, patches: PatchSet) -> int:
        """The most that `state["done"]` will reach, in `unit`."""

    @staticmethod
    def takes_hints(recipe: Recipe) -> bool:
        return False

    def useful_threads(self, offered: int) -> int:
        return offered

    @abstractmethod
    def optimiser(self, network: Network) -> torch.optim.Optimizer: ...

    @abstractmethod
    def next_round(self) -> Iterator[Step]: ...

    @abstractmethod
    def end_round(self, network: Network) -> dict[str, Any]:
        """Advance the state, and return the round's figures for the history."""

    def loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each term of the loss summed over this worker's share, and what makes it a mean."""
        total = torch.nn.functional.cross_entropy(
            logits, targets, ignore_index=UNLABELLED, reduction="sum"
        )
        return total, (targets != UNLABELLED).sum()

    def _my_share(self, slots: Sequence[Any], draw: Callable[[Any], Batch]) -> Callable[[], Batch]:
        def draw_share() -> Batch:
            mine = self.team.share(slots)
            batch = draw(mine or slots[:1])
            if not mine:  # it must still take the step, or the others would wait for it
                batch.targets.fill_(UNLABELLED)
            return batch

        return draw_share


class PlateauSchedule(Schedule):
    """The paper's: epochs of whole patches, slowing and stopping as validation stops improving."""

    unit, margin, final_roles = "epochs", 4, (Role.TRAIN,)
    slow_by, slow_after, slowest, stop_after = 0.8, 10, 1e-6, 50

    @staticmethod
    def planned_length(recipe: Recipe, patches: PatchSet) -> int:
        return int(recipe["epochs"])

    def optimiser(self, network: Network) -> torch.optim.Optimizer:
        return torch.optim.Adam(network.parameters(), fused=True)

    @property
    def rate(self) -> float:
        return float(self.state.get("rate", self.recipe["learning_rate"]))

    def next_round(self) -> Iterator[Step]:
        random = np.random.default_rng([self.seed, self.state["done"]])
        order = random.permutation(self.patches.holding(Role.TRAIN)).tolist()
        size = self.recipe["batch_size"]
        for start in range(0, len(order), size):
            yield self.rate, self._my_share(order[start : start + size], self._draw)

    def _draw(self, numbers: Sequence[int]) -> Batch:
        loaded = [self.patches.load(number) for number in numbers]
        return whole_patches(loaded, Role.TRAIN, with_margin=False)

    def end_round(self, network: Network) -> dict[str, Any]:
        state = self.state
        role = Role.VALIDATION if self.can_validate else Role.TRAIN
        judged = validate(network, self.patches, self.team, role=role, with_margin=False)
        state["done"] += 1
        if not self.best_weights or judged.loss < state["best_loss"]:
            state |= {"best_loss": judged.loss, "best_at": state["done"]}
            state["validation"] = asdict(judged) if self.can_validate else None
            self.best_weights = {key: value.clone() for key, value in network.state_dict().items()}
        waited = state["done"] - state["best_at"]
        if waited and waited % self.slow_after == 0:
            state["rate"] = max(self.rate * self.slow_by, min(self.slowest, self.rate))
        if waited >= self.stop_after or state["done"] == self.length:
            state["finished"] = True
            network.load_state_dict(self.best_weights)
        return judged.figures() if self.can_validate else {}


class CycleSchedule(Schedule):
    """The default's: a cycle without the held-out ground, which is then judged, and one on all."""

    unit, margin = "steps", CROP // 2
    first_roles, final_roles = HINTED_ROLES
    first_share, warm_up, steps_per_round = 0.45, 0.15, 50
    smoothing, weight_decay, statistics_batches = 0.05, 0.05, 24

    @staticmethod
    def planned_length(recipe: Recipe, patches: PatchSet) -> int:
        if recipe["steps"] is not None:
            return int(recipe["steps"])
        # More ground needs more steps, and more labels on the same ground don't. But a few labels
        # are soon learned, however far apart they lie.
        steps = min(600 * len(patches.counts) ** 0.5, 46 * patches.counts.sum() ** 0.5)
        return int(np.clip(round(steps, -2), 1500, 20_000))

    @staticmethod
    def takes_hints(recipe: Recipe) -> bool:
        """A shorter run would end sooner than its teacher could be fitted."""
        return recipe["steps"] is None or recipe["steps"] >= 200

    def useful_threads(self, offered: int) -> int:
        """Its steps are so small that more threads mostly wait, and on a busy machine, for long."""
        return min(max(int(self.recipe["batch_size"]) // self.team.size // 4, 1), offered)

    @property
    def _judged_at(self) -> int:
        return math.ceil(self.first_share * self.length) if self.can_validate else 0

    @property
    def _cycle(self) -> range:
        in_first = self.state["done"] < self._judged_at
        return range(self._judged_at) if in_first else range(self._judged_at, self.length)

    @property
    def _round(self) -> range:
        done = self.state["done"]
        return range(done, min(done + self.steps_per_round, self._cycle.stop))

    def optimiser(self, network: Network) -> torch.optim.Optimizer:
        groups = [
            {
                "params": [p for p in network.parameters() if (p.ndim > 1) == decays],
                "weight_decay": self.weight_decay * decays,
            }
            for decays in (True, False)
        ]
        return torch.optim.AdamW(groups, fused=True)

    @property
    def _roles(self) -> tuple[Role, ...]:
        return self.first_roles if self.state["done"] < self._judged_at else self.final_roles

    def _batches(self, steps: range) -> Iterator[Callable[[], Batch]]:
        sampler = CropSampler(self.patches, self._roles, self.disturbances)
        for step in steps:
            seeds = [(self.seed, step, slot) for slot in range(self.recipe["batch_size"])]
            yield self._my_share(seeds, sampler.batch)

    def next_round(self) -> Iterator[Step]:
        cycle, steps = self._cycle, self._round
        pixels = torch.from_numpy(self.patches.pixels(self._roles).sum(axis=0))
        self._class_weights = pixels.clamp(min=1).rsqrt().to(self.team.device)
        shapes = (self._shape((cycle.index(step) + 0.5) / len(cycle)) for step in steps)
        rates = (self.recipe["learning_rate"] * shape for shape in shapes)
        return zip(rates, self._batches(steps), strict=True)

    def _shape(self, along: float) -> float:
        if along < self.warm_up:
            return along / self.warm_up
        return (1 + math.cos(math.pi * (along - self.warm_up) / (1 - self.warm_up))) / 2

    def loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Two terms, for labels and for hints. A hint never counts for more than a label."""
        known = targets != UNLABELLED
        targets = targets[known]
        is_hint = targets < UNLABELLED
        classes = torch.where(is_hint, mirrored(targets), targets)
        surprises = -channels_last(logits)[known].log_softmax(1)
        own = surprises.gather(1, classes[:, None])[:, 0]
        weights = self._class_weights[classes] * ~is_hint
        smoothed = own.lerp(surprises.mean(1), self.smoothing)
        return (
            torch.stack([(smoothed * weights).sum(), (own * is_hint).sum()]),
            torch.stack([weights.sum(), is_hint.sum().maximum((~is_hint).sum())]),
        )

    def end_round(self, network: Network) -> dict[str, Any]:
        state = self.state
        if self._round.stop == self._cycle.stop:
            # Running statistics lag behind the weights, and rest on only the last few batches.
            batches = self._batches(range(min(self.statistics_batches, len(self._cycle) // 4 + 1)))
            update_bn((draw().spectra for draw in batches), network, self.team.device)
        state["done"] = self._round.stop
        state["finished"] = state["done"] == self.length
        if state["done"] != self._judged_at:
            return {}
        judged = validate(network, self.patches, self.team, role=Role.VALIDATION, with_margin=True)
        state["validation"] = asdict(judged)
        return judged.figures()
