"""Local similarity projection (LSP), which is local Fisher discriminant analysis."""

from typing import Any, Self

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import pdist, squareform
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from hsiscale.features.moments import Moments
from hsiscale.features.pca import Matrix, with_fixed_signs


class LocalSimilarityProjection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The directions that part the classes while keeping alike spectra of one class together.

    It is fitted on at most `max_per_class` rows of each class. A row's affinities are scaled by the
    distance to its `n_neighbors`-th neighbour in its class, or to its farthest if there are fewer.
    `ridge` is added to the within-class scatter, as a share of its mean variance.

    `components_` holds unit rows, best first. `n_components` of None keeps them all.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 7,
        max_per_class: int = 600,
        ridge: float = 1e-4,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.max_per_class = max_per_class
        self.ridge = ridge
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, labels = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(labels)
        width = rows.shape[1]
        count = width if self.n_components is None else self.n_components
        if not 1 <= count <= width:
            raise ValueError(f"n_components is {count}, but must be from 1 to n_features={width}.")
        if min(self.n_neighbors, self.max_per_class) < 1:
            raise ValueError("n_neighbors and max_per_class must be at least 1.")
        random = check_random_state(self.random_state)
        kept = balanced_sample(labels, self.max_per_class, random)
        rows, labels = rows[kept].astype(np.float64), labels[kept]
        between, within = local_scatters(rows, labels, self.n_neighbors)
        # Classes of one spectrum each have no scatter within, and so no scale for the ridge.
        scale = max(np.trace(within), 1e-6 * np.trace(between)) / width or 1.0
        ratios, directions = scipy.linalg.eigh(between, within + self.ridge * scale * np.eye(width))
        best = directions[:, ::-1][:, :count]
        self.mean_ = rows.mean(axis=0)
        self.eigenvalues_ = ratios[::-1][:count]
        self.components_ = with_fixed_signs(best / np.linalg.norm(best, axis=0)).T
        self._n_features_out = count
        return self

    def transform(self, X: ArrayLike) -> Matrix:
        check_is_fitted(self)
        return np.asarray((validate_data(self, X, reset=False) - self.mean_) @ self.components_.T)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def balanced_sample(
    labels: NDArray[Any], per_class: int, random: np.random.RandomState
) -> NDArray[np.intp]:
    """The indices, in order, of at most `per_class` rows of each class."""
    members = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return np.sort(np.concatenate([random.permutation(each)[:per_class] for each in members]))


def local_scatters(rows: Matrix, labels: NDArray[Any], neighbours: int) -> tuple[Matrix, Matrix]:
    """The between- and within-class scatter, each ½ Σ W_ij (x_i − x_j)(x_i − x_j)ᵀ.

    Weights of 1/n on all pairs give the plain scatter, so only pairs in one class are visited, to
    correct theirs.
    """
    between = Moments.of(rows).scatter
    within = np.zeros_like(between)
    for label in np.unique(labels):
        own = rows[labels == label]
        own = own - own.mean(axis=0)
        affinity = _affinity(own, neighbours)
        local = own.T @ (np.diag(affinity.sum(axis=1)) - affinity) @ own
        within += local / len(own)
        between += (1 / len(rows) - 1 / len(own)) * local - len(own) / len(rows) * own.T @ own
    return between, within


def _affinity(rows: Matrix, neighbours: int) -> Matrix:
    squared = squareform(pdist(rows, "sqeuclidean"))
    reach = np.sqrt(np.sort(squared, axis=1)[:, min(neighbours, len(rows) - 1)])
    scales = np.outer(reach, reach)
    # A spectrum whose neighbours are all copies of it is like no other.
    affinity = np.exp(-np.divide(squared, scales, np.full_like(scales, np.inf), where=scales > 0))
    np.fill_diagonal(affinity, 0)
    return np.asarray(affinity)
