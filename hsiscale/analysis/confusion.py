"""Counting a map against labels, window by window."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsiscale.classes import NO_CLASS, ClassTable
from hsiscale.grid import PATCH, Tiling, Window, round_up
from hsiscale.store.result import Result

Truth = Callable[[Window], NDArray[np.uint32]]


@dataclass(frozen=True, eq=False)
class Counts:
    """`confusion` is (true, mapped). `unmapped` counts labelled pixels where the map has no data.
    Of the `trained` sample points of the model's training labels, `trained_scored` were scored."""

    confusion: NDArray[np.int64]
    unmapped: int = 0
    trained: int = 0
    trained_scored: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(mine + vars(other)[name] for name, mine in vars(self).items()))


def count_against(result: Result, truth: Truth, classes: ClassTable) -> Counts:
    """`truth` gives class ids on the result's grid, and `classes` holds those of both."""
    size = len(classes)
    points = result.read_summary().trained_points
    counts = Counts(np.zeros((size, size), np.int64), trained=len(points))
    for window in Tiling(result.grid.window, round_up(8 * PATCH, result.chunk)):
        true = truth(window)
        labelled = true != NO_CLASS
        if not labelled.any():
            continue
        mapped = result.read_crop(window)
        scored = labelled & (mapped != NO_CLASS)
        cells = classes.indices(true[scored]).astype(np.int64) * size + classes.indices(
            mapped[scored]
        )
        here = points - (window.row, window.col)
        rows, cols = here[((here >= 0) & (here < window.shape)).all(axis=1)].T
        counts += Counts(
            np.bincount(cells, minlength=size**2).reshape(size, size),
            unmapped=int(labelled.sum() - scored.sum()),
            trained_scored=int(scored[rows, cols].sum()),
        )
    return counts
