"""ENVI cubes and classification images: a text header beside a file of bare values."""

import dataclasses
import math
from typing import Any

import numpy as np

from hsiscale.bands import Bands
from hsiscale.errors import InputError
from hsiscale.formats import envi_map, limits, placement, vendors, wavelengths
from hsiscale.formats.envi_header import Header, data_files_of, headers_of, namesakes
from hsiscale.formats.raw import ByteSource, FileBytes, RawReader, truncated
from hsiscale.formats.scene import Categories, Request, Scene
from hsiscale.formats.scratch import InflatedBytes
from hsiscale.grid import Grid
from hsiscale.location import Location

_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 6: "c8", 9: "c16",
          12: "u2", 13: "u4", 14: "i8", 15: "u8"}  # fmt: skip
_ORDERS = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}
_FILE_TYPES = ("envi", "envi standard", "envi classification", "other", "unknown")
# These hand the reading of the file to code of ENVI's or the user's own.
_REFUSED_KEYS = ("read procedures", "complex function")


def open_file(location: Location, request: Request) -> Scene:
    header, data = _pair(location)
    if data and data.suffix in (".tif", ".tiff"):
        from hsiscale.formats import geotiff

        return geotiff.open_file(data, request)
    _refuse_other_kinds(header)
    dtype = _stored_type(header)
    width, count = header.whole("samples"), header.whole("bands")
    limits.check_size(header.location, header.whole("lines", 1), width, count)
    bands = read_bands(header, Bands(count, limits.pixel_type(header.location, dtype)), request)
    if data is None:
        raise InputError(
            f"The data file of {header.location} is missing. Copy it next to the header, as "
            f"{header.location.stem} with or without an extension such as .bil, .img or .raw."
        )
    reader = _reader(header, data, dtype, width, count)
    height, notes = reader.shape[0], []
    if "lines" not in header:
        notes.append(f"The header gives no `lines`. The data file's size makes it {height}.")
    if 0 < (dark := header.whole("autodarkstartline", 0)) < height:
        notes.append(f"The last {height - dark} lines are dark frames, and were left out.")
        height = dark
    if "wavelength" in header and not (bands.wavelengths_nm or request.band_count):
        notes.append("The header's `wavelength` list holds no wavelengths of light.")
    grid = Grid(height, width)
    with placement.optional(request):
        grid = envi_map.read_grid(header, height, width)
    return Scene(
        location,
        (header.location, data),
        "ENVI",
        grid,
        bands,
        reader,
        vendors.acquired(header),
        reader.read_shape,
        read_categories(header),
        tuple(notes),
    )


def _pair(location: Location) -> tuple[Header, Location | None]:
    siblings = namesakes(location)
    if location.suffix != ".hdr":
        if not (headers := headers_of(location, siblings)):
            raise InputError(
                f"{location} is in no known format, or its ENVI header {location.stem}.hdr is "
                "missing. Give an ENVI, GeoTIFF, .npy, .mat, NetCDF or Zarr cube."
            )
        return Header.read(headers[0]), location
    header, files = Header.read(location), data_files_of(location, siblings)
    if len(files) > 1:
        names = " or ".join(file.name for file in files)
        raise header.error(f"it could describe {names}", "Give the data file's path instead.")
    return header, files[0] if files else None


def _refuse_other_kinds(header: Header) -> None:
    cure = "Save the cube as ENVI Standard."
    kind = " ".join((header.text("file type") or "envi").split())
    if kind.lower() not in _FILE_TYPES:
        raise header.error(f"its `file type` is {kind[:40]!r}, which is not a plain image", cure)
    for key in _REFUSED_KEYS:
        if key in header:
            raise header.error(f"`{key}` is not supported", cure)


def _stored_type(header: Header) -> np.dtype[Any]:
    code, order = header.whole("data type"), header.whole("byte order", 0)
    if code not in _TYPES:
        raise header.error(f"`data type` {code} is not one of ENVI's numeric types")
    if order > 1:
        raise header.error(f"`byte order` is {order}, and must be 0 or 1")
    return np.dtype("<>"[order] + _TYPES[code])


def _order(header: Header, bands: int) -> tuple[int, int, int]:
    interleave = (header.text("interleave") or ("bsq" if bands == 1 else "")).lower()
    if interleave not in _ORDERS:
        found = f"is {interleave[:40]!r}" if interleave else "is missing"
        raise header.error(f"`interleave` {found}", "Set it to bil, bip or bsq in the header.")
    return _ORDERS[interleave]


def _reader(
    header: Header, data: Location, dtype: np.dtype[Any], width: int, bands: int
) -> RawReader:
    """Work out where the values lie, and check the data file's size against that."""
    order, offset = _order(header, bands), header.whole("header offset", 0)
    before, after = _frame_offsets(header, order)
    compression = header.whole("file compression", 0)
    if compression > 1:
        raise header.error(f"`file compression` is {compression}, and only 1 (gzip) is supported")
    line = width * bands * dtype.itemsize + before + after
    size = data.stat().size
    if "lines" in header or compression:
        height = header.whole("lines")
    else:
        height, rest = divmod(size - offset, line)
        if rest or height < 1:
            raise header.error(
                f"`lines` is missing, and the {size} bytes of {data.name} are no whole number of "
                "lines, so it may be truncated"
            )
    limits.check_size(header.location, height, width, bands)
    expected = offset + height * line
    source: ByteSource = FileBytes(data)
    if compression:
        source = InflatedBytes(data, 0, expected)
        size = expected + source.surplus()
    if size < expected:
        raise truncated(data, expected, size)
    # A little padding is common. Room for another line, sample or band means a wrong header.
    smallest_slice = height * width * bands // max(height, width, bands) * dtype.itemsize
    if size - expected >= max(smallest_slice, 8):
        raise header.error(
            f"it describes {expected} bytes, but {data.name} has {size}",
            "Check `samples`, `lines`, `bands`, `data type` and `header offset`.",
        )
    reader = RawReader.packed(source, dtype, (height, width, bands), order, offset + before)
    if before or after:
        reader = dataclasses.replace(reader, strides=(line, *reader.strides[1:]))
    return reader


def _frame_offsets(header: Header, order: tuple[int, int, int]) -> tuple[int, int]:
    """The bytes that a camera writes before and after each line."""
    cure = "Save the cube again without them."
    if any(header.numbers("minor frame offsets")):
        raise header.error("`minor frame offsets` are not supported", cure)
    before, after = header.numbers("major frame offsets", 2) or (0.0, 0.0)
    if not all(0 <= gap < 2**31 and gap.is_integer() for gap in (before, after)):
        raise header.error("`major frame offsets` are not counts of bytes")
    if (before or after) and order[0] != 0:
        raise header.error("`major frame offsets` are supported only with bil and bip", cure)
    return int(before), int(after)


def read_bands(header: Header, bands: Bands, request: Request) -> Bands:
    """Add what a header declares to the count and type of the bands."""
    count, centres_nm, fwhm_nm = bands.count, None, None
    if request.band_count is None and not request.single_band:
        if centres := header.numbers("wavelength", count):
            centres_nm = wavelengths.to_nanometres(centres, header.text("wavelength units"))
            widths = header.numbers("fwhm", count)
            fwhm_nm = wavelengths.widths_in_nanometres(widths, centres, centres_nm)
        elif len(names := header.items("band names")) == count:
            centres_nm = wavelengths.from_descriptions(names)
    gains, offsets = _scaling(header, count)
    return dataclasses.replace(
        bands,
        wavelengths_nm=centres_nm,
        fwhm_nm=fwhm_nm,
        bad=tuple(band for band, good in enumerate(header.numbers("bbl", count)) if not good),
        nodata=header.number("data ignore value", finite=False),
        gains=gains,
        offsets=offsets,
        quantity=vendors.quantity(header, integers="int" in bands.dtype),
    )


def _scaling(header: Header, count: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    divisor = header.number("reflectance scale factor")
    if divisor is None:
        divisor = 1.0
    elif not (divisor > 0 and math.isfinite(1 / divisor)):
        raise header.error(f"`reflectance scale factor` is {divisor:g}, and must be positive")
    prefix = "data"
    if "data reflectance gain values" in header or "data reflectance offset values" in header:
        prefix, divisor = "data reflectance", 1.0
    gains = header.numbers(f"{prefix} gain values", count) or (1.0,) * count
    offsets = header.numbers(f"{prefix} offset values", count) or (0.0,) * count
    return tuple(gain / divisor for gain in gains), tuple(shift / divisor for shift in offsets)


def read_categories(header: Header) -> Categories:
    names, levels = header.items("class names"), header.numbers("class lookup")
    if len(levels) % 3 or not all(0 <= level <= 255 for level in levels):
        raise header.error("`class lookup` is not a list of red, green and blue from 0 to 255")
    if names and len(names) != (stated := header.whole("classes", len(names))):
        raise header.error(f"`class names` lists {len(names)} names for {stated} `classes`")
    packed = bytes(map(int, levels))
    colours = {at // 3: f"#{packed[at : at + 3].hex()}" for at in range(0, len(packed), 3)}
    return {
        value: (names[value] or None if names else None, colours.get(value))
        for value in range(len(names) or len(colours))
    }
