"""Makes a scene of named variables, by the CF conventions that xarray and GDAL write."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.bands import Bands
from hsiscale.errors import InputError
from hsiscale.formats import cf_grid, limits, placement, vendors, wavelengths
from hsiscale.formats.axes import (
    Axes,
    choose_variable,
    may_be_cube,
    spell,
    unnamed_axes,
    with_bands_at,
)
from hsiscale.formats.raw import reading
from hsiscale.formats.scene import PixelReader, Request, Scene
from hsiscale.formats.variables import Variable, as_text
from hsiscale.grid import Grid, Window
from hsiscale.location import Location

WAVELENGTH_NAMES = r"wavelengths?(_nm|_um)?|wvl|wl|lambda"
_DIMENSION_NAMES = (
    r"y|lat|latitude|northing|rows?|lines?|height|downtrack|along_?track",
    r"x|lon|longitude|easting|cols?|columns?|samples?|width|crosstrack|across_?track",
    rf"bands?|channels?|spectral|{WAVELENGTH_NAMES}",
)
_FILLS = ("_FillValue", "missing_value", "nodata", "data_ignore_value")
_TIMES = ("acquired", "acquisition_time", "time_coverage_start")


def has_cube(variables: Mapping[str, Variable]) -> bool:
    for variable in variables.values():
        bands = _named_axes(variable)[2]
        if len(variable.shape) >= 3 and bands is not None:
            if variable.shape[bands] > 3:
                return True
        elif may_be_cube(variable.shape):
            return True
    return not variables  # a store that is still being written


def scene(
    location: Location,
    kind: str,
    variables: Mapping[str, Variable],
    attributes: Mapping[str, Any],
    request: Request,
) -> Scene:
    shapes = {name: each.shape for name, each in variables.items() if each.dtype.kind in "iufbc"}
    name = choose_variable(
        location, shapes, request, "label" if request.single_band else "reflectance"
    )
    variable = variables[name]
    with reading(location, f"a {kind} cube", ValueError, TypeError, IndexError, OverflowError):
        axes = _axes(location, variable, request)
        read, read_shape = variable.reader(location, axes)
        near = _neighbours(variables, name)
        bands = _bands(location, name, variable, axes[2], near)
        grid = Grid(variable.shape[axes[0]], variable.shape[axes[1]])
        with placement.optional(request):
            grid = cf_grid.read_grid(location, variable, axes, near, attributes)
        read, bands = _decoded(variable, read, bands)
        acquired = _acquired(near, attributes)
    notes = [
        f"`{key}` was not applied: values beyond it are kept."
        for key in ("valid_range", "valid_min", "valid_max")
        if key in variable.attributes
    ]
    return Scene(
        location, (location,), kind, grid, bands, read, acquired, read_shape, notes=tuple(notes)
    )


def _neighbours(variables: Mapping[str, Variable], name: str) -> dict[str, Variable]:
    """The numeric variables by their own names. Of namesakes, the one in the nearest group wins."""

    def nearness(path: str) -> int:
        group = path.rpartition("/")[0]
        return len(group) if not group or name.startswith(f"{group}/") else -1

    return {path.rpartition("/")[2]: variables[path] for path in sorted(variables, key=nearness)}


def _named_axes(variable: Variable) -> list[int | None]:
    """Which axes the dimensions' names show to be y, x and band."""
    names = list(enumerate(variable.dimensions))
    return [
        next((axis for axis, name in names if re.fullmatch(pattern, name.lower())), None)
        for pattern in _DIMENSION_NAMES
    ]


def _axes(location: Location, variable: Variable, request: Request) -> Axes:
    y, x, band = _named_axes(variable)
    shape = variable.shape
    rest = [axis for axis, size in enumerate(shape) if size != 1 and axis not in (y, x, band)]
    if y is not None and x is not None:
        if band is None and len(rest) == 1 and variable.dimensions[rest[0]].lower() != "time":
            band = rest.pop()
        if rest:
            raise InputError(
                f"{location} has {shape[rest[0]]} steps of {variable.dimensions[rest[0]]!r} in an "
                f"array of {spell(shape)}. Save one (y, x, band) cube for each."
            )
        return y, x, band
    if band is not None and len(shape) == 3 and request.band_axis is None:
        return with_bands_at(band)
    return unnamed_axes(location, shape, request, lambda axes: variable.reader(location, axes)[0])


def _bands(
    location: Location, name: str, cube: Variable, axis: int | None, near: Mapping[str, Variable]
) -> Bands:
    count = 1 if axis is None else cube.shape[axis]
    dimension = cube.dimensions[axis] if cube.dimensions and axis is not None else None

    def per_band(names: str) -> tuple[list[float], str]:
        """Values and their unit, from a variable or else from an attribute of the cube."""
        for key, each in near.items():
            fits = each.shape == (count,) and each.dtype.kind in "iufb"
            if fits and re.fullmatch(names, key.lower()):
                return each.values().tolist(), each.text("units")
        for key, value in cube.attributes.items():
            values = np.ravel(value)
            fits = values.size == count and values.dtype.kind in "iuf"
            if fits and re.fullmatch(names, key.lower()):
                return values.astype(float).tolist(), cube.text("wavelength_units")
        return [], ""

    def scaling(key: str, default: float) -> tuple[float, ...]:
        if listed := per_band(f"(band_)?{key}")[0]:
            return tuple(listed)
        if np.size(cube.attributes.get(key, default)) != 1:
            raise InputError(f"{location} has a `{key}` of another length than its bands.")
        return (cube.number(key, default),) * count

    centres, unit = per_band(WAVELENGTH_NAMES)
    if not centres and dimension:
        centres, unit = per_band(re.escape(dimension.lower()))
        if not unit and set(np.diff(centres)) <= {1}:  # band numbers
            centres = []
    centres_nm = wavelengths.to_nanometres(centres, unit)
    described = " ".join(map(cube.text, ("quantity", "standard_name", "long_name", "units")))
    # A cube's variable is called reflectance whatever it holds.
    named = None if name == "reflectance" else vendors.named_quantity(name)
    return Bands(
        count,
        limits.pixel_type(location, cube.dtype),
        centres_nm,
        wavelengths.widths_in_nanometres(per_band("fwhm")[0], centres, centres_nm),
        tuple(band for band, good in enumerate(per_band("bbl|good_wavelengths")[0]) if not good),
        gains=scaling("scale_factor", 1.0),
        offsets=scaling("add_offset", 0.0),
        quantity=vendors.named_quantity(described) or named,
    )


@dataclass(frozen=True)
class _Recoded:
    """Gives signed values that stand for unsigned ones their type, and several fills one value."""

    read: PixelReader
    dtype: str
    fills: tuple[float, ...]

    def __call__(self, window: Window) -> NDArray[Any]:
        values = self.read(window).view(self.dtype)
        for other in self.fills[1:]:
            values[values == other] = self.fills[0]
        return values


def _decoded(cube: Variable, read: PixelReader, bands: Bands) -> tuple[PixelReader, Bands]:
    stated = [value for key in _FILLS for value in np.ravel(cube.attributes.get(key, ()))]
    # Unwritten chunks are no data, but a fill of 0 is only the format's default.
    fills = [float(value) for value in (*stated, *([cube.fill] if cube.fill else []))]
    dtype = bands.dtype
    if cube.text("_Unsigned").lower() == "true" and cube.dtype.kind == "i":
        dtype, fills = f"u{dtype}", [fill % 256**cube.dtype.itemsize for fill in fills]
    finite = tuple(dict.fromkeys(fill for fill in fills if np.isfinite(fill)))
    nonzero = tuple(fill for fill in finite if fill)
    if dtype != bands.dtype or len(nonzero) > 1:
        read = _Recoded(read, dtype, nonzero)
    return read, replace(bands, dtype=dtype, nodata=next(iter((*nonzero, *fills)), None))


def _acquired(near: Mapping[str, Variable], attributes: Mapping[str, Any]) -> str | None:
    time = near.get("time")
    if time and time.shape in ((), (1,)) and time.dtype.kind in "iuf":
        unit, _, start = time.text("units").partition(" since ")
        epoch = vendors.iso_time(start)
        if epoch and unit in ("days", "hours", "minutes", "seconds", "milliseconds"):
            elapsed = timedelta(**{unit: float(time.values()[0])})
            return (datetime.fromisoformat(epoch) + elapsed).isoformat()
    times = (vendors.iso_time(as_text(attributes.get(key, ""))) for key in _TIMES)
    return next(filter(None, times), None)
