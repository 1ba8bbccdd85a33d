"""From logits and features to a class, a confidence and whether the pixel is familiar."""

from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from hsiscale.inference.familiarity import Familiarity
from hsiscale.inference.tile_map import CONFIDENCE_STEPS

# Below this, exp gives denormal floats, which are slow and count for nothing.
_LEAST_LOGIT = -30.0


class Decider:
    def __init__(self, temperature: float, familiarity: Familiarity) -> None:
        self._sharpness = 1 / temperature
        self._familiarity = familiarity

    def to(self, device: str) -> Self:
        self._familiarity = self._familiarity.to(device)
        return self

    def __call__(self, logits: Tensor, features: Tensor) -> list[NDArray[Any]]:
        """`logits` is (class, y, x) and is overwritten. `features` is (y, x, feature)."""
        logits = logits.float().contiguous()
        odds = logits.sub_(logits.amax(0)).mul_(self._sharpness).clamp_(min=_LEAST_LOGIT).exp_()
        confidence = (CONFIDENCE_STEPS / odds.sum(0)).round_()
        unfamiliar = self._familiarity.distance(features) > self._familiarity.limit
        return [each.cpu().numpy() for each in (_index_of_best(odds), confidence, unfamiliar)]


def _index_of_best(odds: Tensor) -> Tensor:
    """argmax, which torch doesn't vectorise, by way of amax, which it does.

    The best class has odds of exactly 1, and all lower odds round down to 0.
    """
    numbers = torch.arange(len(odds), dtype=odds.dtype, device=odds.device)
    return odds.floor_().mul_(numbers[:, None, None]).amax(0)
