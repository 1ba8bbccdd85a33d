"""The `.hsi` accessor, for any slice of a result, a season or a cube."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from pyproj import CRS

from hsiscale.analysis.area_rows import COLUMNS, NOT_COVERED, UNFAMILIAR, find_class, whole_rows
from hsiscale.analysis.estimates import Strata
from hsiscale.analysis.ground import M2_PER_HECTARE, PixelAreas
from hsiscale.analysis.mosaic import Mosaic
from hsiscale.analysis.regridding import TILE, window_around
from hsiscale.analysis.season import lazily
from hsiscale.analysis.slices import Slice, classes_of, no_data_of, variable_of
from hsiscale.analysis.spectra import mean_spectra, true_color
from hsiscale.analysis.tally import burn
from hsiscale.classes import name_key
from hsiscale.errors import InputError
from hsiscale.formats.overlay import LON_LAT, could_be_degrees
from hsiscale.formats.tables import listed
from hsiscale.formats.vectors import Features, read_features
from hsiscale.formats.vectors.features import repaired
from hsiscale.grid import Tiling
from hsiscale.location import Location
from hsiscale.progress import log

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Change:
    """`table` is hectares, from the class of each row to that of each column.

    `map` has `changed`, `before`, and as `crop` what the changed ground became.
    """

    table: pd.DataFrame
    map: xr.Dataset

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        return Accessor(self.map).plot(ax)


class Accessor:
    """Hectares, masks and pictures. Unfamiliar ground is no crop unless `include_unfamiliar`."""

    def __init__(self, data: xr.Dataset | xr.DataArray) -> None:
        self._data = data

    @property
    def _dataset(self) -> xr.Dataset:
        data = self._data
        return data if isinstance(data, xr.Dataset) else data.to_dataset(name=data.name or "crop")

    def _like_input(self, dataset: xr.Dataset) -> Any:
        return dataset if isinstance(self._data, xr.Dataset) else dataset[self._data.name or "crop"]

    def areas(self, *, include_unfamiliar: bool = False) -> pd.DataFrame:
        """True ground hectares of each crop, for each time."""
        mosaics = Slice.of(self._dataset).mosaics()
        rows = [row for each in mosaics for row in whole_rows(each, include_unfamiliar)]
        if any(row["hectares"] is None for row in rows):
            log.info("This has no georeferencing or pixel size, so its areas are in pixels.")
        wanted = {
            "site": False,
            "parcel": False,
            "flight": len({each.date for each in mosaics}) < len(mosaics),
            "date_guessed": any(each.date_guessed for each in mosaics),
            "confidence": "confidence" in self._dataset,
            "review": any(row["review"] for row in rows),
        }
        table = pd.DataFrame(rows, columns=[each for each in COLUMNS if wanted.get(each, True)])
        return table.astype({"class_id": "Int64", "hectares": float})

    def mask(self, *crops: str | int, include_unfamiliar: bool = False) -> xr.DataArray:
        """Where any of these crops grows, each given by name or id."""
        dataset = self._dataset
        ids = dataset["label"] if "label" in dataset else variable_of(dataset, "crop")
        classes, wanted = classes_of(ids), []
        for crop in crops:
            if (found := find_class(classes, crop)) is None:
                names = listed([each.name for each in classes])
                raise InputError(f"There is no class {crop!r}. The classes are {names}.")
            namesakes = [each.id for each in classes if name_key(each.name) == name_key(str(crop))]
            wanted += namesakes or [found.id]
        mask = ids.isin(wanted)
        if "unfamiliar" in dataset and not include_unfamiliar:
            mask &= dataset["unfamiliar"] == 0
        return mask.drop_attrs(deep=False).rename("mask")

    def clip(self, geometry: Any, crs: Any = None) -> Any:
        """The pixels whose centres lie in polygons, with no data around them.

        `geometry` is from shapely or geopandas, GeoJSON, or the path of a vector file. Without
        `crs`, it is in degrees if it could be, and else on this dataset's map.
        """
        even = Slice.of(self._dataset)
        area = shapely.union_all(_features(geometry, crs).in_pixels(even.grid, "This dataset"))
        window = window_around(area.bounds) & even.grid.window
        if not (window.pixels and area.area):
            raise InputError("The geometry covers none of this dataset. Check its `crs`.")
        part = even.dataset.isel(dict(zip("yx", window.slices, strict=True)))
        moved = shapely.transform(area, lambda points: points - (window.col, window.row))
        burnt = lazily(partial(burn, moved), even.grid.part(window), bool)
        inside = xr.DataArray(burnt if part.chunks else burnt.compute(), dims=("y", "x"))
        for name, each in part.data_vars.items():
            if {"y", "x"} <= set(each.dims):
                kept = each.copy(data=each.where(inside, no_data_of(each)).data.astype(each.dtype))
                part[name] = kept.transpose(*self._dataset[name].dims, ...)
        return self._like_input(part)

    def at(self, lon: float, lat: float) -> Any:
        """The pixel at a longitude and latitude, with its `class_name`."""
        even = Slice.of(self._dataset)
        point = _features(shapely.Point(lon, lat), LON_LAT).in_pixels(even.grid, "This dataset")
        col, row = shapely.bounds(point)[0, :2]
        if not (0 <= row < even.grid.height and 0 <= col < even.grid.width):
            raise InputError(f"Longitude {lon}, latitude {lat} lies outside this dataset.")
        pixel = even.dataset.isel(y=int(row), x=int(col)).compute()
        if "crop" in pixel:
            names = {each.id: each.name for each in classes_of(pixel["crop"])}
            named = np.vectorize(names.get, otypes=[object])(pixel["crop"].values)
            pixel = pixel.assign_coords(class_name=(pixel["crop"].dims, named))
        return self._like_input(pixel)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The map, north up, with a legend and a scale bar. A season has a panel for each time."""
        from hsiscale.analysis.map_plot import plot_maps

        return plot_maps(Slice.of(self._dataset).mosaics(), ax)

    def change(self, t0: Any, t1: Any, *, include_unfamiliar: bool = False) -> Change:
        """What became of each crop between two flights, each given by its date or position."""
        even = Slice.of(self._dataset)
        pair = [replace(even, dataset=_one_flight(even.dataset, each)) for each in (t0, t1)]
        before, after = (each.dataset for each in pair)
        ids = classes_of(after["crop"]).ids
        changed = before["crop"].variable != after["crop"].variable
        for each in (before, after):
            changed &= each["crop"].isin(ids).variable
            if "unfamiliar" in each and not include_unfamiliar:
                changed &= each["unfamiliar"].variable == 0
        became = after["crop"].where(changed, no_data_of(after["crop"]))
        changed.attrs = {}
        layers = after.assign(crop=became, before=before["crop"].variable, changed=changed)
        old, new = (each.mosaics()[0] for each in pair)
        return Change(_from_to(old, new, include_unfamiliar), layers)

    def rgb(self) -> xr.DataArray:
        """A cube in true colour, as bytes of (y, x, rgb)."""
        return true_color(variable_of(self._dataset, "reflectance"))

    def spectra(self, by: xr.Dataset | xr.DataArray | None = None) -> xr.DataArray:
        """A cube's mean spectrum for each class of its labels, or of the result `by`.

        With neither, it is the mean of all measured pixels.
        """
        ids = variable_of(by, "crop") if isinstance(by, xr.Dataset) else by
        cube = self._dataset
        return mean_spectra(
            variable_of(cube, "reflectance"), cube.get("label") if ids is None else ids
        )


def _features(geometry: Any, crs: Any) -> Features:
    if isinstance(geometry, str | os.PathLike | Location):
        features = read_features(Location.of(geometry))
        return features if crs is None else replace(features, crs_wkt=CRS(crs).to_wkt())
    crs = crs or getattr(geometry, "crs", None)
    shapes = repaired(np.array(_shapes(geometry), object))
    if crs is None and len(shapes) and could_be_degrees(shapely.total_bounds(shapes)):
        crs = LON_LAT
    return Features(Location("the geometry"), (), shapes, {}, crs and CRS(crs).to_wkt(), ())


def _shapes(given: Any) -> list[shapely.Geometry]:
    given = getattr(given, "__geo_interface__", given)
    if isinstance(given, dict) and "features" not in given:
        return [shapely.geometry.shape(given)]
    members = given["features"] if isinstance(given, dict) else given
    return [shape for each in members for shape in _shapes(each)]


def _one_flight(season: xr.Dataset, time: Any) -> xr.Dataset:
    if "time" not in season.dims:
        raise InputError("Change needs several times. Open them with `hsiscale.open_season`.")
    if isinstance(time, int | np.integer):
        return season.isel(time=time)
    days = season["time"].values.astype("datetime64[D]")
    day = pd.Timestamp(time.values if isinstance(time, xr.DataArray) else time).date()
    if len(places := np.flatnonzero(days == np.datetime64(day))) != 1:
        raise InputError(
            f"There are {len(places) or 'no'} flights on {day}. "
            f"Give a position, or one of {listed(days.astype(str).tolist())}."
        )
    return season.isel(time=places[0])


def _from_to(before: Mosaic, after: Mosaic, include_unfamiliar: bool) -> pd.DataFrame:
    strata, areas = Strata(after, include_unfamiliar), PixelAreas(after.grid)
    size = len(strata.names)
    sums = np.zeros(size * size)
    for window in Tiling(after.grid.window, TILE):
        old, new = (strata.of(each.strips[0].read(window)) for each in (before, after))
        weights = np.broadcast_to(areas.within(window), window.shape).ravel()
        sums += np.bincount((old.astype(np.intp) * size + new).ravel(), weights, len(sums))
    sums[0] = 0  # ground that neither flight saw
    order = [*range(1, size), 0]
    table = sums.reshape(size, size)[np.ix_(order, order)] / (M2_PER_HECTARE if areas.known else 1)
    names = np.array([*(each.name for each in after.classes), UNFAMILIAR, NOT_COVERED], object)
    kept = table.any(axis=0) | table.any(axis=1)
    axes = pd.Index(names[kept], name="from"), pd.Index(names[kept], name="to")
    return pd.DataFrame(table[np.ix_(kept, kept)], *axes)
