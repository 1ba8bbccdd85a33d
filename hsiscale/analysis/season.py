"""A site's mosaics as one lazy `(time, y, x)` dataset."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from hsiscale.analysis.mosaic import (
    Cells,
    Mosaic,
    confidence_of,
    ids_of,
    is_unfamiliar,
    needs_review,
)
from hsiscale.analysis.regridding import TILE
from hsiscale.grid import Grid, Window
from hsiscale.inference.tile_map import CONFIDENCE_STEPS, NO_CONFIDENCE
from hsiscale.store.class_maps import class_attributes
from hsiscale.store.dataset import GRID_MAPPING, grid_coordinates


@dataclass(frozen=True)
class _Windows:
    """What dask needs of an array. It hands a slice down, so that only that much is read."""

    read: Callable[[Window], NDArray[Any]]
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    ndim = 2

    def __getitem__(self, key: tuple[slice | int, ...]) -> NDArray[Any]:
        rows, cols = (np.arange(n)[part] for n, part in zip(self.shape, key, strict=True))
        if not (rows.size and cols.size):
            return np.zeros((*rows.shape, *cols.shape), self.dtype)
        window = Window(
            *(int(n) for n in (rows.min(), cols.min(), np.ptp(rows) + 1, np.ptp(cols) + 1))
        )
        values = self.read(window)
        if (
            values.shape == (*rows.shape, *cols.shape)
            and rows[0] <= rows[-1]
            and cols[0] <= cols[-1]
        ):
            return values
        return values.take(rows - window.row, 0).take(cols - window.col, -1)


def lazily(read: Callable[[Window], NDArray[Any]], grid: Grid, dtype: Any) -> da.Array:
    windows = _Windows(read, grid.shape, np.dtype(dtype))
    name, meta = f"hsiscale-{uuid.uuid4().hex}", np.empty((0, 0), dtype)
    return da.from_array(windows, TILE, name=name, meta=meta, fancy=False)


def season_dataset(mosaics: Sequence[Mosaic], grid: Grid) -> xr.Dataset:
    classes = mosaics[0].classes
    cells = da.stack([lazily(each.on(grid).read, grid, np.uint32) for each in mosaics])
    layers: dict[str, tuple[Callable[[Cells], NDArray[Any]], dict[str, Any]]] = {
        "crop": (partial(ids_of, classes=classes), class_attributes(classes, "no data")),
        "confidence": (_probability, {"long_name": "probability that the crop is right"}),
        "unfamiliar": (
            _unfamiliar,
            {"flag_values": [0, 1], "flag_meanings": "familiar unfamiliar"},
        ),
        "review": (needs_review, {"long_name": "from a strip that is marked for review"}),
    }
    empty = np.empty((0, 0, 0), np.uint32)
    variables = {
        name: xr.Variable(
            ("time", "y", "x"),
            cells.map_blocks(decode, meta=decode(empty)),
            attributes,
            {"grid_mapping": GRID_MAPPING},
        )
        for name, (decode, attributes) in layers.items()
    }
    coordinates = {
        "time": np.array([each.date or "NaT" for each in mosaics], "datetime64[ns]"),
        "flight": ("time", np.array([each.name for each in mosaics], object)),
        "date_guessed": ("time", [each.date_guessed for each in mosaics]),
        **grid_coordinates(grid),
    }
    site = mosaics[0].site
    return xr.Dataset(variables, coordinates, {} if site is None else {"site": site})


def _probability(cells: Cells) -> NDArray[np.float32]:
    steps = confidence_of(cells)
    return np.where(steps == NO_CONFIDENCE, np.nan, steps / np.float32(CONFIDENCE_STEPS))


def _unfamiliar(cells: Cells) -> NDArray[np.uint8]:
    return is_unfamiliar(cells).view(np.uint8)
