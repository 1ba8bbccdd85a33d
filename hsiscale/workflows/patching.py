"""Filling the patch store."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from hsiscale.engines.base import Engine
from hsiscale.location import Location
from hsiscale.models.base import Network
from hsiscale.progress import track
from hsiscale.store.receipts import Receipt, once
from hsiscale.store.workspace import PatchStore
from hsiscale.training.holdout import Role
from hsiscale.training.patches import PatchSet
from hsiscale.workflows.normalised_ground import NormalisedGround
from hsiscale.workflows.teaching import Teachers


def extract_patches(
    engine: Engine,
    source: NormalisedGround,
    network: Network,
    teachers: Teachers | None,
    folder: Location,
) -> PatchSet:
    """Patches that an earlier run left intact in `folder` are kept."""
    count, store = len(source.ground.patches), PatchStore(folder)
    outcomes = engine.map(_ExtractPatch(source, network.eval(), teachers, store), range(count))
    counts = np.zeros((count, len(Role), len(source.ground.classes)), np.int64)
    for number, receipt in track(outcomes, "Extracting patches and Gabor maps", count, "patches"):
        counts[number] = receipt.counts["pixels"]
    return PatchSet(counts, store.load)


@dataclass(frozen=True)
class _ExtractPatch:
    source: NormalisedGround
    network: Network
    teachers: Teachers | None
    store: PatchStore

    def __call__(self, index: int) -> tuple[int, Receipt]:
        receipt_file = self.store.location / "receipts" / str(index)
        return index, once(receipt_file, self.store.location, lambda: self._extract(index))

    @torch.no_grad()
    def _extract(self, index: int) -> Receipt:
        patch = self.source.patch(index)
        gabor = self.network.gabor_maps(
            self.network.features(torch.from_numpy(patch.spectra)[None])
        )
        if gabor is not None:
            patch = replace(patch, gabor=gabor[0].contiguous().numpy())
        if self.teachers is not None:
            patch = replace(
                patch, hints=self.teachers.hints(patch, self.source.corner(index), index)
            )
        counts = patch.counts(len(self.source.ground.classes))
        return Receipt(self.store.write(index, patch), {"pixels": counts.tolist()})
