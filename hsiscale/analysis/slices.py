"""Finding a grid, classes and cells again in whatever a user has made of a store in xarray."""

import json
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from affine import Affine

from hsiscale.analysis.mosaic import Cells, Mosaic, Strip, class_numbers, pack
from hsiscale.classes import NO_CLASS, ClassTable, CropClass
from hsiscale.errors import InputError
from hsiscale.grid import Grid, Window
from hsiscale.inference.tile_map import CONFIDENCE_STEPS
from hsiscale.store.dataset import GRID_MAPPING, RECORD


def classes_of(ids: xr.DataArray) -> ClassTable:
    try:
        values, colors = np.atleast_1d(ids.attrs["flag_values"]), ids.attrs["flag_colors"].split()
        names = json.loads(ids.attrs["class_names"])
    except KeyError:
        raise InputError(
            f"{ids.name} has no class table in its attributes. Use a result's `crop` or a cube's "
            "`label`, and keep its attributes."
        ) from None
    return ClassTable(map(CropClass, values.tolist(), names, colors))


def no_data_of(variable: xr.DataArray) -> Any:
    if variable.dtype.kind == "f":
        return np.nan
    if "class_names" in variable.attrs:
        return np.iinfo(variable.dtype).max
    return variable.dtype.type(variable.attrs.get("_FillValue", 0))


def variable_of(dataset: xr.Dataset, name: str) -> xr.DataArray:
    if name not in dataset:
        wanted = "cube" if name == "reflectance" else "result"
        raise InputError(f"This has no variable {name!r}. Use a {wanted}, or a slice of one.")
    return dataset[name]


@dataclass(frozen=True, eq=False)
class Slice:
    """A dataset whose `y` and `x` are evenly spaced dimensions, and their grid.

    A slice with a step has pixels that much larger. Gaps in an uneven one are no data.
    """

    dataset: xr.Dataset
    grid: Grid

    @classmethod
    def of(cls, dataset: xr.Dataset) -> Self:
        if not all(name in dataset.coords and dataset[name].ndim <= 1 for name in "xy"):
            raise InputError(
                "This has lost its coordinates x and y. Slice it without dropping them."
            )
        dataset = dataset.expand_dims([name for name in "yx" if dataset[name].ndim == 0])
        if not {"x", "y"} <= set(dataset.dims):
            raise InputError("These are scattered points, not a grid. Slice x and y separately.")
        mapping = dataset[GRID_MAPPING].attrs if GRID_MAPPING in dataset.variables else {}
        stated = "GeoTransform" in mapping
        parent = Affine.from_gdal(*map(float, mapping["GeoTransform"].split())) if stated else None
        if dataset["x"].attrs.get("long_name") == "pixel column" and "grid" in _record(dataset):
            # rioxarray moves the transform of a window, though its pixel indices stay the parent's.
            parent = Grid.from_json(_record(dataset)["grid"]).transform if stated else None
        on_map = parent if parent is not None and parent.b == parent.d == 0 else Affine.identity()
        dataset, left, across = _evenly(dataset, "x", on_map.c, on_map.a)
        dataset, top, down = _evenly(dataset, "y", on_map.f, on_map.e)
        size = _record(dataset).get("grid", {}).get("pixel_size_m")
        grid = Grid(
            dataset.sizes["y"],
            dataset.sizes["x"],
            None if parent is None else parent @ Affine(across, 0, left, 0, down, top),
            mapping.get("crs_wkt"),
            size and size * math.sqrt(abs(across * down)),
        )
        return cls(dataset.transpose(..., "y", "x"), grid)

    def mosaics(self) -> list[Mosaic]:
        """One for each time."""
        crop = variable_of(self.dataset, "crop")
        if extra := set(crop.dims) - {"time", "y", "x"}:
            raise InputError(f"Select one of {extra.pop()!r} first, or name that dimension time.")
        if "time" not in crop.dims:
            return [self._mosaic(self.dataset)]
        return [self._mosaic(self.dataset.isel(time=i)) for i in range(crop.sizes["time"])]

    def _mosaic(self, flight: xr.Dataset) -> Mosaic:
        classes, record = classes_of(flight["crop"]), _record(flight)
        flagged = bool(record.get("drift", {}).get("review"))
        day = str(flight["time"].values if "time" in flight.coords else record.get("acquired"))
        name = str(flight["flight"].values) if "flight" in flight.coords else "this dataset"
        return Mosaic(
            [Strip(name, self.grid, _DatasetCells(flight, classes, flagged), flagged)],
            classes,
            name,
            date=day[:10] if day[0].isdigit() else None,
            date_guessed=bool(flight.coords.get("date_guessed", False)),
        )


def _record(dataset: xr.Dataset) -> dict[str, Any]:
    record: dict[str, Any] = json.loads(dataset.attrs.get(RECORD, "{}"))
    return record


def _evenly(
    dataset: xr.Dataset, name: str, origin: float, pixel: float
) -> tuple[xr.Dataset, float, float]:
    """The dataset, and its first edge and its step along one axis, in its parent's pixels."""
    places = np.round((dataset[name].values - origin) / pixel, 4)
    if not len(places):
        raise InputError(f"This slice is empty along {name}. Mind that y usually runs downwards.")
    steps = np.diff(places)
    step = float(steps[0]) if len(steps) else 1.0
    if step and np.allclose(steps, step, rtol=0, atol=1e-3):
        return dataset, float(places[0]) - step / 2, step
    every = origin + pixel * np.arange(places.min(), places.max() + 0.5)
    fills = {key: no_data_of(each) for key, each in dataset.data_vars.items()}
    ordered = dataset.drop_duplicates(name).sortby(name)
    even = ordered.reindex({name: every}, "nearest", abs(pixel) / 4, fill_value=fills)
    return even, float(places.min()) - 0.5, 1.0


@dataclass(frozen=True, eq=False)
class _DatasetCells:
    """`where` leaves floats with NaN in every variable, and a user may have dropped some."""

    flight: xr.Dataset
    classes: ClassTable
    flagged: bool

    def __call__(self, window: Window) -> Cells:
        rows, cols = window.slices
        names = [n for n in ("crop", "confidence", "unfamiliar", "review") if n in self.flight]
        part = self.flight[names].isel(y=rows, x=cols).compute()
        values = {name: part[name].fillna(0).values for name in names}
        ids, nothing = part["crop"].values, np.zeros(window.shape, np.uint8)
        if ids.dtype.kind == "f":
            ids = np.nan_to_num(ids.astype(float), nan=NO_CLASS)
        steps = values.get("confidence", nothing)
        if steps.dtype.kind == "f" and "scale_factor" not in part["confidence"].attrs:
            steps = np.round(steps * CONFIDENCE_STEPS)
        return pack(
            class_numbers(ids, self.classes, np.arange(len(self.classes)) + 1),
            steps.clip(0, CONFIDENCE_STEPS),
            values.get("unfamiliar", nothing),
            values.get("review", self.flagged),
        )
