"""Patches, and the batches that are drawn from them.

A patch is a 96×96 *core* that holds labels, with a margin of context around it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hsiscale.features.transfer import to_device
from hsiscale.grid import PATCH, Window
from hsiscale.training.holdout import Role

UNLABELLED = -1
# The ground that each layer of a patch's hints covers, and whose labels it was guessed from.
HINTED_ROLES = (Role.TRAIN,), (Role.TRAIN, Role.VALIDATION, Role.GAP)


def mirrored(indices: Any) -> Any:
    """Among targets, hints count down from UNLABELLED as labels count up. This goes both ways."""
    return 2 * UNLABELLED - indices


@dataclass(frozen=True, eq=False)
class Patch:
    """`spectra` is normalised, as (y, x, channel), with the mask of measured pixels last. `labels`
    holds class indices. `gabor` is the network's Gabor maps, if it has any, and `hints` the
    teachers' guesses, if labels are scarce."""

    spectra: NDArray[np.float32]
    labels: NDArray[np.int16]
    roles: NDArray[np.uint8]
    gabor: NDArray[np.float32] | None = None
    hints: NDArray[np.int16] | None = None

    @property
    def core(self) -> Window:
        margin = (len(self.labels) - PATCH) // 2
        return Window(margin, margin, PATCH, PATCH)

    def targets(self, roles: Sequence[Role]) -> NDArray[np.int16]:
        allowed = np.zeros(len(Role), bool)
        allowed[list(roles)] = True
        return np.where(allowed[self.roles], self.labels, np.int16(UNLABELLED))

    def targets_with_hints(self, roles: tuple[Role, ...]) -> NDArray[np.int16]:
        targets = self.targets(roles)
        if self.hints is None:
            return targets
        return np.where(targets >= 0, targets, mirrored(self.hints[HINTED_ROLES.index(roles)]))

    def counts(self, classes: int) -> NDArray[np.int64]:
        """The core's labelled pixels, as (role, class)."""
        labels, roles = self.labels[self.core.slices], self.roles[self.core.slices]
        cells = roles[labels >= 0].astype(np.int64) * classes + labels[labels >= 0]
        return np.bincount(cells, minlength=len(Role) * classes).reshape(len(Role), classes)


@dataclass(frozen=True, eq=False)
class PatchSet:
    """`counts` is (patch, role, class), and `load` gives a patch by its number."""

    counts: NDArray[np.int64]
    load: Callable[[int], Patch]

    @property
    def classes(self) -> int:
        return int(self.counts.shape[2])

    def pixels(self, roles: Sequence[Role]) -> NDArray[np.int64]:
        """Labelled pixels with any of `roles`, as (patch, class)."""
        return np.asarray(self.counts[:, list(roles)].sum(axis=1))

    def holding(self, role: Role) -> NDArray[np.intp]:
        return np.flatnonzero(self.pixels([role]).any(axis=1))


@dataclass(frozen=True, eq=False)
class Batch:
    spectra: Tensor
    targets: Tensor
    gabor: Tensor | None = None

    def to(self, device: torch.device) -> "Batch":
        gabor = None if self.gabor is None else to_device(self.gabor, device)
        return Batch(to_device(self.spectra, device), to_device(self.targets, device).long(), gabor)


def whole_patches(patches: Sequence[Patch], role: Role, *, with_margin: bool) -> Batch:
    """Stored patches as they are. Only their cores have targets, so no pixel counts twice."""
    whole, core = Window(0, 0, *patches[0].labels.shape), patches[0].core
    kept = whole if with_margin else core
    targets = np.full((len(patches), *kept.shape), UNLABELLED, np.int16)
    for target, patch in zip(targets, patches, strict=True):
        target[core.within(kept)] = patch.targets([role])[core.slices]
    spectra = np.stack([patch.spectra[kept.slices] for patch in patches])
    maps = [patch.gabor for patch in patches if patch.gabor is not None]
    gabor = None
    if maps:
        cells = kept.subsampled(whole.height // len(maps[0])).slices
        gabor = torch.from_numpy(np.stack([each[cells] for each in maps]))
    return Batch(torch.from_numpy(spectra), torch.from_numpy(targets), gabor)
