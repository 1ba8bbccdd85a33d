"""Fitting the teachers of a training run, and asking them for each patch's hints."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from hsiscale.engines.base import Engine
from hsiscale.progress import track
from hsiscale.training.holdout import Role
from hsiscale.training.kernel_ridge import balanced_few
from hsiscale.training.patches import HINTED_ROLES, UNLABELLED, Patch
from hsiscale.training.teacher import Pixels, Teacher
from hsiscale.workflows.labelled_sample import LabelledSample
from hsiscale.workflows.normalised_ground import NormalisedGround

# More hints than this add time, and little else.
_MOST_HINTS = 150_000
_MOST_LABELS, _UNLABELLED_PIXELS = 2400, 4000


@dataclass(frozen=True, eq=False)
class Teachers:
    """One teacher for each of `HINTED_ROLES`, which knows only the labels of those roles. They give
    hints for a `share` of the unlabelled pixels."""

    teachers: list[Teacher]
    share: float

    def hints(self, patch: Patch, corner: tuple[int, int, int], seed: int) -> NDArray[np.int16]:
        pixels = Pixels.of(torch.from_numpy(patch.spectra), corner)
        random = np.random.default_rng(seed)
        wanted = (patch.labels == UNLABELLED) & (random.random(patch.labels.shape) < self.share)
        return np.stack(
            [
                teacher.hints(pixels, wanted & np.isin(patch.roles, roles), random)
                for teacher, roles in zip(self.teachers, HINTED_ROLES, strict=True)
            ]
        )


def fit_teachers(
    engine: Engine, source: NormalisedGround, sample: LabelledSample, to_bands: NDArray[np.float32]
) -> Teachers | None:
    """None if all the ground is labelled."""
    known = [np.flatnonzero(np.isin(sample.roles, roles)) for roles in HINTED_ROLES]
    chosen = [rows[balanced_few(sample.labels[rows], _MOST_LABELS)] for rows in known]
    needed, count = np.unique(np.concatenate(chosen)), len(source.ground.patches)
    outcomes = engine.map(_PoolFields(source, sample.points[needed]), range(count))
    found = dict(track(outcomes, "Pooling fields", count, "patches"))
    # The sample is in the order of the patches too.
    parts = list(zip(*(found[index] for index in range(count)), strict=True))
    labelled, unlabelled = Pixels.joined(parts[0]), Pixels.joined(parts[1])
    roles = np.concatenate(parts[2])
    if not len(roles):
        return None
    teachers = [
        Teacher.fit(
            labelled[np.searchsorted(needed, rows)],
            sample.labels[rows],
            unlabelled[np.isin(roles, allowed)],
            len(source.ground.classes),
            torch.from_numpy(to_bands),
        )
        for rows, allowed in zip(chosen, HINTED_ROLES, strict=True)
    ]
    return Teachers(teachers, share=_MOST_HINTS / (count * source.window(0).pixels))


@dataclass(frozen=True, eq=False)
class _PoolFields:
    """Gives a patch's pixels among `points`, and some of its unlabelled ones with their roles."""

    source: NormalisedGround
    points: NDArray[np.int32]

    def __call__(self, index: int) -> tuple[int, tuple[Pixels, Pixels, NDArray[np.uint8]]]:
        patches, patch = self.source.ground.patches, self.source.patch(index)
        pixels = Pixels.of(torch.from_numpy(patch.spectra), self.source.corner(index))
        (number, core), window = patches[index], self.source.window(index)
        cubes, rows, cols = self.points.T
        own = (cubes == number) & core.holds(rows, cols)
        labelled = (rows[own] - window.row) * window.width + cols[own] - window.col
        free = (patch.labels == UNLABELLED) & (patch.roles != Role.UNUSED)
        places = np.flatnonzero(free & patch.core.holds(*np.indices(free.shape)))
        wanted = -(-_UNLABELLED_PIXELS // len(patches))
        unlabelled = np.random.default_rng(index).permutation(places)[:wanted]
        return index, (pixels[labelled], pixels[unlabelled], patch.roles.flat[unlabelled])
