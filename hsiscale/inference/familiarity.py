"""How far a pixel lies from all that a model was trained on."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from hsiscale.features.products import linear


@dataclass(frozen=True, eq=False)
class Familiarity:
    """Distance to the nearest of some `prototypes`, after `whitening` the network's features.

    `whitening` is (axis, feature), with its offset as the weight of the mask channel, and
    `prototypes` is (prototype, axis). Beyond a squared distance of `limit`, a pixel is unfamiliar.
    """

    whitening: Tensor
    prototypes: Tensor
    limit: float

    def to(self, device: str) -> "Familiarity":
        return Familiarity(self.whitening.to(device), self.prototypes.to(device), self.limit)

    @cached_property
    def _rows(self) -> Tensor:
        """|u - p|² is |u|² + (|p|² - 2 p·u), and one product gives both u and that bracket."""
        brackets = -2 * self.prototypes @ self.whitening
        brackets[:, -1] += self.prototypes.square().sum(1)
        return torch.cat([self.whitening, brackets])

    def distance(self, features: Tensor) -> Tensor:
        """The squared distance of each pixel of (..., feature)."""
        products = linear(self._rows, features.float().reshape(-1, features.shape[-1]))
        whitened, brackets = products.split([len(self.whitening), len(self.prototypes)])
        return (whitened.square_().sum(0) + brackets.amin(0)).view(features.shape[:-1])
