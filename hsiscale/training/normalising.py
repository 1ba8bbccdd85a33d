"""Fitting a recipe's normaliser and projection from statistics that are merged across patches."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hsiscale.errors import InputError
from hsiscale.features.moments import Moments
from hsiscale.features.pca import noise_adjusted_components, principal_components
from hsiscale.features.per_pixel import LinearMap, Normaliser, by_own_mean
from hsiscale.training.crops import Disturbances
from hsiscale.training.recipes import Recipe

_COMPONENTS = 32
# Noise that every band is assumed to have, so that no component is trusted beyond it.
_NOISE_FLOOR = 0.004
# Sensor noise, and the smooth changes of light that vary within a flight, to train against.
_TRAINED_NOISE, _TRAINED_LIGHT = 0.015, 0.007
# What aligning and resampling leave behind, in each band.
_TRAINED_MISFIT = 0.0045
_WILDEST_SHAPE = 20
# The leading components keep their size as a group, because edges are judged by them.
_FEW_LABELS, _MOST_RELEVANCE, _LEADING = 40, 100, 6


@dataclass(frozen=True, eq=False)
class SpectralStatistics:
    """Moments of spectra, and for a recipe that needs them, of steps between neighbours."""

    spectra: Moments
    steps: Moments

    @classmethod
    def of(
        cls, recipe: Recipe, image: NDArray[Any], used: NDArray[np.bool_], softening: float
    ) -> Self:
        """From the `used` pixels of (y, x, band). `softening` is in the same physical units."""
        if recipe.spectra == "standardised":
            return cls(Moments.of(image[used]), Moments.of(image[:0, 0]))
        shapes = by_own_mean(image, softening)
        # The shape of an almost black pixel is noise, and would swamp all the others.
        used = used & (np.abs(shapes).max(axis=-1) < _WILDEST_SHAPE)
        down, across = used[1:] & used[:-1], used[:, 1:] & used[:, :-1]
        steps = [
            shapes[1:][down] - shapes[:-1][down],
            shapes[:, 1:][across] - shapes[:, :-1][across],
        ]
        return cls(Moments.of(shapes[used]), Moments.of(np.concatenate(steps)))

    def __add__(self, other: "SpectralStatistics") -> "SpectralStatistics":
        return SpectralStatistics(self.spectra + other.spectra, self.steps + other.steps)


def fit_normaliser(recipe: Recipe, statistics: SpectralStatistics, softening: float) -> Normaliser:
    mean, covariance = statistics.spectra.mean, statistics.spectra.covariance
    if recipe.spectra == "standardised":
        spread = np.sqrt(covariance.diagonal())
        return Normaliser(False, LinearMap.of(np.diag(1 / np.where(spread > 0, spread, 1)), mean))
    floor = np.diag(np.square(_NOISE_FLOOR * mean) + 1e-8)
    noise = statistics.steps.second_moment / 2 + floor
    components = noise_adjusted_components(covariance + floor, noise, _COMPONENTS)
    return Normaliser(True, LinearMap.of(components, mean), softening=softening)


def weighted_by_relevance(
    normaliser: Normaliser, spectra: NDArray[Any], labels: NDArray[Any]
) -> Normaliser:
    """Scale each component by how well it alone parts the classes, more so with fewer labels.

    Among many components of equal size, a few labels are fitted by chance ones.
    """
    components = normaliser(spectra)
    classes, index = np.unique(labels, return_inverse=True)
    if len(labels) < 2 * len(classes):
        return normaliser
    means = np.array([components[index == each].mean(axis=0) for each in range(len(classes))])
    within = np.square(components - means[index]).mean(axis=0)
    ratios = ((means.var(axis=0) + 1e-12) / (within + 1e-12)).clip(1e-3, _MOST_RELEVANCE)
    weights = ratios ** (0.5 + 0.5 * min(_FEW_LABELS / len(labels), 1))
    weights /= np.sqrt(np.square(weights[:_LEADING]).mean())
    return replace(normaliser, basis=normaliser.basis.then(LinearMap.of(np.diag(weights))))


def to_standardised_bands(
    normaliser: Normaliser, statistics: SpectralStatistics
) -> NDArray[np.float32]:
    """A square matrix after which components are as far apart as the bands that they stand for."""
    covariance, basis = statistics.spectra.covariance, normaliser.basis.matrix
    to_bands = np.linalg.lstsq(basis.T @ covariance @ basis, basis.T @ covariance)[0]
    return np.linalg.qr((to_bands / np.sqrt(covariance.diagonal() + 1e-12)).T).R.T.astype(
        np.float32
    )


def disturbances(
    normaliser: Normaliser, statistics: SpectralStatistics, centres: NDArray[Any]
) -> Disturbances:
    """`centres` are the bands' positions in the spectrum."""
    mean, basis = statistics.spectra.mean, normaliser.basis.matrix
    along = (centres - centres.min()) / max(np.ptp(centres), 1e-9)
    # A tilt, a bow, and the steep rise towards blue that haze and sky light have.
    gains = np.array([2 * along, np.cos(2 * np.pi * along) / 2, 2 * np.exp(-6 * along)])
    gains -= np.average(gains, axis=1, weights=np.abs(mean) + 1e-12)[:, None]
    rough = np.linalg.qr(mean[:, None] * basis).R
    light = np.vstack([_TRAINED_LIGHT * gains * mean @ basis, _TRAINED_MISFIT * rough])
    return Disturbances((_TRAINED_NOISE * rough).astype(np.float32), light.astype(np.float32))


def fit_projection(
    recipe: Recipe,
    normaliser: Normaliser,
    statistics: SpectralStatistics,
    spectra: NDArray[Any],
    labels: NDArray[Any],
) -> Tensor | None:
    """From normalised spectra to the spatial tunnel's components, each of unit variance.

    `spectra` and `labels` are a class-balanced sample of training pixels.
    """
    if recipe.projection is None:
        return None
    basis, count = normaliser.basis.matrix, recipe["components"]
    if count > basis.shape[1]:
        raise InputError(f"components is {count}, but there are only {basis.shape[1]} bands.")
    covariance = basis.T @ statistics.spectra.covariance @ basis
    if recipe.projection == "lsp":
        from hsiscale.features.lsp import LocalSimilarityProjection

        directions = LocalSimilarityProjection(count).fit(normaliser(spectra), labels).components_.T
    else:
        _, directions = principal_components(covariance, count)
    spread = np.sqrt(np.einsum("bk,bc,ck->k", directions, covariance, directions).clip(1e-12))
    return torch.from_numpy(directions / spread).float()
