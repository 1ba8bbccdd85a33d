"""Georeferencing as the formats share it: one spelling of a CRS, and checks of a transform."""

import contextlib
import functools
import math
from collections.abc import Sequence

import numpy as np
from affine import Affine
from pyproj import CRS
from pyproj.exceptions import CRSError

from hsiscale.errors import InputError
from hsiscale.formats.scene import Request
from hsiscale.grid import Grid
from hsiscale.location import Location


class Unplaceable(InputError):
    """Georeferencing that cannot be honoured. The pixels are still of use without it."""

    def __init__(self, location: Location, cause: str, cure: str = "Correct that") -> None:
        super().__init__(
            f"Cannot place {location} on a map: {cause}. "
            f"{cure}, or give --pixel-size METRES to use it without map coordinates."
        )


def optional(request: Request) -> contextlib.AbstractContextManager[None]:
    """Abandon a block that cannot place a scene, if the user accepts one that is not placed."""
    return contextlib.suppress(Unplaceable) if request.unplaced else contextlib.nullcontext()


def standard_wkt(location: Location, definition: str) -> str:
    """A CRS as WKT, under its EPSG name if it has one, so that equal systems compare equal."""
    try:
        return _standard_wkt(definition)
    except (CRSError, ValueError):
        raise Unplaceable(
            location, f"its coordinate system {definition[:40]!r} is not understood"
        ) from None


@functools.lru_cache(64)
def _standard_wkt(definition: str) -> str:
    crs = CRS(definition)
    if crs.is_compound:
        crs = crs.sub_crs_list[0]
    if len(crs.axis_info) < 2 or crs.is_geocentric:
        raise CRSError("not a map")
    code = crs.to_epsg()
    if code is None and crs.is_geographic and crs.equals("EPSG:4326", ignore_axis_order=True):
        code = 4326
    return (CRS.from_epsg(code) if code else crs).to_wkt()


def placed(
    location: Location, shape: Sequence[int], transform: Affine | None, crs_wkt: str | None
) -> Grid:
    height, width = shape[:2]
    if transform is None:
        return Grid(height, width)
    if not all(abs(term) < 1e12 for term in transform[:6]) or abs(transform.determinant) < 1e-30:
        raise Unplaceable(location, "its pixel size or origin is zero, huge or not a number")
    if crs_wkt and (crs := CRS(crs_wkt)).is_geographic:
        radians = crs.axis_info[0].unit_conversion_factor
        lon, lat = (math.degrees(v * radians) for v in transform @ (width / 2, height / 2))
        if abs(lon) > 360 or abs(lat) > 90:
            raise Unplaceable(location, f"it claims to lie at longitude {lon:g}, latitude {lat:g}")
    return Grid(height, width, transform, crs_wkt)


def fit_control_points(location: Location, points: Sequence[Sequence[float]]) -> Affine:
    """The transform through (column, row, x, y) points, if it meets each within half a pixel."""
    table = np.array(points, float).reshape(-1, 4)
    if len(table) >= 3 and (np.abs(table) < 1e12).all():
        pixels = np.column_stack([table[:, :2], np.ones(len(table))])
        terms, _, rank, _ = np.linalg.lstsq(pixels, table[:, 2:])
        transform = Affine(*terms.T.ravel().tolist())
        miss = np.abs(pixels @ terms - table[:, 2:]).max()
        if rank == 3 and miss < math.sqrt(abs(transform.determinant)) / 2:
            return transform
    raise unrectified(location, "ground control points (GCPs) that fit no regular grid")


def unrectified(location: Location, what: str) -> Unplaceable:
    return Unplaceable(location, f"it has only {what}", "Orthorectify it")
