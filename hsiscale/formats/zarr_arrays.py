"""Zarr v2 and v3 stores that other programs wrote: one array, or a group of them."""

import base64
import contextlib
import functools
import struct
import threading
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import LocalStore, ObjectStore

from hsiscale.errors import InputError
from hsiscale.formats import cf
from hsiscale.formats.raw import reading
from hsiscale.formats.scene import Request, Scene
from hsiscale.formats.scratch import PerProcess
from hsiscale.formats.variables import Index, Variable
from hsiscale.location import Location

_FAILURES = (
    ValueError,
    TypeError,
    LookupError,
    RuntimeError,
    AttributeError,
    EOFError,
    zlib.error,
    struct.error,
)
# Warning filters belong to the whole process, so threads take turns at changing them.
_OPENING = threading.Lock()


def holds_cube(location: Location) -> bool:
    return cf.holds_cube(_read_variables(location)[0])


def open_file(location: Location, request: Request) -> Scene:
    variables, attributes = _read_variables(location)
    if (aux := location / "pam.aux.xml").is_file():  # where GDAL leaves a cube's CRS
        with reading(aux, "GDAL's XML", ElementTree.ParseError):
            attributes.setdefault("crs", ElementTree.fromstring(aux.read()).findtext("Array/SRS"))
    return cf.open_variables(location, "Zarr", variables, attributes, request)


@contextlib.contextmanager
def _opened(location: Location, name: str = "") -> Iterator[Any]:
    store = LocalStore(location.path) if location.is_local else ObjectStore(location.store)
    path = name if location.is_local else f"{location.key}/{name}"
    with (
        reading(location, "a Zarr store", *_FAILURES),
        _OPENING,
        warnings.catch_warnings(action="ignore"),
    ):
        yield zarr.open(store=store.with_read_only(True), path=path, mode="r")


@dataclass(frozen=True)
class _Array(PerProcess):
    location: Location
    name: str

    def __call__(self, index: Index) -> NDArray[Any]:
        with reading(self.location, "a Zarr store", *_FAILURES):
            return np.asarray(self._array[index])

    def count_absent_chunks(self) -> int:
        with reading(self.location, "a Zarr store", *_FAILURES):
            return max(int(self._array.nchunks - self._array.nchunks_initialized), 0)

    @functools.cached_property
    def _array(self) -> Any:
        with _opened(self.location, self.name) as array:
            stored = array.metadata.to_dict()
        if (
            "pickle"
            in str([stored.get(key) for key in ("codecs", "filters", "compressor")]).lower()
        ):
            raise InputError(
                f"{self.location} uses the pickle codec, which can run code. Save it without that."
            )
        return array


def _read_variables(location: Location) -> tuple[dict[str, Variable], dict[str, Any]]:
    with _opened(location) as root:
        if isinstance(root, zarr.Array):
            return {location.stem: _variable(location, "", root)}, {}
        variables = {
            name: _variable(location, name, node)
            for name, node in sorted(root.members(max_depth=None))
            if isinstance(node, zarr.Array)
        }
        if not variables:
            raise ValueError("it has no arrays")
        return variables, dict(root.attrs)


def _variable(location: Location, name: str, array: Any) -> Variable:
    attributes = dict(array.attrs)
    names = getattr(array.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS")
    if isinstance(fill := attributes.get("_FillValue"), str) and fill.endswith("="):
        attributes["_FillValue"] = struct.unpack("<d", base64.b64decode(fill))[0]  # xarray's way
    dimensions = tuple(str(each or "") for each in names or ("",) * array.ndim)
    read = _Array(location, name)
    absent = array.fill_value, read.count_absent_chunks
    return Variable(array.shape, array.dtype, read, array.chunks, dimensions, attributes, *absent)
