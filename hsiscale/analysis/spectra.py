"""Pictures and mean spectra of a cube that is open in xarray."""

import math

import numpy as np
import xarray as xr

from hsiscale.analysis.slices import classes_of
from hsiscale.bands import Bands
from hsiscale.errors import InputError
from hsiscale.features.true_color import TrueColor
from hsiscale.store.dataset import GRID_MAPPING

_SAMPLE_SIDE = 128


def true_color(reflectance: xr.DataArray) -> xr.DataArray:
    """The stretch is fitted at once on a sample, and the picture is as lazy as the cube."""
    values, bands = _measured(reflectance), _bands(reflectance)
    steps = {name: math.ceil(size / _SAMPLE_SIDE) for name, size in values.sizes.items()}
    thinned = values.thin({name: step for name, step in steps.items() if name != "band"})
    sample = thinned.values.reshape(-1, bands.count)
    colors = TrueColor.fit(bands, sample[np.isfinite(sample[:, bands.good]).all(axis=1)])
    return xr.apply_ufunc(
        colors,
        values,
        input_core_dims=[["band"]],
        output_core_dims=[["rgb"]],
        dask="parallelized",
        output_dtypes=[np.uint8],
        dask_gufunc_kwargs={"output_sizes": {"rgb": 3}, "allow_rechunk": True},
        keep_attrs=False,
    ).rename("true_color")


def mean_spectra(reflectance: xr.DataArray, ids: xr.DataArray | None) -> xr.DataArray:
    """Along `class_name` if there are `ids`, and `wavelength` or else `band`. Bad bands are NaN."""
    values = _measured(reflectance).drop_attrs(deep=False)
    pixels = [name for name in values.dims if name != "band"]
    if "wavelength" in values.coords:
        values = values.swap_dims(band="wavelength")
    values = values.drop_vars(GRID_MAPPING, errors="ignore")
    if ids is None:
        return values.mean(pixels).compute()
    classes, ids = classes_of(ids), ids.drop_vars(GRID_MAPPING, errors="ignore")
    if pixels:
        try:
            ids = ids.sel({name: values[name] for name in pixels})
        except KeyError:
            raise InputError("That map is not on this cube's pixels. Use its own result.") from None
    names = {"class_name": [each.name for each in classes], "class_id": ("class_name", classes.ids)}
    members = (ids == xr.DataArray(classes.ids, names, "class_name")).astype(np.float32)
    totals = xr.Dataset(
        {
            name: xr.dot(members, each.astype(float), dim=pixels, optimize=True)
            for name, each in (("sum", values.fillna(0)), ("count", values.notnull()))
        }
    ).compute()
    means = totals["sum"] / totals["count"].where(totals["count"] > 0)
    return means.dropna("class_name", how="all").drop_attrs(deep=False).rename(reflectance.name)


def _bands(reflectance: xr.DataArray) -> Bands:
    coordinates = reflectance.coords
    centres = tuple(coordinates["wavelength"].values) if "wavelength" in coordinates else None
    bad = (
        tuple(np.flatnonzero(coordinates["bbl"].values == 0).tolist())
        if "bbl" in coordinates
        else ()
    )
    return Bands(reflectance.sizes["band"], "float32", centres, bad=bad)


def _measured(reflectance: xr.DataArray) -> xr.DataArray:
    """Physical values with the bands last, and NaN for no data and bad bands."""
    if "band" not in reflectance.dims:
        raise InputError("This slice has a single band. Keep its band dimension.")
    coordinates = reflectance.coords
    good = coordinates["bbl"] == 1 if "bbl" in coordinates else xr.DataArray(True)
    values = reflectance.transpose(..., "band").astype(np.float32)
    # An all-zero pixel is no data, and decoding has added the offset to it.
    zero = np.float32(reflectance.encoding.get("add_offset", 0))
    measured = ((values != zero) & good).any("band") & ((abs(values) < np.inf) | ~good).all("band")
    physical = values * coordinates.get("band_scale_factor", 1) + coordinates.get(
        "band_add_offset", 0
    )
    return physical.where(measured & good)
