"""GeoPackages and Shapefiles, through pyogrio.

pyogrio takes no driver, and GDAL picks one by a file's first bytes. So those are checked first:
what starts as a Shapefile or a GeoPackage is never taken for a VRT, which can name files and URLs.
"""

import contextlib
import functools
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyogrio
import shapely
from numpy.typing import NDArray
from pyproj import CRS
from pyproj.exceptions import CRSError

from hsiscale.formats.vectors.features import Kind, Layer, Table

_SHAPEFILE_START = b"\x00\x00\x27\x0a"
_SQLITE_START = b"SQLite format 3\x00"


def geopackage_layers(path: Path) -> list[Layer]:
    """Raises ValueError, with the cause, for a damaged file. So does reading a layer."""
    start = _start(path)
    if not start.startswith(_SQLITE_START) or start[68:70] != b"GP":
        raise ValueError("it is not a GeoPackage")
    with _quietly():
        names = [name for name, geometry in pyogrio.list_layers(path) if geometry]
    return [_layer(path, name, name) for name in names]


def shapefile_layer(path: Path, name: str) -> Layer:
    """As `geopackage_layers`. The other parts lie beside `path`, with lower-case extensions."""
    start = _start(path)
    if not start.startswith(_SHAPEFILE_START):
        raise ValueError("it is not a Shapefile")
    for suffix in (".shx", ".dbf"):
        if not path.with_suffix(suffix).exists():
            raise ValueError(f"{name}{suffix}, which belongs beside it, is missing")
    # GDAL reads the features of a file that was cut short as empty.
    for suffix in (".shp", ".shx", ".dbf"):
        part = path.with_suffix(suffix)
        if (size := part.stat().st_size) < (expected := _stated_size(part)):
            raise ValueError(f"{name}{suffix} is cut short, at {size:,} of {expected:,} bytes")
    return _layer(path, None, name)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(100).ljust(100, b"\xff")


def _stated_size(part: Path) -> int:
    if part.suffix == ".dbf":
        records, header_bytes, record_bytes = struct.unpack_from("<IHH", _start(part), 4)
        return header_bytes + records * record_bytes
    return 2 * struct.unpack_from(">I", _start(part), 24)[0]


def _layer(path: Path, layer: str | None, name: str) -> Layer:
    with _quietly():
        info = pyogrio.read_info(path, layer=layer, force_feature_count=True)
    geometry = info["geometry_type"] or ""
    may_hold: tuple[Kind, ...] = ("polygons", "points")
    if not info["features"] or "LineString" in geometry:
        may_hold = ()
    elif "Point" in geometry or "Polygon" in geometry:
        may_hold = ("points",) if "Point" in geometry else ("polygons",)
    return Layer(name, list(info["fields"]), may_hold, functools.partial(_read, path, layer))


def _read(path: Path, layer: str | None) -> Table:
    with _quietly():
        meta, _, wkb, fields = pyogrio.raw.read(
            path, layer=layer, force_2d=True, datetime_as_string=True
        )
        geometries = shapely.from_wkb(wkb, on_invalid="fix")
        crs = meta["crs"] and CRS.from_user_input(meta["crs"])
    # A GeoPackage's way of having no CRS is to name an undefined one.
    stated = crs and not crs.name.lower().startswith("undefined")
    columns = {name: _values(each) for name, each in zip(meta["fields"], fields, strict=True)}
    return Table(geometries, columns, crs.to_wkt() if stated else None)


def _values(column: NDArray[Any]) -> list[Any]:
    # Empty cells make a column of integers float, with NaN.
    return [None if isinstance(v, float) and v != v else v for v in column.tolist()]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    errors = pyogrio.errors
    with warnings.catch_warnings(action="ignore"):
        try:
            yield
        except UnboundLocalError:  # how pyogrio fails on a CRS that is not UTF-8
            raise ValueError("its CRS is damaged, or is not UTF-8 text") from None
        except (errors.DataSourceError, errors.DataLayerError, CRSError, NotImplementedError) as e:
            raise ValueError(f"it is damaged ({str(e).splitlines()[0][:120]})") from None
