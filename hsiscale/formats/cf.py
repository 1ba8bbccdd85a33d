"""A scene from named arrays, by the CF conventions and the habits of xarray."""

import contextlib
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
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
from hsiscale.formats.scene import Categories, PixelReader, Request, Scene
from hsiscale.formats.variables import (
    WAVELENGTH_NAMES,
    Described,
    Variable,
    VariableReader,
    windowed,
)
from hsiscale.grid import Grid, Window
from hsiscale.location import Location

_ROLES = {
    "y": "y row rows line lines lat latitude northing downtrack along_track height "
    "projection_y_coordinate",
    "x": "x col cols column columns sample samples lon longitude easting crosstrack "
    "across_track width projection_x_coordinate",
    "band": f"band bands channel channels spectral {' '.join(WAVELENGTH_NAMES)}",
    "time": "t time date",
}
_FILL_KEYS = ("_FillValue", "missing_value", "nodata", "data_ignore_value", "Data_Ignore_Value")
_TIME_KEYS = ("acquired", "acquisition_time", "time_coverage_start")


def holds_cube(variables: Mapping[str, Variable]) -> bool:
    for variable in variables.values():
        names = [name.lower() for name in variable.dimensions]
        band = next((at for at, name in enumerate(names) if name in _ROLES["band"].split()), None)
        if band is None and may_be_cube(variable.shape):
            return True
        if band is not None and len(names) >= 3 and variable.shape[band] > 3:
            return True
    # GDAL writes each band as a variable. That is refused, and so must not be skipped.
    return "Band4" in variables


def open_variables(
    location: Location,
    kind: str,
    variables: Mapping[str, Variable],
    attributes: Mapping[str, Any],
    request: Request,
) -> Scene:
    shapes = {name: each.shape for name, each in variables.items() if each.dtype.kind in "iufbc"}
    usual = "label" if request.single_band else "reflectance"
    name = choose_variable(location, shapes, request, usual)
    source = Described(location, variables, name, attributes)
    limits.pixel_type(location, source.array.dtype)
    with reading(location, f"{kind} with usable attributes", ValueError, TypeError, LookupError):
        axes = _axes(source, request)
        read, read_shape = windowed(location, source.array, axes)
        bands, read = _missing_values(source, _bands(source, axes, request), read)
        grid = Grid(*source.array.sizes(axes)[:2])
        with placement.optional(request):
            grid = cf_grid.read_grid(source, axes)
        categories = _categories(source.array)
        time = _acquired(source)
        notes = () if request.single_band else _absent_chunks(source.array)
    return Scene(
        location, (location,), kind, grid, bands, read, time, read_shape, categories, notes
    )


def _absent_chunks(array: Variable) -> tuple[str, ...]:
    """Zarr leaves out chunks of pure fill, so absence proves no damage and is not refused."""
    if not (absent := array.count_absent_chunks()):
        return ()
    return (
        f"{absent:,} of its chunks are not stored, and read as fill. If that is not ground outside "
        "the flight, copy the store again.",
    )


def _role(source: Described, dimension: str) -> str | None:
    words = [dimension]
    if coordinate := source.coordinate(dimension):
        words += [coordinate.text("axis"), coordinate.text("standard_name")]
    roles = (
        role for word in words for role, names in _ROLES.items() if word.lower() in names.split()
    )
    return next(roles, None)


def _axes(source: Described, request: Request) -> Axes:
    array, rank = source.array, 2 if request.single_band else 3
    roles = {axis: _role(source, name) for axis, name in enumerate(array.dimensions)}
    for expendable in (("time",), (None,), ("band",)):
        for axis in list(roles):
            if len(roles) > rank and array.shape[axis] == 1 and roles[axis] in expendable:
                del roles[axis]
    if len(roles) > rank or "time" in roles.values():
        raise InputError(
            f"{source.location} holds a series of {spell(array.shape)}, with the dimensions "
            f"{array.dimensions}. Save one date with all its bands."
        )
    named = {role: axis for axis, role in roles.items() if role}
    axes: Axes
    if len(roles) == rank == 3 and ("band" in named or len(named) == 2):
        band = named.get("band", next((axis for axis in roles if not roles[axis]), 0))
        axes = with_bands_at(list(roles).index(band), list(roles))
        if request.band_axis is not None and list(roles)[request.band_axis] != band:
            raise InputError(
                f"{source.location} has its bands in the dimension {array.dimensions[band]!r}. "
                "Leave out --band-axis."
            )
    elif len(roles) == rank == 2:
        first, second = roles
        axes = first, second, None
    else:
        listed = (math.prod(each.shape) for each in source.find(*WAVELENGTH_NAMES))
        request = replace(request, band_count=request.band_count or next(listed, None))
        axes = unnamed_axes(
            source.location, array.shape, request, lambda axes: VariableReader(array, axes)
        )
    y, x, spectral = axes
    return (x, y, spectral) if roles.get(y) == "x" or roles.get(x) == "y" else axes


def _per_band(source: Described, count: int, *names: str) -> tuple[list[float], str]:
    """The values and unit of the first variable or attribute of these names."""
    values, unit = None, str(source.attribute("wavelength_units") or "")
    if found := [each for each in source.find(*names) if each.dtype.kind in "iufb"]:
        values, unit = found[0].values(), found[0].text("units") or unit
    elif isinstance(listed := source.attribute(*names), list):
        values = np.ravel(listed)
    if values is not None and len(values) != count:
        raise InputError(
            f"{source.location} lists {len(values)} values of {names[0]} for {count} bands. "
            "Correct that, or save it again."
        )
    return [] if values is None else values.astype(float).tolist(), unit


def _bands(source: Described, axes: Axes, request: Request) -> Bands:
    array, count = source.array, source.array.sizes(axes)[2]
    bands = Bands(count, limits.pixel_type(source.location, array.dtype))
    if axes[2] is not None:
        if request.band_count is None:
            dimension = filter(None, [array.dimensions[axes[2]]])
            centres, unit = _per_band(source, count, *WAVELENGTH_NAMES, *dimension)
            centres_nm = wavelengths.to_nanometres(centres, unit)
            widths = _per_band(source, count, "fwhm")[0]
            fwhm_nm = wavelengths.widths_in_nanometres(widths, centres, centres_nm)
            bands = replace(bands, wavelengths_nm=centres_nm, fwhm_nm=fwhm_nm)
        usable = _per_band(source, count, "bbl", "good_wavelengths")[0]
        bands = replace(bands, bad=tuple(band for band, good in enumerate(usable) if not good))
    gains = np.full(count, array.attributes.get("scale_factor", 1), float)
    offsets = np.full(count, array.attributes.get("add_offset", 0), float)
    if axes[2] is not None:
        band_gains = _per_band(source, count, "band_scale_factor")[0] or 1.0
        # Our cubes never have both scales. One that does was packed again, offset and all.
        offsets *= band_gains if "scale_factor" in array.attributes else 1.0
        offsets += _per_band(source, count, "band_add_offset")[0] or 0.0
        gains *= band_gains
    # ENVI's and NEON's factors divide.
    divisor = float(source.attribute("reflectance_scale_factor", "Scale_Factor") or 1)
    # Our cubes call their values reflectance whatever they are.
    name = "" if source.attribute("hsiscale_kind") else source.name
    texts = (*map(array.text, ("quantity", "units", "long_name")), name)
    return replace(
        bands,
        gains=tuple((gains / divisor).tolist()),
        offsets=tuple((offsets / divisor).tolist()),
        quantity=next(filter(None, map(vendors.named_quantity, texts)), None),
    )


@dataclass(frozen=True)
class _OneFill:
    """CF has several ways to mark a missing value, and a scene has one.

    A spectrum that is mostly in the valid range keeps all its values: real reflectance strays
    below 0 and above 1 in a few bands, and one filled band would cost the whole pixel.
    """

    read: PixelReader
    dtype: str
    fill: float
    others: tuple[np.generic, ...]
    valid: tuple[float, float]

    def __call__(self, window: Window) -> NDArray[Any]:
        values = self.read(window).view(self.dtype)
        missing = (values < self.valid[0]) | (values > self.valid[1])
        missing &= missing.mean(axis=-1, keepdims=True) > 0.5
        for other in self.others:
            missing |= values == other
        return np.where(missing, np.array(self.fill).astype(self.dtype), values)


def _missing_values(
    source: Described, bands: Bands, read: PixelReader
) -> tuple[Bands, PixelReader]:
    array, attributes = source.array, source.array.attributes
    fills = [float(each) for key in _FILL_KEYS for each in np.ravel(attributes.get(key, []))]
    if array.unwritten and not fills:
        fills = [float(array.unwritten)]
    low, high = attributes.get("valid_range", (-math.inf, math.inf))
    low, high = attributes.get("valid_min", low), attributes.get("valid_max", high)
    whole = "int" in bands.dtype
    if whole and any(isinstance(end, float) and math.isfinite(end) for end in (low, high)):
        # A range that is not of the stored type is in unpacked values.
        gain, offset = attributes.get("scale_factor") or 1, attributes.get("add_offset", 0)
        low, high = sorted(np.round((np.array([low, high]) - offset) / gain).tolist())
    unsigned = array.text("_Unsigned").lower() == "true" and bands.dtype.startswith("int")
    if unsigned:
        bands, span = replace(bands, dtype=f"u{bands.dtype}"), 256**array.dtype.itemsize
        *fills, low, high = (v + span if -span < v < 0 else v for v in (*fills, low, high))
    stored = [fill for each in fills if (fill := replace(bands, nodata=each).fill) is not None]
    if whole:
        extremes = np.iinfo(bands.dtype)
        outside = [float(end) for end in (extremes.max, extremes.min) if not low <= end <= high]
    else:
        outside = [math.nan] if (low, high) != (-math.inf, math.inf) else []
    nodata = next(iter([*map(float, stored), *outside, *fills]), None)
    if unsigned or outside or len(set(stored)) > 1:
        read = _OneFill(read, bands.dtype, nodata or 0, tuple(stored[1:]), (low, high))
    return replace(bands, nodata=nodata), read


def _categories(array: Variable) -> Categories:
    values, names = np.ravel(array.attributes.get("flag_values", [])), array.text("flag_meanings")
    if len(values) != len(names.split()):
        return {}
    pairs = zip(values, names.split(), strict=True)
    return {int(value): (name.replace("_", " "), None) for value, name in pairs}


def _acquired(source: Described) -> str | None:
    for time in source.find("time"):
        if math.prod(time.shape) == 1 and " since " in time.text("units"):
            from xarray.coding.times import decode_cf_datetime

            unreadable = (ValueError, OverflowError, ImportError)
            with contextlib.suppress(*unreadable), warnings.catch_warnings(action="ignore"):
                calendar = time.text("calendar") or None
                moment = decode_cf_datetime(time.values(), time.text("units"), calendar)[0]
                return vendors.iso_time(str(np.datetime64(moment, "s")))
    return vendors.iso_time(str(source.attribute(*_TIME_KEYS)))
