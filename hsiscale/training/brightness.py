"""Deciding whether a model may use brightness.

By default each spectrum is divided by its own mean, so that no shadow can change the map. But some
classes, such as wet and dry soil, differ in little else. Where the labels prove that, the divisor
is *softened* with the flight's own level: brightness relative to the flight then shows through,
and units and gain still don't.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.features.moments import Moments
from hsiscale.features.pca import principal_components
from hsiscale.features.per_pixel import by_own_mean

SOFTENING = 2.0
_FOLDS, _FOLD_BLOCK = 5, 4
_COMPONENTS = 24
_MOST_PIXELS = 4000
# Brightness must mend this share of the errors, by this many standard deviations of chance.
_LEAST_GAIN, _LEAST_CERTAINTY = 0.15, 1.5


def choose_softening(spectra: NDArray[Any], labels: NDArray[Any], points: NDArray[Any]) -> float:
    """`spectra` are relative to their flight's level, and `points` are (cube, row, column)."""
    every = -(-len(labels) // _MOST_PIXELS)
    spectra, labels, points = spectra[::every], labels[::every], points[::every]
    blocks = np.unique(points // (1, _FOLD_BLOCK, _FOLD_BLOCK), axis=0, return_inverse=True)[1]
    if blocks.max() < _FOLDS:
        return 0.0
    folds = np.random.default_rng(0).permutation(blocks.max() + 1)[blocks] % _FOLDS
    without, given = (
        _errors(by_own_mean(spectra, softening).clip(-50, 50), labels, folds)
        for softening in (0, SOFTENING)
    )
    mended = without.sum() - given.sum()
    by_chance = np.sqrt((without != given).sum())
    proven = mended > max(
        _LEAST_GAIN * without.sum(), _LEAST_CERTAINTY * by_chance, len(labels) / 100
    )
    return SOFTENING if proven else 0.0


def _errors(rows: NDArray[Any], labels: NDArray[Any], folds: NDArray[Any]) -> NDArray[np.bool_]:
    """Which pixels a linear discriminant gets wrong when it hasn't seen their fold."""
    count = min(_COMPONENTS, len(rows) // 8 + 2)
    rows = rows @ principal_components(Moments.of(rows).covariance, count)[1]
    wrong = np.zeros(len(labels), bool)
    for fold in range(_FOLDS):
        seen, unseen = folds != fold, folds == fold
        classes, index = np.unique(labels[seen], return_inverse=True)
        means = np.array([rows[seen][index == each].mean(axis=0) for each in range(len(classes))])
        within = Moments.of(rows[seen] - means[index]).covariance
        ridge = (1e-4 * np.trace(within) + 1e-12) * np.eye(len(within))
        directions = np.linalg.solve(within + ridge, means.T)
        fit = rows[unseen] @ directions - (means * directions.T).sum(axis=1) / 2
        wrong[unseen] = classes[fit.argmax(axis=1)] != labels[unseen]
    return wrong
