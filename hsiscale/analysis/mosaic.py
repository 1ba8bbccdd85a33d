"""The mosaic rule, which seasons, hectares, exports and reports all share.

Where strips overlap, no data never wins. Then ground that is not marked for review wins, then
familiar ground, then the more confident pixel, and last the later strip.

A *cell* is one pixel's answer, packed into 32 bits in that order of importance, so that one warp
moves it and one comparison applies the rule.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.analysis.regridding import Regridded, common_grid
from hsiscale.classes import ClassTable
from hsiscale.grid import Grid, Window
from hsiscale.inference.tile_map import NO_CONFIDENCE
from hsiscale.store.result import Result

Cells = NDArray[np.uint32]

_INSIDE, _FAMILIAR, _UNFLAGGED, _MEASURED = (np.uint32(1 << bit) for bit in (24, 25, 26, 27))
_CONFIDENCE_SHIFT = 16
_NUMBER_BITS = np.uint32(0xFFFF)


def pack(
    number: NDArray[Any], confidence: NDArray[Any], unfamiliar: NDArray[Any], review: Any
) -> Cells:
    """`number` is a class's index plus one, and 0 for no data. `confidence` is as stored."""
    cells = confidence.astype(np.uint32)
    cells <<= _CONFIDENCE_SHIFT
    cells |= number
    cells |= (unfamiliar == 0) * _FAMILIAR
    cells |= np.logical_not(review) * _UNFLAGGED | _MEASURED | _INSIDE
    cells[number == 0] = _INSIDE
    return cells


def number_of(cells: Cells) -> NDArray[np.uint16]:
    return cells.astype(np.uint16)


def ids_of(cells: Cells, classes: ClassTable) -> NDArray[Any]:
    """Class ids as a result stores them."""
    ids = np.array([np.iinfo(classes.dtype).max, *classes.ids], classes.dtype)
    return ids.take(number_of(cells))


def confidence_of(cells: Cells) -> NDArray[np.uint8]:
    """In steps, as a result stores it."""
    steps = (cells >> _CONFIDENCE_SHIFT).astype(np.uint8)
    steps[cells < _MEASURED] = NO_CONFIDENCE
    return steps


def is_unfamiliar(cells: Cells) -> NDArray[np.bool_]:
    return cells & (_MEASURED | _FAMILIAR) == _MEASURED


def needs_review(cells: Cells) -> NDArray[np.bool_]:
    return cells & (_MEASURED | _UNFLAGGED) == _MEASURED


def kind_of(cells: Cells) -> NDArray[Any]:
    """A flat index into an array of (number, unflagged, familiar)."""
    return (cells & _NUMBER_BITS) << 2 | (cells >> 25) & 3


def class_numbers(ids: NDArray[Any], own: ClassTable, numbers: NDArray[Any]) -> NDArray[np.uint16]:
    """For each of a map's `ids`, the entry of `numbers` at its place in `own`, or else 0."""
    table = np.append(numbers, 0).astype(np.uint16)
    if ids.dtype.kind == "u" and ids.dtype.itemsize <= 2:
        lookup = np.zeros(max(np.iinfo(ids.dtype).max, own.ids.max(initial=0)) + 1, np.uint16)
        lookup[own.ids] = table[:-1]
        return lookup.take(ids)
    return table[own.indices(ids)]


@dataclass(frozen=True, eq=False)
class Strip:
    """One map. `read` gives the cells of a window inside it, numbered by the mosaic's classes."""

    name: str
    grid: Grid
    read: Callable[[Window], Cells]
    review: bool = False
    result: Result | None = None


@dataclass(frozen=True, eq=False)
class ResultCells:
    result: Result
    numbers: NDArray[np.uint16]
    review: bool

    def __call__(self, window: Window) -> Cells:
        result = self.result
        number = class_numbers(result.crop.read(window), result.classes, self.numbers)
        layers = result.confidence.read(window), result.unfamiliar.read(window)
        return pack(number, *layers, self.review)


@dataclass(frozen=True, eq=False)
class Mosaic:
    """Strips whose common ground counts once, from the earliest to the latest.

    `date` is a day, `first/last` for a period, or None. One with no CRS has a single strip.
    """

    strips: Sequence[Strip]
    classes: ClassTable
    name: str = ""
    site: str | None = None
    date: str | None = None
    date_guessed: bool = False

    @cached_property
    def grid(self) -> Grid:
        return common_grid([each.grid for each in self.strips])

    @property
    def georeferenced(self) -> bool:
        return self.strips[0].grid.georeferenced

    def on(self, grid: Grid) -> "Layout":
        return Layout([Regridded(each.read, each.grid, grid) for each in self.strips])


@dataclass(frozen=True)
class Layout:
    """A mosaic's strips on one grid."""

    readers: Sequence[Regridded]

    def covers(self, window: Window) -> bool:
        return any((window & each.extent).pixels for each in self.readers)

    def read(self, window: Window) -> Cells:
        return self.contest(window)[0]

    def contest(self, window: Window) -> tuple[Cells, int | NDArray[np.int32]]:
        """The winning cells, and the place of the strip that won each, or all, of them."""
        present = [i for i, each in enumerate(self.readers) if (window & each.extent).pixels]
        if len(present) == 1:
            return self.readers[present[0]](window), present[0]
        cells, winner = np.zeros(window.shape, np.uint32), np.full(window.shape, -1, np.int32)
        for place in present:
            part = window & self.readers[place].extent
            rival, here = self.readers[place](part), part.within(window)
            wins = (rival | _NUMBER_BITS >= cells[here]) & (rival != 0)
            np.copyto(cells[here], rival, where=wins)
            winner[here][wins] = place
        return cells, winner
