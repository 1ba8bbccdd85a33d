"""NetCDF files of both generations, and plain HDF5."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.errors import InputError
from hsiscale.formats import cf, hdf5
from hsiscale.formats.raw import reading
from hsiscale.formats.scene import Request, Scene
from hsiscale.formats.variables import Index, Variable
from hsiscale.location import Location


def holds_cube(location: Location) -> bool:
    return cf.holds_cube(_read_variables(location)[0])


def open_file(location: Location, request: Request) -> Scene:
    kind = "NetCDF" if location.suffix.startswith(".nc") else "HDF5"
    return cf.open_variables(location, kind, *_read_variables(location), request)


def _read_variables(location: Location) -> tuple[dict[str, Variable], dict[str, Any]]:
    with location.open() as file:
        signature = file.read(4)
    if not signature.startswith(b"CDF"):
        return hdf5.read_variables(location)
    if signature not in (b"CDF\1", b"CDF\2") or not location.is_local:
        what = "a CDF-5 file" if location.is_local else "NetCDF-3, which opens only on a local disk"
        raise InputError(f"{location} is {what}. Save it as NetCDF-4.")
    arrays, attributes = _classic(location)
    variables = {
        name: Variable(
            array.shape,
            array.data.dtype,
            _ClassicArray(location, name),
            (1,) * len(array.shape),
            array.dimensions,
            {key: hdf5.plain(value) for key, value in array._attributes.items()},
        )
        for name, array in arrays.items()
    }
    return variables, {key: hdf5.plain(value) for key, value in attributes.items()}


def _classic(location: Location) -> tuple[dict[str, Any], dict[str, Any]]:
    """Mapped arrays, and the file's attributes. The map lasts only as long as the arrays do."""
    from scipy.io import netcdf_file

    class Mapped(netcdf_file):
        def __del__(self) -> None:
            """SciPy's own would close the map, and warn that arrays still use it."""

    failures = (ValueError, TypeError, LookupError, OverflowError, MemoryError)
    with reading(location, "a NetCDF file", *failures), location.open() as file:
        dataset = Mapped(file, mmap=True)
        return dataset.variables, dataset._attributes


@dataclass(frozen=True)
class _ClassicArray:
    location: Location
    name: str

    def __call__(self, index: Index) -> NDArray[Any]:
        return np.array(_classic(self.location)[0][self.name].data[index])
