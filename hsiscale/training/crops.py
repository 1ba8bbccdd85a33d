"""The default recipe's batches: class-balanced crops, turned, mixed and made noisy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from hsiscale.grid import Window
from hsiscale.training.holdout import Role
from hsiscale.training.patches import Batch, PatchSet

CROP = 64
# A crop's anchor pixel is at least this far inside it.
_INSET = 8
_MIXED_SHARE = 0.5
_NOISY_SHARE = 0.5

Crop = tuple[NDArray[np.float32], NDArray[np.int16]]


@dataclass(frozen=True, eq=False)
class Disturbances:
    """Matrices that turn unit normals into changes of a normalised spectrum: `noise` for each
    pixel, and `light` for a whole crop."""

    noise: NDArray[np.float32]
    light: NDArray[np.float32]


class CropSampler:
    def __init__(
        self, patches: PatchSet, roles: tuple[Role, ...], disturbances: Disturbances
    ) -> None:
        self.patches, self.roles, self.disturbances = patches, roles, disturbances
        self._running = patches.pixels(roles).cumsum(axis=0).T.copy()

    def batch(self, seeds: Sequence[Sequence[int]]) -> Batch:
        """One crop for each seed, which alone decides it, whichever worker draws it."""
        spectra, targets = zip(
            *(self._augmented(np.random.default_rng(s)) for s in seeds), strict=True
        )
        return Batch(torch.from_numpy(np.stack(spectra)), torch.from_numpy(np.stack(targets)))

    def _augmented(self, random: np.random.Generator) -> Crop:
        spectra, targets = self._crop(random)
        if random.random() < _MIXED_SHARE:
            # Other ground next to a field keeps the network from learning it by its neighbours.
            other_spectra, other_targets = self._crop(random)
            swapped = _smooth_mask(random)
            spectra[swapped], targets[swapped] = other_spectra[swapped], other_targets[swapped]
        noise, light = self.disturbances.noise, self.disturbances.light
        change = random.standard_normal(len(light), np.float32) @ light
        if random.random() < _NOISY_SHARE:
            normals = random.standard_normal((CROP, CROP, len(noise)), np.float32)
            change = change + normals @ (noise * np.float32(random.random()))
        spectra[..., :-1] += change * spectra[..., -1:]
        return spectra, targets

    def _crop(self, random: np.random.Generator) -> Crop:
        present = np.flatnonzero(self._running[:, -1])
        label = random.choice(present)
        nth = random.integers(self._running[label, -1])
        patch = self.patches.load(int(np.searchsorted(self._running[label], nth, side="right")))
        targets = patch.targets_with_hints(self.roles)
        anchors = np.argwhere(targets[patch.core.slices] == label)
        anchor = random.choice(anchors) + patch.core.row
        corner = (anchor - random.integers(_INSET, CROP - _INSET, 2)).clip(0, len(targets) - CROP)
        window = Window(corner[0], corner[1], CROP, CROP).slices
        turns, flip = int(random.integers(4)), random.choice([1, -1])
        return (
            np.rot90(patch.spectra[window], turns)[::flip].copy(),
            np.rot90(targets[window], turns)[::flip].copy(),
        )


def _smooth_mask(random: np.random.Generator) -> NDArray[np.bool_]:
    coarse = torch.from_numpy(random.standard_normal((1, 1, 4, 4), np.float32))
    return (torch.nn.functional.interpolate(coarse, CROP, mode="bicubic")[0, 0] > 0.3).numpy()
