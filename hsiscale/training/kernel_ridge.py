"""Kernel classifiers for a few labels, whose cross-validation has a closed form.

A *group* is the labels of one class in one small block of ground. Each group is left out whole, so
that a pixel is not judged by its own neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from torch import Tensor

# Cross-validation takes the inverse of a matrix of this side.
MOST_JUDGED = 1000
_RIDGE = 0.01
_GROUP_BLOCK = 8
# Keeps the weights finite when cross-validation makes no error.
_WEIGHT_PENALTY = 0.01


def balanced_few(labels: NDArray[Any], most: int = MOST_JUDGED) -> NDArray[np.intp]:
    """The places of `most` labels or fewer, from which the largest classes lose most."""
    order = np.random.default_rng(0).permutation(len(labels))
    turns = np.empty(len(labels), np.intp)
    for label in np.unique(labels):
        own = order[labels[order] == label]
        turns[own] = np.arange(len(own))
    return np.sort(turns.argsort(kind="stable")[:most])


@dataclass(frozen=True, eq=False)
class Kernel:
    """Likeness to the `support` pixels: exp(−distance), or a `smooth` bell of the distance."""

    support: Tensor
    spread: float
    smooth: bool

    @classmethod
    def around(cls, support: Tensor, *, smooth: bool) -> Self:
        return cls(support, float(support.var(0, correction=0).sum().sqrt()) or 1, smooth)

    def __call__(self, pixels: Tensor) -> Tensor:
        distance = torch.cdist(pixels, self.support).div_(self.spread)
        return (distance.square_().div_(-4) if self.smooth else distance.neg_()).exp_()


def fit_ridge(likeness: Tensor, labels: NDArray[Any], classes: int) -> Tensor:
    """The coefficients that turn likenesses to the labelled pixels into class scores."""
    targets = torch.eye(classes)[labels.astype(int)]
    coefficients: Tensor = torch.linalg.solve(_with_ridge(likeness), targets)
    return coefficients


def unseen_scores(
    likeness: Tensor, labels: NDArray[Any], points: NDArray[Any]
) -> NDArray[np.float64]:
    """Each label's class scores when its group is left out. `points` are (cube, row, column)."""
    inverse = torch.linalg.inv(_with_ridge(likeness)).double().numpy()
    scores = np.eye(labels.max() + 1)[labels]
    coefficients = inverse @ scores
    keys = np.column_stack([labels, points // (1, _GROUP_BLOCK, _GROUP_BLOCK)])
    groups = np.unique(keys, axis=0, return_inverse=True)[1]
    for group in range(groups.max() + 1):
        own = np.flatnonzero(groups == group)
        scores[own] -= np.linalg.solve(inverse[np.ix_(own, own)], coefficients[own])
    return scores


def _with_ridge(likeness: Tensor) -> Tensor:
    return likeness.diagonal_scatter(likeness.diagonal() + _RIDGE)


def stack(
    unseen: Sequence[NDArray[np.float64]], labels: NDArray[Any], prices: Sequence[float]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The weights that best add several classifiers' left-out scores into logits, and the log
    loss of each label under them. A unit of weight must lower the summed loss by its price."""
    scores = np.array(unseen)
    truth = np.eye(scores.shape[-1], dtype=bool)[labels]

    def losses(weights: NDArray[np.float64]) -> NDArray[np.float64]:
        return -log_softmax(np.tensordot(weights, scores, 1), axis=1)[truth]

    def cost(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        errors = softmax(np.tensordot(weights, scores, 1), axis=1) - truth
        return (
            losses(weights).sum() + weights @ prices + _WEIGHT_PENALTY * weights.sum() ** 2,
            np.tensordot(scores, errors) + prices + 2 * _WEIGHT_PENALTY * weights.sum(),
        )

    start = np.ones(len(scores))
    best = minimize(cost, start, jac=True, bounds=[(0, None)] * len(scores)).x
    return best, losses(best)
