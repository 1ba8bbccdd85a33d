"""The arrays of an HDF5 file, which is what NetCDF-4 and MATLAB v7.3 files are."""

import contextlib
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hsiscale.errors import InputError
from hsiscale.formats.raw import reading
from hsiscale.formats.variables import Index, Variable
from hsiscale.location import Location

_FAILURES = (RuntimeError, KeyError, ValueError, TypeError)
# These hold references to other objects, which neither pickle nor describe the values.
_BOOKKEEPING = ("DIMENSION_LIST", "REFERENCE_LIST")


@contextlib.contextmanager
def _opened(location: Location) -> Iterator[h5py.File]:
    """HDF5 gets an open file, never a path, so it takes no lock and read-only media work."""
    with (
        reading(location, "an HDF5 file", *_FAILURES),
        location.open() as stream,
        h5py.File(stream, "r") as file,
    ):
        yield file


@dataclass(frozen=True)
class _Dataset:
    location: Location
    name: str

    def __call__(self, index: Index) -> NDArray[Any]:
        with _opened(self.location) as file:
            return np.asarray(file[self.name][index])


def read_variables(location: Location) -> tuple[dict[str, Variable], dict[str, Any]]:
    """The arrays of all groups by their paths, and the file's attributes."""
    with _opened(location) as file:
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        variables = {}
        for name, link in links.items():
            if isinstance(link, h5py.ExternalLink):
                raise _elsewhere(location, name, "an external link")
            if not isinstance(link, h5py.HardLink) or name.startswith("#"):
                continue
            if isinstance(dataset := file[name], h5py.Dataset) and dataset.shape is not None:
                if dataset.external or dataset.is_virtual:
                    raise _elsewhere(location, name, "in external or virtual storage")
                variables[name] = dataset
        described = {name: _variable(location, dataset) for name, dataset in variables.items()}
        real = {name: each for name, each in described.items() if not _is_bare_dimension(each)}
        return real, _attributes(file.attrs)


def _elsewhere(location: Location, name: str, how: str) -> InputError:
    return InputError(
        f"{location} refers to other files: {name[:80]!r} is {how}. Save all its data in one file."
    )


def _is_bare_dimension(variable: Variable) -> bool:
    return variable.text("NAME").startswith("This is a netCDF dimension but not")


def _variable(location: Location, dataset: h5py.Dataset) -> Variable:
    dimensions = tuple(
        posixpath.basename(dataset.name if dataset.is_scale else axis[0].name)
        if len(axis) or (dataset.is_scale and dataset.ndim == 1)
        else axis.label
        for axis in dataset.dims
    )
    # NetCDF's default fill for bytes is an ordinary value.
    unwritten = dataset.fillvalue if dataset.dtype.kind in "iuf" else None
    return Variable(
        dataset.shape,
        dataset.dtype,
        _Dataset(location, dataset.name),
        dataset.chunks or (1,) * dataset.ndim,
        dimensions,
        _attributes(dataset.attrs),
        unwritten if dataset.dtype.itemsize > 1 else None,
    )


def _attributes(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {key: plain(stored[key]) for key in stored if key not in _BOOKKEEPING}


def plain(value: Any) -> Any:
    """An attribute as text, a number or a list of numbers."""
    array = np.asarray(value)
    if array.size != 1:
        return array.tolist() if array.dtype.kind in "iuf" else ""
    item = array.item()
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    return item if isinstance(item, str | int | float) else ""
