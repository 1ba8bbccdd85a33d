"""The numeric arrays of an HDF5 file, which is what NetCDF-4 and MATLAB v7.3 files are."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import h5py
from numpy.typing import NDArray

from hsiscale.errors import InputError
from hsiscale.formats.raw import reading
from hsiscale.formats.variables import Key, Variable
from hsiscale.location import Location

_FAILURES = (KeyError, ValueError, TypeError, RuntimeError)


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
class _Read:
    location: Location
    name: str

    def __call__(self, key: Key) -> NDArray[Any]:
        with _opened(self.location) as file:
            return file[self.name][key]


def read_variables(location: Location) -> tuple[dict[str, Variable], dict[str, Any]]:
    """The variables by their paths, and the file's own attributes."""
    with _opened(location) as file:
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        for name, link in links.items():
            if isinstance(link, h5py.ExternalLink):
                raise _elsewhere(location, name, "an external link")
        items = {name: file[name] for name in links if isinstance(links[name], h5py.HardLink)}
        arrays = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
        for name, array in arrays.items():
            if array.external or array.is_virtual:
                raise _elsewhere(location, name, "external or virtual storage")
        variables = {
            name: _variable(location, name, array)
            for name, array in arrays.items()
            if array.shape is not None and not _is_bare_dimension(array)
        }
        return variables, dict(file.attrs)


def _elsewhere(location: Location, name: str, how: str) -> InputError:
    return InputError(
        f"{location} keeps {name!r} in another file, through {how}. Save it as one whole file."
    )


def _is_bare_dimension(array: h5py.Dataset) -> bool:
    return "not a netCDF variable" in str(array.attrs.get("NAME", ""))


def _variable(location: Location, name: str, array: h5py.Dataset) -> Variable:
    if array.is_scale:
        paths = [name] * array.ndim
    else:
        paths = [axis[0].name if len(axis) else axis.label for axis in array.dims]
    dimensions = tuple(path.rpartition("/")[2] for path in paths) if all(paths) else ()
    return Variable(
        array.shape,
        array.dtype,
        array.chunks or (1,) * array.ndim,
        _Read(location, name),
        dimensions,
        {key: array.attrs[key] for key in array.attrs if not key.endswith("_LIST")},
        array.fillvalue,
    )
