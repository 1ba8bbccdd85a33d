"""True ground sizes: of every pixel of a grid, and of polygons."""

import math

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from hsiscale.geodesy import ellipsoid_of, metres_per_unit, pixel_area_m2, to_degrees
from hsiscale.grid import Grid, Window

M2_PER_HECTARE = 10_000
_NODES = np.array([0, 0.5, 1])
# Pixels whose areas differ by less than this share are counted as alike.
_ALIKE = 1e-4


class PixelAreas:
    """The area of each pixel in m², or 1 if it isn't `known`.

    Map scale varies smoothly, so a quadratic through nine geodesic areas gives all the rest.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        areas = [
            [pixel_area_m2(grid, down * grid.height, across * grid.width) for across in _NODES]
            for down in _NODES
        ]
        self.known = all(map(all, areas))
        solve = np.linalg.inv(_powers(_NODES))
        self._terms = solve @ (np.array(areas) if self.known else np.ones((3, 3))) @ solve.T

    def at(self, rows: ArrayLike, cols: ArrayLike) -> NDArray[np.float64]:
        down = _powers(np.divide(rows, self._grid.height))
        across = _powers(np.divide(cols, self._grid.width))
        return ((down @ self._terms) * across).sum(axis=-1)

    def within(self, window: Window) -> float | NDArray[np.float64]:
        """One area for all of a window's pixels where that will do, or else an array."""
        corners = self._lattice([window.row, window.bottom], [window.col, window.right])
        if np.ptp(corners) < _ALIKE * corners[0, 0]:
            return float(corners.mean())
        rows, cols = (np.arange(each.start, each.stop) + 0.5 for each in window.slices)
        return self._lattice(rows, cols)

    def of_polygons(self, in_pixels: NDArray[np.object_]) -> NDArray[np.float64]:
        """The areas of polygons that lie within the grid, in (column, row) coordinates."""
        cols, rows = np.nan_to_num(shapely.bounds(shapely.centroid(in_pixels))[:, :2]).T
        return np.nan_to_num(shapely.area(in_pixels)) * self.at(rows, cols)

    def _lattice(self, rows: ArrayLike, cols: ArrayLike) -> NDArray[np.float64]:
        down = _powers(np.divide(rows, self._grid.height))
        return down @ self._terms @ _powers(np.divide(cols, self._grid.width)).T


def _powers(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(values)[..., None] ** np.arange(3)


def areas_m2(polygons: NDArray[np.object_], crs_wkt: str) -> NDArray[np.float64]:
    """The geodesic areas of polygons on a map."""
    ellipsoid = ellipsoid_of(crs_wkt)
    if ellipsoid is None:
        return shapely.area(polygons) * metres_per_unit(crs_wkt) ** 2
    parts, polygon_of = shapely.get_parts(shapely.orient_polygons(polygons), return_index=True)
    rings, part_of = shapely.get_rings(parts, return_index=True)
    points = np.array(to_degrees(crs_wkt, *shapely.get_coordinates(rings).T))
    outlines = np.split(points, np.cumsum(shapely.get_num_coordinates(rings)), axis=1)[:-1]
    signed = [ellipsoid.polygon_area_perimeter(*each)[0] for each in outlines]
    return np.nan_to_num(np.abs(np.bincount(polygon_of[part_of], signed, len(polygons))))


def pixel_sides_m(grid: Grid) -> tuple[float, float] | None:
    """The ground width and height of the central pixel."""
    if grid.transform is None or grid.crs_wkt is None:
        return None if grid.pixel_size_m is None else (grid.pixel_size_m, grid.pixel_size_m)
    col, row = grid.width / 2, grid.height / 2
    centre, *ends = (grid.transform @ each for each in ((col, row), (col + 1, row), (col, row + 1)))
    ellipsoid, wkt = ellipsoid_of(grid.crs_wkt), grid.crs_wkt
    width, height = (
        math.dist(centre, end) * metres_per_unit(wkt)
        if ellipsoid is None
        else ellipsoid.inv(*to_degrees(wkt, *centre), *to_degrees(wkt, *end))[2]
        for end in ends
    )
    return (width, height) if math.isfinite(width * height) else None
