"""Means and covariances that shards compute apart and merge exactly."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Moments:
    """`scatter` is the sum of the outer products of the rows, each less the mean."""

    count: int
    mean: NDArray[np.float64]
    scatter: NDArray[np.float64]

    @classmethod
    def of(cls, rows: NDArray[Any]) -> Self:
        mean = rows.sum(axis=0, dtype=np.float64) / max(len(rows), 1)
        centred = rows - mean
        return cls(len(rows), mean, centred.T @ centred)

    def __add__(self, other: "Moments") -> "Moments":
        # Chan's update. Plain sums of squares would cancel on raw counts.
        count = self.count + other.count
        share, step = other.count / max(count, 1), other.mean - self.mean
        scatter = self.scatter + other.scatter + np.outer(step, step) * self.count * share
        return Moments(count, self.mean + step * share, scatter)

    @property
    def covariance(self) -> NDArray[np.float64]:
        return self.scatter / max(self.count - 1, 1)

    @property
    def second_moment(self) -> NDArray[np.float64]:
        return self.scatter / max(self.count, 1) + np.outer(self.mean, self.mean)
