"""A first pass over the labelled patches, for their statistics and a sample of their pixels."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from hsiscale.engines.base import Engine
from hsiscale.progress import track
from hsiscale.training.holdout import Role
from hsiscale.training.normalising import SpectralStatistics
from hsiscale.training.patches import UNLABELLED
from hsiscale.training.recipes import Recipe
from hsiscale.workflows.training_ground import TrainingGround

_SAMPLE_PER_CLASS, _SAMPLE_IN_ALL = 600, 24_000
# Statistics come from ground this near a label, so that a lake or a roof elsewhere has no say.
_NEAR_LABELS = 8


@dataclass(frozen=True, eq=False)
class LabelledSample:
    """A class-balanced sample of measured, labelled pixels. `spectra` are physical values on the
    model's bands, and `points` are (cube number, row, column)."""

    spectra: NDArray[np.float32]
    labels: NDArray[np.int16]
    roles: NDArray[np.uint8]
    points: NDArray[np.int32]

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def relative(self, ground: TrainingGround) -> NDArray[np.float64]:
        """The spectra, each divided by its flight's level."""
        return self.spectra / np.array([each.level for each in ground.cubes])[self.points[:, :1]]

    def where(self, kept: NDArray[np.bool_]) -> "LabelledSample":
        return LabelledSample(*(array[kept] for array in vars(self).values()))


def gather_statistics(
    engine: Engine, ground: TrainingGround, recipe: Recipe, softening: float = 0
) -> tuple[SpectralStatistics, LabelledSample]:
    count = len(ground.patches)
    outcomes = engine.map(_DescribePatch(ground, recipe, softening), range(count))
    # Merging in a fixed order makes the fit the same on any engine, to the last bit.
    waiting: dict[int, SpectralStatistics] = {}
    samples: dict[int, LabelledSample] = {}
    merged, next_up = None, 0
    for number, statistics, sample in track(outcomes, "Reading labelled ground", count, "patches"):
        waiting[number], samples[number] = statistics, sample
        while next_up in waiting:
            merged = waiting.pop(next_up) if merged is None else merged + waiting.pop(next_up)
            next_up += 1
    assert merged is not None
    return merged, LabelledSample.joined([samples[number] for number in range(count)])


@dataclass(frozen=True)
class _DescribePatch:
    ground: TrainingGround
    recipe: Recipe
    softening: float

    def __call__(self, index: int) -> tuple[int, SpectralStatistics, LabelledSample]:
        number, core = self.ground.patches[index]
        member = self.ground.cubes[number]
        core &= member.cube.grid.window
        values = member.cube.bands.good_values(member.cube.reflectance.read(core))
        measured = member.cube.bands.measured(values)
        image = np.zeros((*core.shape, len(self.ground.bands.good)), np.float32)
        image[measured] = member.resampling(values[measured])
        labels, roles = self.ground.read(number, core)
        labels[~measured] = UNLABELLED
        training = measured & (roles == Role.TRAIN)
        used = training & (labels >= 0)
        if self.recipe.spectra != "standardised":
            used = training & _grown(used, _NEAR_LABELS)
        rows, cols = self._sampled(labels, index)
        points = np.column_stack([np.full(len(rows), number), rows + core.row, cols + core.col])
        sample = LabelledSample(
            image[rows, cols], labels[rows, cols], roles[rows, cols], points.astype(np.int32)
        )
        softening = self.softening and self.softening * member.level
        return index, SpectralStatistics.of(self.recipe, image, used, softening), sample

    def _sampled(self, labels: NDArray[np.int16], seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
        rows, cols = np.nonzero(labels >= 0)
        pixels, present = self.ground.pixels, labels[rows, cols]
        chance = min(_SAMPLE_PER_CLASS, _SAMPLE_IN_ALL / len(pixels)) / pixels
        draws = np.random.default_rng(seed).random(len(rows))
        kept = draws < chance[present]
        # One of each class at least, so that the sample shows which classes are on measured ground.
        order = np.argsort(draws)
        kept[order[np.unique(present[order], return_index=True)[1]]] = True
        return rows[kept], cols[kept]


def _grown(mask: NDArray[np.bool_], pixels: int) -> NDArray[np.bool_]:
    planes = torch.from_numpy(mask)[None].float()
    return torch.nn.functional.max_pool2d(planes, 2 * pixels + 1, 1, pixels)[0].bool().numpy()
