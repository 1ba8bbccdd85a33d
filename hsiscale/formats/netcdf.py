"""NetCDF-4 and plain HDF5 cubes."""

from hsiscale.errors import InputError
from hsiscale.formats import cf, hdf5
from hsiscale.formats.scene import Request, Scene
from hsiscale.location import Location


def holds_cube(location: Location) -> bool:
    return cf.has_cube(hdf5.read_variables(location)[0])


def open_file(location: Location, request: Request) -> Scene:
    with location.open() as file:
        if file.read(3) == b"CDF":
            raise InputError(
                f"{location} is classic NetCDF (version 3), which is not supported. "
                "Convert it to NetCDF-4, as `nccopy -k nc4 OLD NEW` does."
            )
    kind = "NetCDF" if location.suffix.startswith(".nc") else "HDF5"
    return cf.scene(location, kind, *hdf5.read_variables(location), request)
