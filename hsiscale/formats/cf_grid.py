"""Where a Zarr or NetCDF variable lies: its grid mapping and its x and y coordinates.

A slice made in xarray keeps its parent's `GeoTransform`, so the coordinates decide. They are map
coordinates, or on a rotated grid the parent's pixel indices plus a half.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from pyproj import CRS
from pyproj.exceptions import CRSError

from hsiscale.formats import placement
from hsiscale.formats.axes import Axes
from hsiscale.formats.placement import Unplaceable
from hsiscale.formats.variables import Variable, as_text
from hsiscale.grid import Grid
from hsiscale.location import Location

_LONGITUDES = ("lon", "longitude")


def read_grid(
    location: Location,
    cube: Variable,
    axes: Axes,
    near: Mapping[str, Variable],
    attributes: Mapping[str, Any],
) -> Grid:
    shape = cube.shape[axes[0]], cube.shape[axes[1]]
    names = [cube.dimensions[axis] if cube.dimensions else "" for axis in axes[:2]]  # type: ignore[index]
    y, x = (
        each if (each := near.get(name)) and each.shape == (size,) else None
        for name, size in zip(names, shape, strict=True)
    )
    mapping_names = (cube.text("grid_mapping").partition(":")[0], "spatial_ref", "crs")
    mapping = next((near[name].attributes for name in mapping_names if name in near), {})
    facts = {**attributes, **cube.attributes, **mapping}
    crs_wkt, stated = _crs(location, facts, mapping), _stated_transform(facts)
    if not (x and y):
        if stated is None and any(len(near[n].shape) == 2 for n in _LONGITUDES if n in near):
            raise placement.unrectified(location, "a latitude and longitude for each pixel")
        return placement.placed(location, shape, stated, crs_wkt)
    if crs_wkt is None and (names[1] in _LONGITUDES or x.text("units").startswith("degree")):
        crs_wkt = CRS(4326).to_wkt()
    transform = _from_coordinates(location, x, y, stated, crs_wkt)
    return placement.placed(location, shape, transform, crs_wkt)


def _crs(location: Location, facts: Mapping[str, Any], mapping: Mapping[str, Any]) -> str | None:
    for key in ("crs_wkt", "spatial_ref", "crs"):
        if text := as_text(facts.get(key, "")):
            return placement.standard_wkt(location, text)
    if "grid_mapping_name" not in mapping:
        return None
    parameters = {
        key: as_text(value) if isinstance(value, bytes) else np.squeeze(value).tolist()
        for key, value in mapping.items()
    }
    try:
        return placement.standard_wkt(location, CRS.from_cf(parameters).to_wkt())
    except (CRSError, KeyError):
        raise Unplaceable(location, "its grid mapping is not understood") from None


def _stated_transform(facts: Mapping[str, Any]) -> Affine | None:
    if terms := as_text(facts.get("GeoTransform", "")).replace(",", " ").split():
        return Affine.from_gdal(*map(float, terms))
    listed = np.ravel(facts.get("transform", ()))
    return Affine(*listed[:6].tolist()) if listed.size >= 6 and listed.dtype.kind in "if" else None


def _from_coordinates(
    location: Location, x: Variable, y: Variable, stated: Affine | None, crs_wkt: str | None
) -> Affine | None:
    columns, rows = x.values(), y.values()
    if crs_wkt and x.text("units") == "km" and CRS(crs_wkt).axis_info[0].unit_name == "metre":
        columns, rows = columns * 1000, rows * 1000
    both = np.concatenate([columns, rows])
    centres = bool((both % 1 == 0.5).all() and both.min() > 0)
    counted = both.min() >= 0 and columns[0] == rows[0] == 0 and (both % 1 == 0).all()
    if stated is None and crs_wkt is None:
        return None
    if stated is not None and (stated.b or stated.d):
        if not (centres or counted):
            raise Unplaceable(location, "it is rotated, but its x and y are not pixel indices")
        half = 0.5 * counted
        across, down = _line(location, x, columns + half, 1), _line(location, y, rows + half, 1)
        return stated @ Affine(across[0], 0, across[1], 0, down[0], down[1])
    if counted and len(rows) > 1 and rows[1] == 1:
        return stated
    across = _line(location, x, columns, stated.a if stated else np.nan, stated and stated.c)
    down = _line(location, y, rows, stated.e if stated else np.nan, stated and stated.f)
    return Affine(across[0], 0, across[1], 0, down[0], down[1])


def _line(
    location: Location,
    variable: Variable,
    centres: NDArray[np.float64],
    known_step: float,
    known_edge: float | None = None,
) -> tuple[float, float]:
    """The step between pixel centres, and the first pixel's outer edge.

    The file's transform is exact where coordinates are rounded, so it is used if they lie on it.
    """
    positions = np.arange(len(centres)) + 0.5
    step = (centres[-1] - centres[0]) / (len(centres) - 1) if len(centres) > 1 else known_step
    rounding = np.spacing(np.abs(centres).max().astype(np.result_type(variable.dtype, "f4")))
    tolerance = max(abs(step) / 100, float(rounding))
    candidates = [(step, float(np.mean(centres - step * positions)))]
    if known_edge is not None and known_step:
        skipped = np.round(np.mean((centres - known_edge) / known_step - positions))
        candidates.insert(0, (known_step, known_edge + skipped * known_step))
    for each, edge in candidates:
        if np.abs(edge + each * positions - centres).max() <= tolerance:
            return float(each), float(edge)
    raise Unplaceable(location, "its x or y coordinates are not evenly spaced", "Resample it")
