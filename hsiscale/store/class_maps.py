"""Arrays of class ids: the smallest unsigned type that fits, with its largest value for none."""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.classes import NO_CLASS, ClassTable
from hsiscale.grid import Grid, Window
from hsiscale.location import Location
from hsiscale.store.chunks import ChunkedArray


def class_map(
    root: Location, name: str, grid: Grid, chunk: int, classes: ClassTable
) -> ChunkedArray:
    none = int(np.iinfo(classes.dtype).max)
    return ChunkedArray(root, name, grid.shape, chunk, classes.dtype.name, none)


def class_attributes(classes: ClassTable, meaning_of_none: str) -> dict[str, Any]:
    # There is no _FillValue, because xarray would turn the ids into floats.
    return {
        "flag_values": classes.ids.tolist(),
        "flag_meanings": " ".join(re.sub(r"\s+", "_", each.name) for each in classes),
        "flag_colors": " ".join(each.color for each in classes),
        "class_names": json.dumps([each.name for each in classes], ensure_ascii=False),
        "comment": f"{np.iinfo(classes.dtype).max} is {meaning_of_none}",
    }


def read_ids(array: ChunkedArray, window: Window) -> NDArray[np.uint32]:
    stored = array.read(window)
    return np.where(stored == array.fill, np.uint32(NO_CLASS), stored)


def stored_ids(array: ChunkedArray, ids: NDArray[np.uint32]) -> NDArray[Any]:
    return np.minimum(ids, array.fill).astype(array.dtype)
