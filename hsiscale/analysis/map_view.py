"""A mosaic made small, for plots and reports."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hsiscale.analysis.ground import pixel_sides_m
from hsiscale.analysis.mosaic import Cells, Mosaic, confidence_of, is_unfamiliar, number_of
from hsiscale.analysis.regridding import Regridded, north_up, scaled
from hsiscale.grid import Grid, Window
from hsiscale.store.result import Result

# The greys of the hatching's first lines, dark then light so that it shows on any colour.
_HATCH, _HATCH_PERIOD = (30, 30, 255), 10


def view_grid(grid: Grid, longest: int) -> Grid:
    """The grid's ground as it looks from above, in about this many pixels and north up."""
    grid = north_up(grid) if grid.georeferenced else grid
    shrink = max(grid.shape) / longest
    # Whole steps keep a small map's pixels all the same size.
    step = math.ceil(shrink) if shrink > 1 else 1 / math.floor(1 / shrink)
    return scaled(grid, step, step)


def scale_bar(grid: Grid) -> tuple[float, str] | None:
    """A round length, as a share of the grid's width and in words."""
    sides = pixel_sides_m(grid)
    if sides is None:
        return None
    width = sides[0] * grid.width
    power = 10.0 ** math.floor(math.log10(width / 3))
    metres = max(each * power for each in (1, 2, 5) if each == 1 or each * power <= width / 3)
    return metres / width, f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m"


@dataclass(frozen=True, eq=False)
class MapView:
    mosaic: Mosaic
    grid: Grid
    cells: Cells
    winner: int | NDArray[np.int32]

    @classmethod
    def of(cls, mosaic: Mosaic, grid: Grid) -> Self:
        return cls(mosaic, grid, *mosaic.on(grid).contest(grid.window))

    @property
    def mapped(self) -> NDArray[np.bool_]:
        return number_of(self.cells) > 0

    def crops(self) -> NDArray[np.uint8]:
        """RGBA, with unfamiliar ground hatched."""
        colors = [(0, 0, 0, 0), *((*each.rgb, 255) for each in self.mosaic.classes)]
        image = np.array(colors, np.uint8)[number_of(self.cells)]
        rows, cols = np.nonzero(is_unfamiliar(self.cells))
        for line, grey in enumerate(_HATCH):
            on_line = (rows + cols) % _HATCH_PERIOD == line
            image[rows[on_line], cols[on_line], :3] = grey
        return image

    def confidence(self) -> NDArray[np.uint8]:
        return confidence_of(self.cells)

    def true_color(self) -> NDArray[np.uint8]:
        """RGBA, from the preview of whichever strip won each pixel."""
        image = np.zeros(self.grid.shape, "<u4")
        for place, strip in enumerate(self.mosaic.strips):
            if strip.result is not None:
                step = strip.result.preview_step
                preview = Regridded(
                    _Preview(strip.result), scaled(strip.grid, step, step), self.grid
                )
                here = preview.extent.slices
                won = (self.mapped & (self.winner == place))[here]
                np.copyto(image[here], preview(preview.extent), where=won)
        return image.view(np.uint8).reshape(*self.grid.shape, 4)


@dataclass(frozen=True, eq=False)
class _Preview:
    result: Result

    def __call__(self, window: Window) -> NDArray[np.uint32]:
        opaque = np.full(window.shape, 255, np.uint8)
        return np.dstack([self.result.preview.read(window), opaque]).view("<u4")[..., 0]
