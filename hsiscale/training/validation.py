"""Judging a network on held-out ground, and calibrating its confidence there."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsiscale.models.base import Network, channels_last
from hsiscale.training.holdout import Role
from hsiscale.training.patches import PatchSet, whole_patches
from hsiscale.training.team import Team

_TEMPERATURES = np.geomspace(0.2, 5, 29)
_PATCHES_AT_ONCE = 4
_CALIBRATION_PIXELS_PER_BATCH = 2048
# Doubt worth this many pixels keeps a few lucky ones from making every pixel certain.
_PRIOR_PIXELS = 2
# With this many held-out pixels, the temperature goes half-way from 1 to the one that fits them.
_HALF_TRUSTED = 200


@dataclass(frozen=True)
class Validation:
    """`confusion` is (true class, predicted class). Dividing logits by `temperature` makes the
    best class's probability its chance of being right."""

    loss: float
    confusion: list[list[int]]
    temperature: float

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / np.sum(self.confusion))

    def figures(self) -> dict[str, Any]:
        return {"validation_loss": self.loss, "validation_oa": self.accuracy}


@torch.no_grad()
def validate(
    network: Network, patches: PatchSet, team: Team, *, role: Role, with_margin: bool
) -> Validation:
    team.adopt_leaders_statistics(network)
    network.eval()
    classes = patches.classes
    confusion = torch.zeros(classes * classes, dtype=torch.int64, device=team.device)
    loss = torch.zeros((), dtype=torch.float64, device=team.device)
    calibration = torch.zeros(3, len(_TEMPERATURES), dtype=torch.float64, device=team.device)
    mine = team.share(patches.holding(role).tolist())
    for start in range(0, len(mine), _PATCHES_AT_ONCE):
        loaded = [patches.load(number) for number in mine[start : start + _PATCHES_AT_ONCE]]
        batch = whole_patches(loaded, role, with_margin=with_margin).to(team.device)
        judged = batch.targets >= 0
        logits = channels_last(network(batch.spectra, batch.gabor))[judged]
        targets = batch.targets[judged]
        loss += torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
        confusion += torch.bincount(targets * classes + logits.argmax(1), minlength=classes**2)
        calibration += _calibration_sums(logits, targets)
    network.train()
    confusion, loss, calibration = (team.total(each) for each in (confusion, loss, calibration))
    pixels = int(confusion.sum())
    # The Brier score of the best class's probability, against outcomes softened by the prior.
    squares, when_right, confidences = calibration.cpu().numpy()
    doubt = _PRIOR_PIXELS / (pixels + _PRIOR_PIXELS)
    brier = squares - 2 * ((1 - doubt) * when_right + doubt * confidences / 2)
    temperature = float(_TEMPERATURES[brier.argmin()] ** (pixels / (pixels + _HALF_TRUSTED)))
    return Validation(float(loss) / pixels, confusion.view(classes, -1).tolist(), temperature)


def _calibration_sums(logits: Tensor, targets: Tensor) -> Tensor:
    every = -(-len(logits) // _CALIBRATION_PIXELS_PER_BATCH)
    logits, targets = logits[::every], targets[::every]
    right = logits.argmax(1) == targets
    best = torch.stack([(logits / each).softmax(1).amax(1) for each in _TEMPERATURES.tolist()])
    return every * torch.stack([best.square().sum(1), best[:, right].sum(1), best.sum(1)])
