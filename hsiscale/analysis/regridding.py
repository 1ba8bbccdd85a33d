"""Grids that hold several others, and reading one grid's pixels on another by nearest neighbour."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from hsiscale.analysis.ground import pixel_sides_m
from hsiscale.errors import InputError
from hsiscale.geodesy import crs_name, resolution_m
from hsiscale.grid import Grid, Tiling, Window

# Gives the values of a window that lies inside its grid.
Reader = Callable[[Window], NDArray[np.uint32]]

TILE = 1536
MOST_PIXELS = 10**11
# In pixels: what rounding may do to an edge that should lie on another.
_SLACK = 1e-3
_POINTS_PER_SIDE = 8
# rasterio hides a warning of its own while it warps, in a way that two threads undo.
_ONE_WARP = threading.Lock()


@functools.lru_cache(maxsize=64)
def reprojection(source_wkt: str | None, target_wkt: str | None) -> Transformer | None:
    """None if the two are one CRS."""
    if source_wkt == target_wkt or CRS(source_wkt).equals(target_wkt, ignore_axis_order=True):
        return None
    try:
        return Transformer.from_crs(source_wkt, target_wkt, always_xy=True)
    except ProjError:
        names = " and ".join(crs_name(str(each)) for each in (source_wkt, target_wkt))
        raise InputError(f"{names} cannot be laid over each other. Use one at a time.") from None


def transform_of(grid: Grid) -> Affine:
    """Pixel indices serve as the map of a grid that has none."""
    return Affine.identity() if grid.transform is None else grid.transform


def outline(grid: Grid, on: Grid) -> shapely.Polygon:
    """A grid's edge in another's (column, row) coordinates. Empty if it has no place there."""
    edge = shapely.box(0, 0, grid.width, grid.height)
    transformer = reprojection(grid.crs_wkt, on.crs_wkt)
    if transformer is not None:
        edge = edge.segmentize(max(grid.shape) / _POINTS_PER_SIDE)
    on_map = transform_of(grid) @ tuple(shapely.get_coordinates(edge).T)
    with np.errstate(invalid="ignore"):
        points = np.transpose(
            ~transform_of(on) @ (transformer.transform(*on_map) if transformer else on_map)
        )
    polygon = shapely.Polygon(points if np.isfinite(points).all() else None)
    return polygon if polygon.is_valid else shapely.Polygon()


def window_around(bounds: Sequence[float]) -> Window:
    """The pixels that (left, top, right, bottom) touches. There are none for NaN."""
    if not np.isfinite(bounds).all():
        return Window(0, 0, 0, 0)
    col, row = (math.floor(each + _SLACK) for each in bounds[:2])
    right, bottom = (math.ceil(each - _SLACK) for each in bounds[2:])
    return Window(row, col, max(bottom - row, 0), max(right - col, 0))


def scaled(grid: Grid, across: float, down: float) -> Grid:
    """The same ground, in pixels that are this many times as wide and as high."""
    height, width = window_around((0, 0, grid.width / across, grid.height / down)).shape
    size = grid.pixel_size_m and grid.pixel_size_m * math.sqrt(across * down)
    transform = transform_of(grid) @ Affine.scale(across, down)
    return Grid(max(height, 1), max(width, 1), transform, grid.crs_wkt, size)


def north_up(grid: Grid, crs_wkt: str | None = None, resolution: float | None = None) -> Grid:
    """A grid over the same ground, with north up and pixels that are square on the ground.

    `resolution` is their side in metres, and by default keeps their area.
    """
    crs_wkt = crs_wkt or grid.crs_wkt
    bounds = outline(grid, Grid(1, 1, Affine.identity(), crs_wkt)).bounds
    if not np.isfinite(bounds).all():
        raise InputError(
            f"The flight has no place in {crs_name(str(crs_wkt))}. Choose another CRS."
        )
    west, south, east, north = bounds
    fitted = Affine((east - west) / grid.width, 0, west, 0, (south - north) / grid.height, north)
    box = Grid(*grid.shape, fitted, crs_wkt)
    width, height = pixel_sides_m(box) or (1, 1)
    side = resolution or resolution_m(grid) or 1
    return scaled(box, side / width, side / height)


def common_grid(
    grids: Sequence[Grid], crs_wkt: str | None = None, resolution: float | None = None
) -> Grid:
    """A grid that covers all these, on the finest one's own pixels unless it alone is rotated."""
    if len(grids) == 1 and not (crs_wkt or resolution):
        return grids[0]
    # Rounding keeps the first of several that differ only by their place on the map.
    base = min(grids, key=lambda grid: float(f"{resolution_m(grid) or math.inf:.3g}"))
    rotated = not transform_of(base).b == transform_of(base).d == 0
    if crs_wkt or resolution or (rotated and not all(_same_lattice(g, base) for g in grids)):
        base = north_up(base, crs_wkt, resolution)
    outlines = [outline(grid, base) for grid in grids]
    if shapely.is_empty(outlines).any():
        raise InputError("The flights lie too far apart for one map. Choose fewer of them.")
    return base.part(window_around(shapely.total_bounds(outlines)))


def refuse_vast(grid: Grid, cure: str) -> Grid:
    if grid.window.pixels > MOST_PIXELS:
        raise InputError(
            f"The flights lie too far apart: one grid for them has {grid.height:,} × "
            f"{grid.width:,} pixels, and the limit is {MOST_PIXELS:,}. {cure}"
        )
    return grid


def _aligned(source: Grid, target: Grid) -> Affine | None:
    """From the target's pixels to the source's, if its rows and columns run as the source's do."""
    if reprojection(source.crs_wkt, target.crs_wkt) is not None:
        return None
    relation = ~transform_of(source) @ transform_of(target)
    return relation if max(abs(relation.b), abs(relation.d)) * max(target.shape) < _SLACK else None


def _same_lattice(one: Grid, other: Grid) -> bool:
    relation = _aligned(one, other)
    return relation is not None and relation.almost_equals(
        Affine.translation(round(relation.c), round(relation.f)), _SLACK
    )


class Regridded:
    """A reader of `source`, read on `target`. It gives 0 beyond the source, in bounded memory."""

    def __init__(self, read: Reader, source: Grid, target: Grid) -> None:
        self._read, self._source, self._target = read, source, target
        self._relation = _aligned(source, target)
        edge = outline(source, target)
        self.extent = window_around(edge.bounds) & target.window
        coarser = math.sqrt(source.window.pixels / edge.area) if edge.area else 1
        self._side = max(round(TILE / max(coarser, 1)), 1)

    def __call__(self, window: Window) -> NDArray[np.uint32]:
        inside = window & self.extent
        if inside == window and max(window.shape) <= self._side:
            return self._part(window)
        values = np.zeros(window.shape, np.uint32)
        for part in Tiling(inside, self._side):
            values[part.within(window)] = self._part(part)
        return values

    def _part(self, window: Window) -> NDArray[np.uint32]:
        if self._relation is None:
            return self._warped(window)
        across, _, left, _, down, top = self._relation[:6]
        rows = np.floor(top + _SLACK + down * (np.arange(window.row, window.bottom) + 0.5))
        cols = np.floor(left + _SLACK + across * (np.arange(window.col, window.right) + 0.5))
        needed = window_around((cols.min(), rows.min(), cols.max() + 1, rows.max() + 1))
        held = needed & self._source.window
        if not held.pixels:
            return np.zeros(window.shape, np.uint32)
        values = self._read(held)
        if held.shape == needed.shape == window.shape and across > 0 and down > 0:
            return values
        for axis, places in enumerate((rows - held.row, cols - held.col)):
            beyond = (places < 0) | (places >= values.shape[axis])
            values = values.take(places.astype(int), axis, mode="clip")
            values.swapaxes(0, axis)[beyond] = 0
        return values

    def _warped(self, window: Window) -> NDArray[np.uint32]:
        from odc.geo.warp import rio_reproject

        part, values = self._target.part(window), np.zeros(window.shape, np.uint32)
        held = window_around(outline(part, self._source).bounds).grown(1) & self._source.window
        if held.pixels:
            source, place = self._read(held), _geobox(self._source.part(held))
            with _ONE_WARP:
                rio_reproject(source, values, place, _geobox(part), "nearest")
        return values


def _geobox(grid: Grid) -> Any:
    from odc.geo.geobox import GeoBox

    return GeoBox(grid.shape, transform_of(grid), grid.crs_wkt)
