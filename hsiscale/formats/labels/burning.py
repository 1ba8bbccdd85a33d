"""Polygons to pixels, by counting the edges to the left of each pixel's centre.

GDAL's rasteriser would not do: it rounds in the window's own coordinates, gives both neighbours a
centre that lies on their common edge, and doesn't tell where classes overlap.
"""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from hsiscale.classes import NO_CLASS
from hsiscale.formats.labels.base import LabelBlock
from hsiscale.grid import Window

# Polygons move by this much of a pixel, so that an edge drawn through pixel centres falls on the
# same side of them in whichever CRS it was saved.
_NUDGE = (1.0e-5, -0.37e-5)


class BurntPolygons:
    """Valid polygons in (column, row) coordinates, or None, each with its class id."""

    def __init__(
        self, polygons: NDArray[np.object_], ids: NDArray[np.uint32], extent: Window
    ) -> None:
        parts, owners = shapely.get_parts(polygons, return_index=True)
        near = shapely.STRtree(parts).query(_box(extent))
        self._extent = extent
        self._tree = shapely.STRtree(shapely.orient_polygons(parts[near]))
        self._ids, self._indices = np.unique(ids[owners[near]], return_inverse=True)

    def read(self, window: Window) -> LabelBlock:
        block = LabelBlock.unlabelled(window)
        inside = window & self._extent
        near = self._tree.query(_box(inside)) if inside.pixels else []
        if not len(near):
            return block
        polygon, row, col, step = _crossings(self._tree.geometries[near], inside)
        # Each row's steps add up to nothing, so one running sum serves all rows.
        position = row * inside.width + col
        order = np.argsort(position)
        index, step = self._indices[near][polygon][order], step[order]
        cover, total, squares = (np.append(0, np.cumsum(step * index**n)) for n in (0, 1, 2))
        lengths = np.diff(position[order], prepend=0, append=inside.pixels)
        # The polygons over a pixel agree when their class indices have no variance.
        agreed = (cover > 0) & (cover * squares == total**2) & (lengths > 0)
        ids = np.full(len(cover), NO_CLASS, np.uint32)
        ids[agreed] = self._ids[total[agreed] // cover[agreed]]
        block.ids[inside.within(window)] = ids.repeat(lengths).reshape(inside.shape)
        return LabelBlock(block.ids, int(lengths[(cover > 0) & ~agreed].sum()))


def _box(window: Window) -> shapely.Polygon:
    return shapely.box(window.col, window.row, window.right, window.bottom)


def _crossings(polygons: NDArray[np.object_], window: Window) -> tuple[NDArray[Any], ...]:
    """Where edges cross the lines through the window's pixel centres.

    For each crossing: its polygon, its row in the window, the first column to its right, and a
    step of 1 into the polygon or -1 out of it.
    """
    rings, ring_polygon = shapely.get_rings(polygons, return_index=True)
    points, point_ring = shapely.get_coordinates(rings, return_index=True)
    x, y = (points + _NUDGE - 0.5).T
    next_row = np.ceil(y).clip(window.row, window.bottom).astype(np.int64)
    edges = np.flatnonzero((point_ring[1:] == point_ring[:-1]) & (next_row[1:] != next_row[:-1]))
    # Working from the upper end gives an edge that two polygons share the same crossings in both.
    rising = y[edges + 1] < y[edges]
    upper, lower = edges + rising, edges + ~rising
    spans = next_row[lower] - next_row[upper]
    edge = np.arange(len(edges)).repeat(spans)
    row = np.arange(len(edge)) + (next_row[upper] - np.cumsum(spans) + spans)[edge]
    slope = (x[lower] - x[upper]) / (y[lower] - y[upper])
    crossing = x[upper][edge] + (row - y[upper][edge]) * slope[edge]
    col = np.ceil(crossing).clip(window.col, window.right).astype(np.int64)
    step = np.where(rising, 1, -1)[edge]
    return ring_polygon[point_ring[edges]][edge], row - window.row, col - window.col, step
