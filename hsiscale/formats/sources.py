"""Opens any source as a `Scene`: picks the format, then applies the user's options and the limits.

A format is a module with `open_file(location, request) -> Scene`, and a line in `FORMATS`. For
flight folders it also has `holds_cube(location) -> bool`, which reads no more than a header.
"""

import importlib
import math
from dataclasses import dataclass, replace
from types import ModuleType

from hsiscale.bands import Bands
from hsiscale.errors import InputError
from hsiscale.formats import limits
from hsiscale.formats.raw import reading
from hsiscale.formats.scene import Request, Scene, SceneOptions, without_idle_scaling
from hsiscale.formats.vendors import iso_time
from hsiscale.location import Location


@dataclass(frozen=True)
class Format:
    module: str
    suffixes: tuple[str, ...]
    has_variables: bool = False
    has_free_axes: bool = False

    def load(self) -> ModuleType:
        return importlib.import_module(f"hsiscale.formats.{self.module}")


# ENVI data files have any extension or none, so ENVI takes whatever no other format does.
ENVI = Format("envi", (".hdr",))
ZARR = Format("zarr_arrays", (".zarr",), has_variables=True, has_free_axes=True)
FORMATS = (
    Format("geotiff", (".tif", ".tiff", ".gtiff", ".btf", ".png")),
    Format("npy", (".npy",), has_free_axes=True),
    Format("matlab", (".mat",), has_variables=True, has_free_axes=True),
    Format("netcdf", (".nc", ".nc4", ".h5", ".hdf5"), has_variables=True, has_free_axes=True),
    ZARR,
    ENVI,
)
_NO_OPTIONS = SceneOptions()
ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def format_by_name(location: Location) -> Format:
    return next((each for each in FORMATS if location.suffix in each.suffixes), ENVI)


def is_zarr(folder: Location) -> bool:
    return any((folder / marker).is_file() for marker in ZARR_MARKERS)


def open_scene(location: Location, options: SceneOptions = _NO_OPTIONS) -> Scene:
    """Open and check a cube. Raises `InputError` for anything that would not be read right."""
    _check(options)
    centres = _given_centres(options)
    request = Request(
        variable=options.variable,
        band_axis=options.band_axis,
        band_count=None if centres is None else len(centres),
        unplaced=options.pixel_size_m is not None,
    )
    return apply_options(_open(location, request), options)


def apply_options(scene: Scene, options: SceneOptions) -> Scene:
    """Put what the user said about wavelengths, resolution and date over what the file says."""
    _check(options)
    if options.wavelengths is not None and (centres := _given_centres(options)):
        if len(centres) != scene.bands.count:
            raise InputError(
                f"{options.wavelengths} lists {len(centres)} wavelengths, but {scene.location} has "
                f"{scene.bands.count} bands. Give one band centre a line, for every band."
            )
        bands = replace(scene.bands, wavelengths_nm=centres)
        scene = replace(scene, bands=bands, files=(*scene.files, options.wavelengths))
    if options.pixel_size_m is not None and scene.grid.georeferenced:
        note = "--pixel-size was not used, because the scene has map coordinates."
        scene = replace(scene, notes=(*scene.notes, note))
    elif options.pixel_size_m is not None:
        scene = replace(scene, grid=replace(scene.grid, pixel_size_m=options.pixel_size_m))
    if options.date is not None:
        scene = replace(scene, acquired=iso_time(options.date), acquired_from="--date")
    return scene


def _given_centres(options: SceneOptions) -> tuple[float, ...] | None:
    if options.wavelengths is None:
        return None
    from hsiscale.formats.tables import read_wavelengths

    return read_wavelengths(options.wavelengths)


def open_raster(location: Location, variable: str | None = None) -> Scene:
    """Open an image of one band, such as a label raster."""
    scene = _open(location, Request(single_band=True, variable=variable))
    if scene.bands.count != 1:
        raise InputError(
            f"{location} has {scene.bands.count} bands. "
            "Give an image of one band whose values are class ids, not colours."
        )
    return scene


def _check(options: SceneOptions) -> None:
    if options.band_axis is not None and not -3 <= options.band_axis <= 2:
        raise InputError(f"--band-axis is {options.band_axis}. Give 0, 1 or 2.")
    if options.pixel_size_m is not None and not 1e-6 <= options.pixel_size_m <= 1e5:
        raise InputError(
            f"--pixel-size is {options.pixel_size_m:g}. Give a pixel's side in metres, such as 0.1."
        )
    if options.date is not None and iso_time(options.date) is None:
        raise InputError(
            f"--date {options.date!r} is not a date. Write it as 2024-06-30 or 2024-06-30T10:15."
        )


def _open(location: Location, request: Request) -> Scene:
    with reading(location, "readable"):
        kind = _format_of(location)
        scene: Scene = kind.load().open_file(location, request)
    limits.check_size(location, *scene.grid.shape, scene.bands.count)
    notes = list(scene.notes)
    if request.variable is not None and not kind.has_variables:
        notes.append(
            f"{request.variable_flag} was not used, because {scene.format} files hold one array."
        )
    if request.band_axis is not None and not kind.has_free_axes:
        notes.append(f"--band-axis was not used, because {scene.format} files name their axes.")
    return replace(scene, bands=_checked_bands(location, scene.bands), notes=tuple(notes))


def _format_of(location: Location) -> Format:
    if location.is_file():
        if location.name in ZARR_MARKERS:
            raise InputError(f"{location} is part of a Zarr store. Give the store's folder.")
        return format_by_name(location)
    if not location.is_folder():
        raise InputError(f"{location} was not found. Check the path.")
    if is_zarr(location):
        return ZARR
    if location.suffix in ZARR.suffixes:
        raise InputError(f"{location} is an incomplete Zarr store. Write or copy it again.")
    raise InputError(f"{location} is a folder, not a cube. Give one of the files in it.")


def _checked_bands(location: Location, bands: Bands) -> Bands:
    gains, offsets = bands.gains or (1.0,), bands.offsets or (0.0,)
    if not all(map(math.isfinite, gains + offsets)):
        raise InputError(f"{location} declares a scale or offset that is not finite. Correct it.")
    bad = sorted({*bands.bad, *(band for band, gain in enumerate(gains) if gain == 0)})
    if len(bad) == bands.count:
        raise InputError(
            f"{location} marks every band as bad, by its bad band list (bbl) or by gains of 0. "
            "Correct that: in a bad band list, 1 is a good band."
        )
    return replace(without_idle_scaling(bands), bad=tuple(bad))
