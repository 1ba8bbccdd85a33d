"""Hints: guesses at the unlabelled ground, which the network learns from when labels are scarce.

A few labels don't show a network whether to trust a pixel or its field. The teacher finds that out
by cross-validation. It adds up kernel classifiers that look at whole fields and at single pixels,
each weighted by how well it predicts labels that it has not seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from torch import Tensor

from hsiscale.models import edge_aware
from hsiscale.training.kernel_ridge import Kernel, balanced_few, fit_ridge, stack, unseen_scores
from hsiscale.training.patches import UNLABELLED

# With more labels than this, the network has seen far more than the teacher can take in.
SCARCE_LABELS = 50_000
# Ways to pool a field: how many components guide it, its steps, and each round's sharpness.
_POOLINGS = (
    (12, (1, 2, 4, 8), (16, 32, 32, 32)),
    (32, (1, 2, 4), (30, 60, 60, 60)),
    (16, (1, 2), (60, 120, 120, 120, 120, 120, 120)),
)
_OWN_SPECTRUM = 0.5
# Within about this many pixels, a like pixel probably lies in the same field.
_NEARBY = 15
_ANOTHER_CUBE = 1000
_LEAST_SHARE = 0.05
# The teacher learns again from this many of its own guesses, among those that it is this sure of.
_MOST_GUESSES, _SURE = 1200, 0.8
# Hints are drawn from the teacher's probabilities raised to this power.
_BOLDNESS = 2
_PIXELS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Pixels:
    """Rows of normalised `spectra`, the same pooled over their `fields`, and (cube, row, col)."""

    spectra: Tensor
    fields: Tensor
    points: Tensor

    @classmethod
    def of(cls, image: Tensor, corner: tuple[int, int, int]) -> Self:
        """All pixels of a (y, x, channel) image, whose last channel is the mask."""
        height, width, _ = image.shape
        points = np.indices((1, height, width)).reshape(3, -1).T + corner
        spectra = image[..., :-1].contiguous()
        fields = [_pooled(spectra, image[..., -1], *pooling) for pooling in _POOLINGS]
        joined = torch.cat([*fields, _OWN_SPECTRUM * spectra], dim=-1)
        return cls(spectra.flatten(0, 1), joined.flatten(0, 1), torch.tensor(points))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, rows: Any) -> "Pixels":
        return Pixels(self.spectra[rows], self.fields[rows], self.points[rows])


def _pooled(
    spectra: Tensor, measured: Tensor, guides: int, steps: tuple[int, ...], rounds: tuple[int, ...]
) -> Tensor:
    """Each round is guided by the one before, so noise fades and edges sharpen."""
    image = spectra[None]
    for sharpness, reaches in [(1, (1,)), *((each, steps) for each in rounds)]:
        guide = edge_aware.without(image[..., :guides].movedim(-1, 0).contiguous(), measured)
        for step in reaches:
            weights = torch.full((len(guide),), sharpness / len(guide))
            image = edge_aware.smooth(image, guide, weights, step)
    return image[0]


@dataclass(frozen=True, eq=False)
class _Voice:
    """A classifier of pixels' spectra along `axes`, or, with none, of their fields and places."""

    axes: Tensor | None
    smooth: bool
    weight: float = 1

    def likeness_to(self, support: Pixels) -> "_Likeness":
        return _Likeness(
            self, Kernel.around(self.view(support), smooth=self.smooth), support.points
        )

    def view(self, pixels: Pixels) -> Tensor:
        return pixels.fields if self.axes is None else pixels.spectra @ self.axes


@dataclass(frozen=True, eq=False)
class _Likeness:
    voice: _Voice
    kernel: Kernel
    points: Tensor

    def __call__(self, pixels: Pixels) -> Tensor:
        likeness = self.kernel(self.voice.view(pixels))
        if self.voice.axes is not None:
            return likeness
        scale = torch.tensor([_ANOTHER_CUBE, 1, 1]) / _NEARBY
        apart = cdist(pixels.points * scale, self.points * scale).astype(np.float32)
        return likeness.mul_(torch.from_numpy(apart).clamp_(max=20).neg_().exp_().add_(1))


@dataclass(frozen=True, eq=False)
class Teacher:
    """Each of its `terms` is a likeness to known pixels, and what turns that into logits."""

    terms: list[tuple[_Likeness, Tensor]]

    @classmethod
    def fit(
        cls, known: Pixels, labels: NDArray[Any], unknown: Pixels, classes: int, to_bands: Tensor
    ) -> Self:
        """After `to_bands`, normalised spectra are as far apart as their standardised bands."""
        few = balanced_few(labels)
        voices = _weighed_voices(known[few], labels[few], to_bands)
        chances = cls._of(voices, known, labels, classes).logits(unknown).softmax(1)
        sure = np.flatnonzero(chances.amax(1) > _SURE)
        sure = sure[:: max(-(-len(sure) // _MOST_GUESSES), 1)]
        guesses = chances[sure].argmax(1).numpy()
        return cls._of(
            voices, Pixels.joined([known, unknown[sure]]), np.r_[labels, guesses], classes
        )

    @classmethod
    def _of(cls, voices: list[_Voice], support: Pixels, labels: NDArray[Any], classes: int) -> Self:
        likenesses = [voice.likeness_to(support) for voice in voices]
        return cls(
            [
                (each, each.voice.weight * fit_ridge(each(support), labels, classes))
                for each in likenesses
            ]
        )

    def logits(self, pixels: Pixels) -> Tensor:
        logits = torch.zeros(len(pixels.points), self.terms[0][1].shape[1])
        for start in range(0, len(logits), _PIXELS_AT_ONCE):
            rows = slice(start, start + _PIXELS_AT_ONCE)
            for likeness, coefficients in self.terms:
                logits[rows] += likeness(pixels[rows]) @ coefficients
        return logits

    def hints(
        self, pixels: Pixels, wanted: NDArray[np.bool_], random: np.random.Generator
    ) -> NDArray[np.int16]:
        """A class for each `wanted` pixel, drawn by its probability, so that doubt is kept."""
        logits = _BOLDNESS * self.logits(pixels[wanted.ravel()]).numpy()
        hints = np.full(wanted.shape, UNLABELLED, np.int16)
        hints[wanted] = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
        return hints


def _weighed_voices(known: Pixels, labels: NDArray[Any], to_bands: Tensor) -> list[_Voice]:
    components = torch.eye(len(to_bands))
    # The components were scaled to suit these very labels, so their cross-validation flatters.
    voices, prices = zip(
        (_Voice(None, smooth=False), 0),
        *((_Voice(components, smooth), 1) for smooth in (True, False)),
        *((_Voice(to_bands, smooth), 0) for smooth in (True, False)),
        strict=True,
    )
    points = known.points.numpy()
    scores = [unseen_scores(voice.likeness_to(known)(known), labels, points) for voice in voices]
    weights = stack(scores, labels, prices)[0].tolist()
    least = _LEAST_SHARE * max(weights)
    weighed = zip(voices, weights, strict=True)
    return [replace(voice, weight=weight) for voice, weight in weighed if weight >= least]
