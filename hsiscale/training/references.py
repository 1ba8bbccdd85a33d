"""Describing the training data, so that later flights and pixels can be compared with it."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg
import torch
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2

from hsiscale.features.moments import Moments
from hsiscale.features.pca import principal_components
from hsiscale.features.per_pixel import LinearMap, Normaliser, by_own_mean
from hsiscale.inference.alignment import Reference, align, log_shapes, median_brightness
from hsiscale.inference.familiarity import Familiarity

Array = NDArray[np.float64]

_KINDS_OF_GROUND, _PIXELS_PER_KIND, _MOST_PIXELS = 192, 16, 12_000
_NOISE_FLOOR = 0.005
# What is expected of a gain before a flight is seen: rough, smooth, and over what share of bands.
_ROUGH_GAIN, _SMOOTH_GAIN, _SMOOTH_SPAN = 0.02, 0.1, 0.4

_FAMILIAR_AXES, _PROTOTYPES = 16, 24
_TOLERATED_NOISE = 0.01
_FAMILIAR_QUANTILE, _FAMILIAR_MARGIN = 0.98, 1.1
_FEWEST_JUDGED = 20


def fit_reference(flights: Sequence[Array], labelled: Array, centres: Array) -> Reference:
    """`flights` holds a sample of each training scene, and `labelled` one of the labelled pixels,
    relative to their flight's level. `centres` are the bands' positions."""
    levels = [median_brightness(flight) for flight in flights]
    relative = [flight / level for flight, level in zip(flights, levels, strict=True)]
    spectra = np.concatenate([*relative, labelled[:: -(-len(labelled) // 2000)]])
    spectra = spectra[:: -(-len(spectra) // _MOST_PIXELS)]
    shapes = log_shapes(spectra)
    floor = _NOISE_FLOOR**2 * np.eye(shapes.shape[1])
    variances, axes = principal_components(Moments.of(shapes).covariance + floor, 16)
    count = int(np.clip(len(shapes) // _PIXELS_PER_KIND, 1, _KINDS_OF_GROUND))
    # Half-way to whitened, so that faint features count and noise does not.
    kinds, members = _cluster(shapes, shapes @ axes / variances**0.25, count)
    within = Moments.of(shapes - kinds[members]).covariance + floor
    apart = (centres[:, None] - centres) / (_SMOOTH_SPAN * max(np.ptp(centres), 1e-9))
    gains = _ROUGH_GAIN**2 * np.eye(len(centres)) + _SMOOTH_GAIN**2 * np.exp(-np.square(apart))
    gain_variance, to_axes = scipy.linalg.eigh(gains, within)
    brightness = spectra.mean(axis=1)
    reference = Reference(
        moment=Moments.of(by_own_mean(spectra).clip(-50, 50)).second_moment,
        brightness=np.array([min(levels), max(levels)]),
        to_axes=to_axes,
        from_axes=np.linalg.inv(to_axes),
        gain_variance=gain_variance,
        kinds=kinds @ to_axes,
        kind_brightness=(np.bincount(members, brightness) / np.bincount(members)).clip(1e-3),
        own_improvement=np.zeros(1),
    )
    # The kinds lie between flights of different light, so each of those seems to have drifted.
    own = max(align(flight, reference).improvement for flight in flights)
    return replace(reference, own_improvement=np.array([max(own, 0.0)]))


def fit_familiarity(
    to_features: Normaliser, spectra: Array, labels: NDArray[Any], held_out: NDArray[np.bool_]
) -> Familiarity:
    """The limit is set by how far held-out pixels lie from a fit without them."""
    random = np.random.default_rng(0)
    features = to_features(spectra)
    noisy = to_features(spectra * random.normal(1, _TOLERATED_NOISE, spectra.shape))
    noise = Moments.of(noisy - features).covariance
    if held_out.sum() < _FEWEST_JUDGED:
        held_out = random.permutation(len(labels)) % 4 == 1
    trial = _fit_prototypes(features[~held_out], labels[~held_out], noise)
    distances = trial.distance(with_mask(np.concatenate([features[held_out], noisy[held_out]])))
    limit = _FAMILIAR_MARGIN * float(np.quantile(distances.numpy(), _FAMILIAR_QUANTILE))
    final = _fit_prototypes(features, labels, noise)
    return Familiarity(final.whitening, final.prototypes, max(limit, 3 * len(final.whitening)))


def with_mask(features: Array) -> torch.Tensor:
    return torch.from_numpy(np.column_stack([features, np.ones(len(features))])).float()


def _fit_prototypes(features: Array, labels: NDArray[Any], noise: Array) -> Familiarity:
    total = Moments.of(features)
    _, axes = principal_components(total.covariance, _FAMILIAR_AXES)
    points = (features - total.mean) @ axes
    classes = np.unique(labels)
    prototypes, residuals = [], []
    for label in classes:
        own = points[labels == label]
        count = max(min(-(-_PROTOTYPES // len(classes)), len(own) // _PIXELS_PER_KIND), 1)
        centres, members = _cluster(own, own, count)
        prototypes.append(centres)
        residuals.append(own - centres[members])
    spread = Moments.of(np.concatenate(residuals)).covariance + axes.T @ noise @ axes
    # With few pixels, the smallest variances are underestimated.
    spread += (np.trace(spread) / len(points) + 1e-9) * np.eye(len(spread))
    whitening = np.linalg.inv(np.linalg.cholesky(spread)).T
    mapping = LinearMap.of(axes @ whitening, total.mean)
    return Familiarity(
        torch.from_numpy(np.vstack([mapping.matrix, mapping.offset]).T).float(),
        torch.from_numpy(np.concatenate(prototypes) @ whitening).float(),
        limit=np.inf,
    )


def _cluster(rows: Array, judged_by: Array, count: int) -> tuple[Array, NDArray[np.intp]]:
    """The means of up to `count` clusters of `rows`, and each row's cluster."""
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is simply dropped
        _, members = kmeans2(judged_by, count, minit="points", seed=0)
    used, members = np.unique(members, return_inverse=True)
    return np.array([rows[members == each].mean(axis=0) for each in range(len(used))]), members
