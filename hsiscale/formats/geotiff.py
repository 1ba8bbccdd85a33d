"""GeoTIFF, and PNG for label images, through GDAL.

GDAL is told the driver, since a VRT named .tif could read other files and URLs. It sees the one
file and no other, so it neither trusts nor writes an .aux.xml.
"""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
import rasterio
from affine import Affine
from numpy.typing import NDArray
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, Interleaving, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from hsiscale.bands import Bands
from hsiscale.errors import InputError
from hsiscale.formats import chunked, limits, placement, vendors, wavelengths
from hsiscale.formats.raw import reading
from hsiscale.formats.scene import Categories, Request, Scene
from hsiscale.formats.tiff_layout import TiffLayout
from hsiscale.formats.tiff_sidecars import Sidecars
from hsiscale.grid import Grid, Window
from hsiscale.location import Location

_SETTINGS = {
    "GDAL_PAM_ENABLED": "NO",
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_CACHEMAX": 2 * limits.WINDOW_BYTES,
    "GTIFF_IGNORE_READ_ERRORS": "NO",
    # The fast path for whole PNG images reads a truncated one without an error.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
}
_FAILURES = (RasterioError, CPLE_BaseError, ValueError)
# Warning filters belong to the whole process, so threads take turns at changing them.
_OPENING = threading.Lock()


@contextlib.contextmanager
def _dataset(location: Location) -> Iterator[DatasetReader]:
    """Closing a dataset frees its cached blocks, and no two threads ever share one."""

    def only_this_file(path: str, mode: str = "rb") -> BinaryIO:
        if path != location.name:
            raise FileNotFoundError(path)
        return open_bytes()

    driver, kind = ("PNG", "a PNG image") if location.suffix == ".png" else ("GTiff", "a GeoTIFF")
    path, opener = (location.path, None) if location.is_local else (location.name, only_this_file)
    with (
        reading(location, kind, *_FAILURES),
        location.opener() as open_bytes,
        rasterio.Env(**_SETTINGS),
    ):
        with _OPENING, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            dataset = rasterio.open(path, driver=driver, opener=opener)
        with dataset:
            yield dataset


@dataclass(frozen=True)
class TiffReader:
    """Pixels that an alpha band or a mask hides are read as `fill`, in every band."""

    location: Location
    indexes: tuple[int, ...]
    alpha: int | None
    masked: bool
    mask_file: Location | None
    fill: float = 0
    dtype: str | None = None

    def __call__(self, window: Window, bands: slice = slice(None)) -> NDArray[Any]:
        ranges = ((window.row, window.bottom), (window.col, window.right))
        with _dataset(self.location) as dataset:
            values = dataset.read(self.indexes[bands], window=ranges, out_dtype=self.dtype)
            values = values.transpose(1, 2, 0)
            if self.alpha:
                values[dataset.read(self.alpha, window=ranges) == 0] = self.fill
            if self.masked:
                values[dataset.read_masks(1, window=ranges) == 0] = self.fill
        if self.mask_file:
            with _dataset(self.mask_file) as mask:
                values[mask.read(1, window=ranges) == 0] = self.fill
        return values


def holds_cube(location: Location) -> bool:
    """Grey and colour pictures are not cubes."""
    if location.suffix == ".png":
        return False
    with _dataset(location) as dataset:
        if len(_data_indexes(dataset)) > 3:
            return True
    TiffLayout(location)  # refuses a cube with one band on each page, which is no quicklook
    return False


def open_file(location: Location, request: Request) -> Scene:
    if location.suffix == ".png" and not request.single_band:
        raise InputError(f"{location} is a picture, not a cube. Give the cube that it shows.")
    layout = None if location.suffix == ".png" else TiffLayout(location)
    sidecars = Sidecars(location)
    mask_file = sidecars.find(f"{location.name}.msk")
    with _dataset(location) as dataset:
        height, width = dataset.shape
        limits.check_size(location, height, width, dataset.count)
        stored = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64"))
        limits.pixel_type(location, stored)
        indexes = _data_indexes(dataset)
        alpha = dataset.count if len(indexes) < dataset.count else None
        masked = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
        reader = TiffReader(location, indexes, alpha, masked, mask_file)
        scene = Scene(
            location,
            (location, mask_file) if mask_file else (location,),
            "GeoTIFF" if layout else "PNG",
            Grid(*dataset.shape),
            _bands(dataset, indexes),
            reader,
            _acquired(dataset),
            categories=_palette(dataset),
            notes=(f"Band {alpha} is an alpha band, and was used as a mask.",) if alpha else (),
        )
        with placement.optional(request):
            transform, crs_wkt = _georeferencing(location, dataset)
            placed = replace(scene, grid=Grid(height, width, transform))
            scene = sidecars.complete(placed, crs_wkt, request)
        depth = 1 if dataset.interleaving == Interleaving.band else len(indexes)
        rows, columns = dataset.block_shapes[0]
        shape, chunks = (height, width, len(indexes)), (rows, columns, depth)
    if mask_file:
        _check_mask(mask_file, scene.grid)
    if alpha or masked or mask_file:
        reader = replace(reader, fill=_fill(scene.bands))
        # A spectrum of zeros is no data, but in a label image 0 can be a class.
        if request.single_band and not reader.fill:
            stored = np.result_type(stored, np.float32)
            reader = replace(reader, fill=np.nan, dtype=stored.name)
            scene = replace(scene, bands=replace(scene.bands, dtype=stored.name))
    elif layout and (raw := layout.raw_reader(shape, stored)):
        return replace(scene, read=raw, read_shape=raw.read_shape)
    read, read_shape = chunked.windowed(location, reader, shape, chunks, stored)
    return replace(scene, read=read, read_shape=read_shape)


def _check_mask(location: Location, grid: Grid) -> None:
    TiffLayout(location)
    with _dataset(location) as mask:
        if (mask.shape, mask.count) != (grid.shape, 1):
            raise InputError(
                f"{location} is not one mask of the image's size for all its bands. "
                "Export the image again, or delete the mask."
            )


def _fill(bands: Bands) -> float:
    """The declared fill if the stored type can hold it. Otherwise zero, which is no data too."""
    with np.errstate(all="ignore"):
        fill = np.array(bands.nodata or 0.0).astype(bands.dtype)
    return fill.item() if bands.filled(fill) else 0


def _data_indexes(dataset: DatasetReader) -> tuple[int, ...]:
    has_alpha = dataset.count > 1 and dataset.colorinterp[-1] == ColorInterp.alpha
    return tuple(range(1, dataset.count + 1 - has_alpha))


def _georeferencing(location: Location, dataset: DatasetReader) -> tuple[Affine | None, str | None]:
    transform, crs = dataset.transform, dataset.crs
    if transform.is_identity:
        transform, (points, points_crs) = None, dataset.gcps
        if points:
            table = [(point.col, point.row, point.x, point.y) for point in points]
            transform, crs = placement.fit_control_points(location, table), points_crs
        elif dataset.tags(ns="RPC"):
            raise placement.unrectified(location, "a camera model (RPCs)")
    return transform, placement.standard_wkt(location, crs.to_wkt()) if crs else None


def _acquired(dataset: DatasetReader) -> str | None:
    """TIFF's own DateTime tag is when the file was saved, so it is not used."""
    tags = dataset.tags() | dataset.tags(ns="IMAGERY")
    keys = ("acquisitiondatetime", "acquisitiontime", "acquisitiondate")
    stated = (value for key, value in tags.items() if key.lower().replace("_", "") in keys)
    return vendors.iso_time(next(stated, None))


def _bands(dataset: DatasetReader, indexes: tuple[int, ...]) -> Bands:
    count = len(indexes)
    tags = [
        {
            key.lower(): value
            for key, value in (dataset.tags(i) | dataset.tags(i, "IMAGERY")).items()
        }
        for i in indexes
    ]

    def numbers(key: str) -> list[float]:
        try:
            return [float(each[key]) for each in tags]
        except (KeyError, ValueError):
            return []

    centres, widths, unit = numbers("wavelength"), numbers("fwhm"), tags[0].get("wavelength_units")
    if not centres:
        centres, widths, unit = numbers("central_wavelength_um"), numbers("fwhm_um"), "um"
    centres_nm = wavelengths.to_nanometres(centres, unit)
    # GDAL carries this over from an ENVI header without applying it.
    stated = {
        key.lower(): value for key, value in (dataset.tags() | dataset.tags(0, "ENVI")).items()
    }
    divisor = float(stated.get("reflectance_scale_factor", 1)) or 1.0
    scales = dataset.scales[:count]
    unscaled = set(scales) == {1}
    quantity = vendors.named_quantity(dataset.units[0] or "")
    return Bands(
        count,
        dataset.dtypes[0],
        centres_nm or wavelengths.from_descriptions(dataset.descriptions[:count]),
        wavelengths.widths_in_nanometres(widths, centres, centres_nm),
        tuple(band for band, good in enumerate(numbers("bbl")) if not good),
        dataset.nodata,
        tuple(scale / divisor for scale in scales) if unscaled else scales,
        dataset.offsets[:count],
        quantity,
    )


def _palette(dataset: DatasetReader) -> Categories:
    if dataset.colorinterp[0] != ColorInterp.palette:
        return {}
    table = dataset.colormap(1)
    return {value: (None, f"#{bytes(colour[:3]).hex()}") for value, colour in table.items()}
