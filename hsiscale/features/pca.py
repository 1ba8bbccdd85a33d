"""Principal components, from covariances."""

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]


def principal_components(covariance: Matrix, count: int) -> tuple[Matrix, Matrix]:
    """The `count` largest variances, and their directions as unit columns."""
    variances, directions = np.linalg.eigh(covariance)
    return variances[::-1][:count].clip(0), with_fixed_signs(directions[:, ::-1][:, :count])


def noise_adjusted_components(covariance: Matrix, noise: Matrix, count: int) -> Matrix:
    """The `count` directions with the most signal for their noise, as columns.

    Crops differ in features too faint for plain PCA to rank high. Each column is scaled so that
    the spread of its component is its share of signal, relative to the first.
    """
    variances, directions = principal_components(noise, len(noise))
    whitening = directions / np.sqrt(variances)
    ratios, rotation = principal_components(whitening.T @ covariance @ whitening, count)
    signal = np.clip(1 - 1 / ratios.clip(1), 0.02, 1)
    return whitening @ rotation * (signal / signal[0] / np.sqrt(ratios.clip(1e-6)))


def with_fixed_signs(columns: Matrix) -> Matrix:
    """An eigenvector's sign is arbitrary. This makes the largest entry of each positive."""
    largest = np.abs(columns).argmax(axis=0)
    return columns * np.sign(columns[largest, np.arange(columns.shape[1])])
