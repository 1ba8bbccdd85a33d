"""How big a grid's pixels are on the ground, and where they lie on another grid's map."""

import functools
import math
from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS, Geod, Transformer

from hsiscale.grid import Grid


def crs_name(wkt: str) -> str:
    """Such as "EPSG:32632 (WGS 84 / UTM zone 32N)"."""
    crs = CRS.from_wkt(wkt)
    code = crs.to_authority()
    return f"{':'.join(code)} ({crs.name})" if code else crs.name


@functools.lru_cache(maxsize=64)
def ellipsoid_of(wkt: str) -> Geod | None:
    """None for a local survey grid, which is flat."""
    return CRS.from_wkt(wkt).get_geod()


def to_degrees(wkt: str, x: Any, y: Any) -> tuple[Any, Any]:
    """Longitude and latitude on the CRS's own ellipsoid."""
    transformer, degrees_per_unit = _unprojection(wkt)
    lon, lat = transformer.transform(x, y)
    return np.multiply(lon, degrees_per_unit), np.multiply(lat, degrees_per_unit)


@functools.lru_cache(maxsize=64)
def _unprojection(wkt: str) -> tuple[Transformer, float]:
    angles = CRS.from_wkt(wkt).geodetic_crs
    assert angles is not None
    unit = math.degrees(
        angles.axis_info[0].unit_conversion_factor
    )  # France's older grids use grads
    return Transformer.from_crs(wkt, angles, always_xy=True), unit


def metres_per_unit(wkt: str) -> float:
    return CRS.from_wkt(wkt).axis_info[0].unit_conversion_factor


def pixel_area_m2(grid: Grid, row: float, col: float) -> float | None:
    """The true ground area of the pixel at (row, col), or None if the grid doesn't tell."""
    if grid.transform is None or grid.crs_wkt is None:
        return grid.pixel_size_m and grid.pixel_size_m**2
    ellipsoid = ellipsoid_of(grid.crs_wkt)
    if ellipsoid is None:
        return abs(grid.transform.determinant) * metres_per_unit(grid.crs_wkt) ** 2
    # The area of one centimetre-sized pixel would drown in the geodesic's rounding.
    half = 8
    corners = [(-half, -half), (half, -half), (half, half), (-half, half)]
    x, y = zip(
        *(grid.transform @ (col + right, row + down) for right, down in corners), strict=True
    )
    lon, lat = to_degrees(grid.crs_wkt, x, y)
    area = abs(ellipsoid.polygon_area_perimeter(lon, lat)[0]) / (2 * half) ** 2
    return area if math.isfinite(area) else None


def resolution_m(grid: Grid) -> float | None:
    """The side of a square as large as the grid's central pixel."""
    area = pixel_area_m2(grid, grid.height / 2, grid.width / 2)
    return math.sqrt(area) if area else None


def pixels_to_pixels(source: Grid, target: Grid) -> Affine:
    """Map (column, row) of one georeferenced grid to another's.

    Exact within one CRS. Across two it is the tangent at the source's centre, which is off by far
    less than a pixel over the extent of a flight.
    """
    assert source.transform is not None and target.transform is not None
    if source.crs_wkt == target.crs_wkt:
        return ~target.transform @ source.transform
    reproject = Transformer.from_crs(source.crs_wkt, target.crs_wkt, always_xy=True).transform
    col, row, step = source.width / 2, source.height / 2, 64
    (x, y), (x_right, y_right), (x_down, y_down) = (
        ~target.transform @ reproject(*(source.transform @ point))
        for point in ((col, row), (col + step, row), (col, row + step))
    )
    tangent = Affine(x_right - x, x_down - x, x, y_right - y, y_down - y, y)
    return tangent @ Affine.scale(1 / step) @ Affine.translation(-col, -row)
