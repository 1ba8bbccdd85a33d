"""Finding how a flight's light differs from the training flights', as one gain for each band.

Comparing mean spectra would mistake another mix of crops for other light. So each sampled pixel is
matched to the nearest kind of ground that training saw, and the gain is what the matches have in
common. Pixels that match nothing, such as a lake's, have no say.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.features.per_pixel import by_own_mean

Array = NDArray[np.float64]

_FEWEST_PIXELS, _MOST_PIXELS = 32, 1024
# The share of a flight that must be ground of a known kind for its light to be found.
_KNOWN_SHARE = 0.25
# How much of the gain's prior variance is left unknown at each pass of matching.
_ANNEALING = np.geomspace(1, 1e-4, 9).repeat(2)
# A gain is real if it brings pixels this much nearer their kinds, in squared units of a kind's own
# spread. The second term, divided by the flight's variety, is what a few new fields can fake.
_LEAST_IMPROVEMENT, _IMPROVEMENT_BY_CHANCE = 2.0, 100.0
# Beyond this root-mean-square log gain, it is another quantity or sensor, not other light.
_LARGEST_GAIN = 0.2
_DARKEST_BAND = 0.02


@dataclass(frozen=True, eq=False)
class Reference:
    """What the training flights looked like, on the model's bands.

    `moment` is the second moment of spectra divided by their mean, and `brightness` the range of
    the flights' medians of that mean. `to_axes` takes log shapes to axes along which each kind of
    ground has unit variance and gains have variances `gain_variance`. `kinds` lie on those axes,
    and `kind_brightness` is relative to their flight's. `own_improvement` is the most that aligning
    gains on a training flight.
    """

    moment: Array
    brightness: Array
    to_axes: Array
    from_axes: Array
    gain_variance: Array
    kinds: Array
    kind_brightness: Array
    own_improvement: Array


@dataclass(frozen=True, eq=False)
class Alignment:
    """`gain` is the flight's over training's. It is `real` if more than fields differ by, and
    `plausible` if light could explain it. `variety` counts the kinds of ground it rests on.
    `level` is the median brightness that the flight would have with training's mix of ground."""

    gain: Array
    level: float
    variety: float = 0
    improvement: float = 0
    real: bool = False

    @property
    def plausible(self) -> bool:
        return bool(np.sqrt(np.square(np.log(self.gain)).mean()) <= _LARGEST_GAIN)


def median_brightness(spectra: NDArray[Any]) -> float:
    """A flight's level, as training takes it. It is 1 where there is nothing to go by."""
    median = float(np.median(spectra.mean(axis=1))) if len(spectra) else 0
    return median if median > 0 else 1.0


def log_shapes(spectra: NDArray[Any]) -> Array:
    """A form in which brightness is gone and a gain is a shift."""
    logs = np.log(by_own_mean(spectra).clip(_DARKEST_BAND, 1 / _DARKEST_BAND))
    return np.asarray(logs - logs.mean(axis=-1, keepdims=True))


def align(spectra: Array, reference: Reference) -> Alignment:
    """`spectra` is a sample of the flight's measured pixels, on the model's bands."""
    if len(spectra) == 0:
        return Alignment(np.ones(spectra.shape[1]), level=1)
    sample = spectra[:: -(-len(spectra) // _MOST_PIXELS)]
    points = (log_shapes(sample) @ reference.to_axes).astype(np.float32)
    kinds, prior = reference.kinds.astype(np.float32), reference.gain_variance.astype(np.float32)
    shift, variety = np.zeros_like(prior), 0.0
    for unknown in _ANNEALING.tolist():
        scale = 1 / np.sqrt(1 + unknown * prior)
        nearest, distances = _match((points - shift) * scale, kinds * scale)
        known = distances <= 3 * np.quantile(distances, _KNOWN_SHARE)
        shares = np.bincount(nearest[known]) / known.sum()
        # Pixels of one field err together, so the evidence is in kinds, not pixels.
        variety = float(1 / np.square(shares).sum())
        shift = (points[known] - kinds[nearest[known]]).mean(axis=0) * prior / (prior + 1 / variety)
    before, after = (np.quantile(_match(points - by, kinds)[1], _KNOWN_SHARE) for by in (0, shift))
    log_gain = shift @ reference.from_axes
    gain, improvement = np.exp(log_gain - log_gain.mean()), float(before - after)
    level = median_brightness(
        sample[known] / gain / reference.kind_brightness[nearest[known], None]
    )
    least = _LEAST_IMPROVEMENT + _IMPROVEMENT_BY_CHANCE / variety + reference.own_improvement.item()
    real = len(sample) >= _FEWEST_PIXELS and improvement > least
    return Alignment(gain, level, variety, improvement, real)


def _match(points: NDArray[Any], kinds: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    centre = kinds.mean(axis=0)  # keeps the expanded square from cancelling
    points, kinds = points - centre, kinds - centre
    brackets = np.square(kinds).sum(axis=1) - 2 * points @ kinds.T
    return brackets.argmin(axis=1), (brackets.min(axis=1) + np.square(points).sum(axis=1)).clip(0)
