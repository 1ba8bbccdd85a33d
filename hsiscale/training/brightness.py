"""Deciding whether a model may use brightness.

By default each spectrum is divided by its own mean, so that no shadow can change the map. But some
classes, such as wet and dry soil, differ in little else. Where the labels prove that, the divisor
is *softened* with the flight's own level: brightness relative to the flight then shows through,
and units and gain still don't.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hsiscale.features.per_pixel import by_own_mean
from hsiscale.training.kernel_ridge import Kernel, balanced_few, stack, unseen_scores

SOFTENING = 2.0
_MOST_LABELS = 600
# Brightness must cut the cross-validated loss by this share, by this much for each label, and by
# this many standard deviations of chance.
_LEAST_SHARE, _LEAST_GAIN, _LEAST_CERTAINTY = 0.2, 0.03, 1.5


def choose_softening(spectra: NDArray[Any], labels: NDArray[Any], points: NDArray[Any]) -> float:
    """`spectra` are relative to their flight's level, and `points` are (cube, row, column)."""
    few = balanced_few(labels, _MOST_LABELS)
    without, given = (
        _losses(by_own_mean(spectra[few], softening).clip(-50, 50), labels[few], points[few])
        for softening in (0, SOFTENING)
    )
    gains = without - given
    by_chance = gains.std() / np.sqrt(len(gains))
    least = max(_LEAST_SHARE * without.mean(), _LEAST_GAIN, _LEAST_CERTAINTY * by_chance)
    return SOFTENING if gains.mean() > least else 0.0


def _losses(rows: NDArray[Any], labels: NDArray[Any], points: NDArray[Any]) -> NDArray[np.float64]:
    standardised = torch.from_numpy(
        (rows - rows.mean(axis=0)) / rows.std(axis=0).clip(1e-9)
    ).float()
    kernels = (Kernel.around(standardised, smooth=smooth) for smooth in (True, False))
    unseen = [unseen_scores(kernel(standardised), labels, points) for kernel in kernels]
    return stack(unseen, labels, prices=(0, 0))[1]
