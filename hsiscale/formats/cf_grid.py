"""Where a named array lies.

Coordinates come first, since slicing keeps them true and leaves a stored transform as it was.
"""

import itertools
import json
import math
from dataclasses import replace

import numpy as np
from affine import Affine
from pyproj import CRS
from pyproj.exceptions import CRSError

from hsiscale.formats import limits, placement
from hsiscale.formats.axes import Axes
from hsiscale.formats.placement import Unplaceable
from hsiscale.formats.variables import Described, Variable
from hsiscale.grid import Grid

_LONGITUDES = ("lon", "longitude")
_CRS_KEYS = ("crs_wkt", "spatial_ref", "proj:wkt2", "proj:code", "proj:epsg", "crs", "epsg", "_CRS")
_TRANSFORM_KEYS = ("spatial:transform", "proj:transform", "transform")


def read_grid(source: Described, axes: Axes) -> Grid:
    shape, mapping = source.array.sizes(axes)[:2], _grid_mapping(source)
    y_name, x_name = (source.array.dimensions[axis] for axis in axes[:2])
    x, y = source.coordinate(x_name), source.coordinate(y_name)
    stated, crs_wkt = _stated_transform(source, mapping), _crs(source, mapping)
    if x is None or y is None:
        if stated and (x or y):
            raise Unplaceable(source.location, "it has coordinates for only one of x and y")
        if not stated and any(len(each.shape) == 2 for each in source.find(*_LONGITUDES)):
            raise placement.unrectified(source.location, "a longitude and latitude for each pixel")
        transform = _from_planes(source, (y_name, x_name), stated) or stated
        return placement.placed(source.location, shape, transform, crs_wkt)
    if crs_wkt is None and (x_name.lower() in _LONGITUDES or x.text("units").startswith("degree")):
        crs_wkt = CRS(4326).to_wkt()
    rotated = stated is not None and not stated.b == stated.d == 0
    if x.text("long_name") == "pixel column" or (rotated and _are_centres(x) and _are_centres(y)):
        cut = _along(source, x, 0, 1), _along(source, y, 0, 1)
        grid = placement.placed(source.location, shape, stated and stated @ _affine(*cut), crs_wkt)
        return replace(grid, pixel_size_m=_own_pixel_size(source, cut[0][1] * cut[1][1]))
    if rotated:
        if x.values()[0] == y.values()[0] == 0 and _counts_pixels(x) and _counts_pixels(y):
            return placement.placed(source.location, shape, stated, crs_wkt)
        raise Unplaceable(source.location, "it is rotated, but its x and y are not pixel indices")
    if not (stated or crs_wkt) and _counts_pixels(x) and _counts_pixels(y):
        return Grid(*shape)
    if stated and stated.a and stated.e:
        cut = _along(source, x, stated.c, stated.a), _along(source, y, stated.f, stated.e)
        transform = stated @ _affine(*cut)
    else:
        transform = _affine(_along(source, x, 0, None), _along(source, y, 0, None))
    if crs_wkt and x.text("units").lower() in ("km", "kilometers", "kilometres"):
        metres = CRS(crs_wkt).axis_info[0].unit_conversion_factor
        transform = Affine.scale(1000 / metres) @ transform
    return placement.placed(source.location, shape, transform, crs_wkt)


def _from_planes(source: Described, names: tuple[str, str], stated: Affine | None) -> Affine | None:
    """rioxarray gives a rotated grid an `xc` and a `yc` for every pixel."""
    planes = [each for each in source.find("xc", "yc") if set(each.dimensions) == set(names)]
    if len(planes) != 2:
        return None
    points = []
    for index in itertools.product(*({0, size // 2, size - 1} for size in planes[0].shape)):
        at = dict(zip(planes[0].dimensions, index, strict=True))
        x, y = (
            each.read(tuple(slice(at[name], at[name] + 1) for name in each.dimensions)).item()
            for each in planes
        )
        points.append((at[names[1]] + 0.5, at[names[0]] + 0.5, x, y))
    fitted = placement.fit_control_points(source.location, points)
    if stated and stated.determinant:
        cut = ~stated @ fitted
        exact = Affine(*(round(term * 2) / 2 for term in cut[:6]))
        return stated @ exact if exact.almost_equals(cut, 1e-5) else fitted
    return fitted


def _counts_pixels(coordinate: Variable) -> bool:
    values = coordinate.values().astype(float)
    return bool(values[0] in (0, 0.5, 1) and (np.diff(values) == 1).all())


def _are_centres(coordinate: Variable) -> bool:
    values = coordinate.values()
    return bool((values % 1 == 0.5).all() and values.min() > 0 and values.max() < limits.MAX_SIDE)


def _affine(across: tuple[float, float], down: tuple[float, float]) -> Affine:
    return Affine(across[1], 0, across[0], 0, down[1], down[0])


def _along(
    source: Described, coordinate: Variable, origin: float, pixel: float | None
) -> tuple[float, float]:
    """The first pixel's outer edge and the step, from `origin` and in `pixel`s if that is known."""
    name, stored = coordinate.dimensions[0], coordinate.values()
    if len(stored) == 1 and pixel is None:
        raise Unplaceable(source.location, f"one value of {name} gives no pixel size")
    centres = (stored.astype(float) - origin) / (pixel or 1)
    rounding = float(np.spacing(np.abs(stored).max())) if stored.dtype.kind == "f" else 0.0
    rounding /= abs(pixel or 1)
    counts = np.arange(len(centres)) + 0.5
    step = float(centres[-1] - centres[0]) / (len(centres) - 1) if len(centres) > 1 else 1.0
    edge = float(np.mean(centres - step * counts))
    # A slice of the stated grid lies on it exactly, whatever rounding did to its coordinates.
    exact = round(edge * 2, 0) / 2, round(step, 0)
    if (
        pixel
        and exact[1]
        and np.abs(exact[0] + exact[1] * counts - centres).max() <= rounding + 1e-6
    ):
        return exact
    if rounding > abs(step) / 2:
        raise Unplaceable(source.location, f"its {name} values are too coarsely rounded")
    if not np.abs(edge + step * counts - centres).max() <= rounding + abs(step) / 20:
        raise Unplaceable(
            source.location, f"its {name} values are not evenly spaced", "Resample it"
        )
    return edge, step


def _own_pixel_size(source: Described, area: float) -> float | None:
    """The --pixel-size of the hsiscale cube from which this was cut."""
    record = json.loads(source.attribute("hsiscale_record") or "{}")
    size = record.get("grid", {}).get("pixel_size_m")
    return size and size * math.sqrt(abs(area))


def _grid_mapping(source: Described) -> Variable | None:
    name = source.array.text("grid_mapping").partition(":")[0]
    found = source.find(name) if name else source.find("spatial_ref", "crs")
    if name and not found:
        raise Unplaceable(source.location, f"its grid mapping {name[:40]!r} is missing")
    return found[0] if found else None


def _stated_transform(source: Described, mapping: Variable | None) -> Affine | None:
    if terms := (mapping and mapping.text("GeoTransform")) or source.attribute("GeoTransform"):
        words = terms.replace(",", " ").split() if isinstance(terms, str) else terms
        return Affine.from_gdal(*map(float, words))
    terms = source.attribute(*_TRANSFORM_KEYS)
    return Affine(*terms[:6]) if isinstance(terms, list) else None


def _crs(source: Described, mapping: Variable | None) -> str | None:
    definition = source.attribute(*_CRS_KEYS)
    if mapping:
        definition = next(filter(None, map(mapping.text, _CRS_KEYS)), definition)
    if not definition and mapping and mapping.text("grid_mapping_name"):
        try:
            definition = CRS.from_cf(dict(mapping.attributes)).to_wkt()
        except (CRSError, KeyError):
            raise Unplaceable(source.location, "its grid mapping is not understood") from None
    if isinstance(definition, dict):  # GDAL's
        definition = definition["wkt"]
    if not definition:
        return None
    text = str(definition).removeprefix("+init=")
    return placement.standard_wkt(source.location, f"EPSG:{text}" if text.isdigit() else text)
