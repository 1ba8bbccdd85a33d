"""Counting a mosaic against labels, window by window. Ground that strips share counts once."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hsiscale.analysis.mosaic import Mosaic, Strip, number_of
from hsiscale.analysis.regridding import TILE, Regridded
from hsiscale.analysis.tally import OwnGround, own_grounds
from hsiscale.classes import NO_CLASS, ClassTable
from hsiscale.grid import Tiling, Window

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


def count_against(
    mosaic: Mosaic, truths: Mapping[Strip, Truth], classes: ClassTable
) -> Iterator[Counts]:
    """Each strip's counts. A truth gives ids on its strip's grid, and `classes` holds all ids."""
    for ground in own_grounds(mosaic):
        yield _count(ground, _any_strips_truth(ground, truths), classes)


def _any_strips_truth(ground: OwnGround, truths: Mapping[Strip, Truth]) -> Truth:
    """The strip that wins some ground may not be the one on which it was labelled."""

    def moved(strip: Strip) -> Regridded:
        # Regridding gives 0 beyond a strip, which is what NO_CLASS plus one wraps to.
        return Regridded(lambda window: truths[strip](window) + 1, strip.grid, ground.grid)

    own = ground.mosaic.strips[ground.place]
    others = [moved(each) for each in ground.mosaic.strips if each is not own]

    def read(window: Window) -> NDArray[np.uint32]:
        ids = truths[own](window)
        for other in others:
            ids = np.where(ids == NO_CLASS, other(window) - np.uint32(1), ids)
        return ids

    return read


def _count(ground: OwnGround, truth: Truth, classes: ClassTable) -> Counts:
    result, size = ground.mosaic.strips[ground.place].result, len(classes)
    assert result is not None
    points = result.read_summary().trained_points
    mapped_indices = classes.indices(ground.mosaic.classes.ids)
    counts = Counts(np.zeros((size, size), np.int64), trained=len(points))
    for window in Tiling(ground.grid.window, TILE):
        true = truth(window)
        labelled = true != NO_CLASS
        if not labelled.any():
            continue
        cells, winner = ground.layout.contest(window)
        numbers, won = number_of(cells), labelled & (winner == ground.place)
        mapped = labelled & (numbers > 0)
        scored = won & mapped
        pairs = classes.indices(true[scored]).astype(np.int64) * size
        pairs += mapped_indices[numbers[scored] - 1]
        here = points - (window.row, window.col)
        rows, cols = here[((here >= 0) & (here < window.shape)).all(axis=1)].T
        counts += Counts(
            np.bincount(pairs, minlength=size**2).reshape(size, size),
            unmapped=int(won.sum() - scored.sum()),
            trained_scored=int(mapped[rows, cols].sum()),
        )
    return counts
