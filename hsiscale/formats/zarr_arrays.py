"""Zarr v2 and v3 cubes that other programs wrote: a group of variables, or one bare array."""

import base64
import functools
import struct
import warnings
import zlib
from dataclasses import dataclass
from typing import Any

import zarr
from numpy.typing import NDArray
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store
from zarr.storage import ObjectStore

from hsiscale.errors import InputError
from hsiscale.formats import cf
from hsiscale.formats.raw import reading
from hsiscale.formats.scene import Request, Scene
from hsiscale.formats.scratch import PerProcess
from hsiscale.formats.variables import Key, Variable
from hsiscale.location import Location

_FAILURES = (ValueError, KeyError, TypeError, RuntimeError, EOFError, zlib.error, BaseError)
_BARE_ARRAY = "values"


def _open(location: Location) -> Any:
    store = _store(location)
    # Zarr warns of stray files, and of codecs that are not in its specification.
    with warnings.catch_warnings(action="ignore"):
        node = zarr.open(store, mode="r")
        members = node.members(max_depth=None) if isinstance(node, zarr.Group) else [("", node)]
        return node, {name: item for name, item in members if isinstance(item, zarr.Array)}


def _store(location: Location) -> ObjectStore:
    root: LocalStore | S3Store
    root = LocalStore(location.path) if location.is_local else S3Store.from_url(location.url)
    return ObjectStore(root, read_only=True)


@dataclass(frozen=True)
class _Read(PerProcess):
    """It carries the array's metadata as it was checked, and never reads that again."""

    location: Location
    name: str
    metadata: Any

    def __call__(self, key: Key) -> NDArray[Any]:
        with reading(self.location, "a Zarr store", *_FAILURES):
            return self._array[key]

    @functools.cached_property
    def _array(self) -> Any:
        path = zarr.storage.StorePath(_store(self.location), self.name)
        return zarr.Array(zarr.AsyncArray(self.metadata, path))


def _read_variables(location: Location) -> tuple[dict[str, Variable], dict[str, Any]]:
    with reading(location, "a Zarr store", AttributeError, *_FAILURES):
        root, arrays = _open(location)
        variables = {
            name or _BARE_ARRAY: _variable(location, name, array)
            for name, array in sorted(arrays.items())
        }
        return variables, dict(root.attrs)


def _variable(location: Location, name: str, array: Any) -> Variable:
    codecs = (*array.filters, *array.compressors)
    if any(getattr(codec, "codec_id", "") == "pickle" for codec in codecs):
        raise InputError(
            f"{location} holds pickled data, which can run code. Save it without the pickle codec."
        )
    attributes = dict(array.attrs)
    if isinstance(fill := attributes.get("_FillValue"), str) and fill.endswith("="):
        # This is how xarray stores a float fill in Zarr v3.
        attributes["_FillValue"] = struct.unpack("<d", base64.b64decode(fill))[0]
    names = getattr(array.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS")
    dimensions = tuple(names) if names and all(names) and len(names) == array.ndim else ()
    read = _Read(location, name, array.metadata)
    return Variable(
        array.shape, array.dtype, array.chunks, read, dimensions, attributes, array.fill_value
    )


def holds_cube(location: Location) -> bool:
    return cf.has_cube(_read_variables(location)[0])


def open_file(location: Location, request: Request) -> Scene:
    return cf.scene(location, "Zarr", *_read_variables(location), request)
