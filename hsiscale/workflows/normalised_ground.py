"""Reading a patch of training ground as the network will see it."""

from dataclasses import dataclass
from functools import cached_property

import torch

from hsiscale.features.per_pixel import FoldedProduct, Normaliser
from hsiscale.grid import Window
from hsiscale.training.holdout import Role
from hsiscale.training.patches import UNLABELLED, Patch
from hsiscale.workflows.training_ground import TrainingGround


@dataclass(frozen=True, eq=False)
class NormalisedGround:
    ground: TrainingGround
    normaliser: Normaliser
    margin: int

    def window(self, index: int) -> Window:
        return self.ground.patches[index][1].grown(self.margin)

    def corner(self, index: int) -> tuple[int, int, int]:
        """The patch's cube, and the row and column at which its margin starts."""
        window = self.window(index)
        return self.ground.patches[index][0], window.row, window.col

    @torch.no_grad()
    def patch(self, index: int) -> Patch:
        """No data has neither a label nor a role."""
        number, window = self.ground.patches[index][0], self.window(index)
        cube, product = self.ground.cubes[number].cube, self._products[number]
        inside = window & cube.grid.window
        spectra = torch.zeros(*window.shape, product.width)
        product(cube.reflectance.read(inside), spectra[inside.within(window)])
        labels, roles = self.ground.read(number, window)
        missing = spectra[..., -1].numpy() == 0
        labels[missing], roles[missing] = UNLABELLED, Role.UNUSED
        return Patch(spectra.numpy(), labels, roles)

    @cached_property
    def _products(self) -> list[FoldedProduct]:
        return [
            FoldedProduct(each.cube.bands, each.resampling, self.normaliser, each.level)
            for each in self.ground.cubes
        ]
