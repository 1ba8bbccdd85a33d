"""TransUNet's schedule, with the hybrid loss that is credited to HSI-TransUNet."""

import torch
from torch import Tensor

from hsiscale.models.base import Network, channels_last
from hsiscale.training.patches import UNLABELLED
from hsiscale.training.schedules import PlateauSchedule

_DICE_SMOOTHING = 1e-5


class PolynomialSchedule(PlateauSchedule):
    """SGD at a rate that decays to nothing. Every epoch is run, and the best one is kept."""

    stop_after = 2**31
    # A checkpoint is half a gigabyte.
    checkpoint_spacing = 120
    power, momentum, weight_decay = 0.9, 0.9, 1e-4

    def optimiser(self, network: Network) -> torch.optim.Optimizer:
        return torch.optim.SGD(
            network.parameters(), momentum=self.momentum, weight_decay=self.weight_decay
        )

    @property
    def rate(self) -> float:
        left = 1 - self.state["done"] / self.length
        return float(self.recipe["learning_rate"] * left**self.power)

    def loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Equal parts cross-entropy and the log-cosh of the Dice loss, on labelled pixels."""
        entropy, pixels = super().loss(logits, targets)
        labelled = targets != UNLABELLED
        chances = channels_last(logits)[labelled].softmax(1)
        truth = torch.zeros_like(chances).scatter_(1, targets[labelled][:, None], 1)
        overlap = 2 * (chances * truth).sum(0) + _DICE_SMOOTHING
        dice = 1 - (overlap / ((chances.square() + truth).sum(0) + _DICE_SMOOTHING)).mean()
        return (entropy + pixels * dice.cosh().log()) / 2, pixels
