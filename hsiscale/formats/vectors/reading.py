"""From a file to its features: find the layers, choose one, and mend its geometry.

Files are read from a temporary copy. SQLite then writes no journal beside a GeoPackage, and zips
and buckets need no readers of their own.
"""

import contextlib
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import shapely

from hsiscale.errors import InputError
from hsiscale.formats.envi_header import folded
from hsiscale.formats.overlay import ARCHIVES, NO_CRS_NOTE, VECTOR_PARTS, is_vector
from hsiscale.formats.tables import listed
from hsiscale.formats.vectors.features import (
    Features,
    Kind,
    Layer,
    Table,
    match_field,
    repaired,
)
from hsiscale.formats.vectors.geojson import read_geojson
from hsiscale.formats.vectors.kml import read_kml
from hsiscale.formats.vectors.point_table import read_point_table
from hsiscale.location import Location

MAX_FILE_BYTES = 2**31
# Parsed text takes about ten times its size in memory.
MAX_TEXT_BYTES = 2**28

_TEXT_READERS = {".geojson": read_geojson, ".json": read_geojson, ".kml": read_kml}


def read_features(
    location: Location, kind: Kind = "polygons", layer: str | None = None, field: str | None = None
) -> Features:
    """Read the polygons, or the points, of one layer.

    Without `layer`, it is the only one that holds that kind, or else the only one of those that
    has `field`. A KML file is one layer.
    """
    if not location.is_file():
        raise InputError(f"{location} is not a file. Check the path.")
    if kind == "points" and location.suffix == ".csv":
        return _mended(location, (location,), read_point_table(location), kind, [])
    if not is_vector(location):
        forms = "CSV, " * (kind == "points") + "GeoPackage, Shapefile, GeoJSON or KML"
        raise InputError(f"{location} is not a {forms} file.")
    files = _files(location)
    with tempfile.TemporaryDirectory(prefix="hsiscale-") as folder, _explained(location):
        layers = _layers(location, files, Path(folder))
        chosen = _choose(location, layers, kind, layer, field)
        notes = [f"{location.name}: read the layer {chosen.name!r}."] if len(layers) > 1 else []
        return _mended(location, files, chosen.read(), kind, notes)


@contextlib.contextmanager
def _explained(location: Location) -> Iterator[None]:
    try:
        with np.errstate(invalid="ignore"):
            yield
    except InputError:
        raise
    # RuntimeError covers a zip with a password or an unknown method, and endless nesting.
    except (
        ValueError,
        OverflowError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(
            f"Cannot read {location}: {error}. Copy it again, or export it from your GIS."
        ) from None


def _files(location: Location) -> tuple[Location, ...]:
    suffix = ".shp" if location.suffix in VECTOR_PARTS[".shp"] else location.suffix
    if len(VECTOR_PARTS.get(suffix, ())) < 2:
        return (location,)
    beside = [each.name for each in location.parent.children()]
    parts = _parts(location.stem, suffix, beside)
    if suffix not in parts:
        raise InputError(f"{location} is one part of a Shapefile. Put its .shp file beside it.")
    return tuple(location.parent / name for name in parts.values())


def _parts(stem: str, suffix: str, names: list[str]) -> dict[str, str]:
    """The names of a data set's files by extension, which may be in any letter case."""
    by_case = {folded(name): name for name in names} | {name: name for name in names}
    found = {
        part: by_case.get(stem + part) or by_case.get(folded(stem + part))
        for part in VECTOR_PARTS[suffix]
    }
    return {part: name for part, name in found.items() if name}


def _layers(location: Location, files: tuple[Location, ...], folder: Path) -> list[Layer]:
    if location.suffix not in ARCHIVES:
        sizes = {each.name: each.stat().size for each in files}
        return _copied_layers(sizes, lambda name: (location.parent / name).open(), folder)
    with location.open() as file, zipfile.ZipFile(file) as archive:
        sizes = {
            each.filename: each.file_size
            for each in archive.infolist()
            if not PurePosixPath(each.filename).name.startswith("._")  # left by macOS
        }
        return _copied_layers(sizes, archive.open, folder)


def _copied_layers(
    sizes: dict[str, int], open_file: Callable[[str], IO[bytes]], folder: Path
) -> list[Layer]:
    layers: list[Layer] = []
    copied = 0
    for number, name in enumerate(sorted(sizes)):
        suffix, stem = PurePosixPath(name).suffix.lower(), PurePosixPath(name).stem
        if suffix not in VECTOR_PARTS:
            continue
        parts = _parts(name[: -len(suffix)], suffix, list(sizes))
        copied += sum(sizes[each] for each in parts.values())
        limit = MAX_TEXT_BYTES if suffix in _TEXT_READERS else MAX_FILE_BYTES
        if copied > limit:
            raise ValueError(f"it holds over {limit >> 20} MiB. Keep only your site's features")
        for part, part_name in parts.items():
            with open_file(part_name) as source, (folder / f"{number}{part}").open("wb") as copy:
                while block := source.read(2**22):
                    copy.write(block)
        layers += _open_layers(folder / f"{number}{suffix}", stem)
    return layers


def _open_layers(path: Path, name: str) -> list[Layer]:
    if path.suffix in _TEXT_READERS:
        table = _TEXT_READERS[path.suffix](path)
        return [Layer(name, list(table.columns), ("polygons", "points"), lambda: table)]
    from hsiscale.formats.vectors import ogr

    if path.suffix == ".gpkg":
        return ogr.geopackage_layers(path)
    return [ogr.shapefile_layer(path, name)]


def _choose(
    location: Location, layers: list[Layer], kind: Kind, name: str | None, field: str | None
) -> Layer:
    if name is not None:
        fitting = [each for each in layers if each.name == name] or [
            each for each in layers if each.name.casefold() == name.casefold()
        ]
        if not fitting:
            raise InputError(
                f"{location} has no layer {name!r}. "
                f"Give --layer one of its layers: {listed([each.name for each in layers])}."
            )
    else:
        fitting = [each for each in layers if kind in each.may_hold]
        fitting = [each for each in fitting if field and match_field(field, each.fields)] or fitting
    if not fitting:
        raise _nothing_in(location, kind)
    if len(fitting) > 1:
        raise InputError(
            f"{location} has {len(fitting)} layers of {kind}: "
            f"{listed([each.name for each in fitting])}. Choose one with --layer."
        )
    return fitting[0]


def _nothing_in(location: Location, kind: Kind) -> InputError:
    return InputError(
        f"{location} holds no {kind}. Check that it is the right file and layer, "
        "and that its edits were saved."
    )


def _mended(
    location: Location, files: tuple[Location, ...], table: Table, kind: Kind, notes: list[str]
) -> Features:
    stored = np.array([_only(kind, each) for each in table.geometries], dtype=object)
    points, owners = shapely.get_coordinates(stored, return_index=True)
    stored[owners[~(np.abs(points) < 1e12).all(axis=1)]] = None
    geometries = repaired(stored)
    kept = np.flatnonzero(shapely.get_num_coordinates(geometries))
    if not len(kept):
        raise _nothing_in(location, kind)
    if flawed := np.count_nonzero(~shapely.is_valid(stored[kept])):
        notes.append(f"{location.name}: repaired the geometry of {flawed} of its {kind}.")
    if skipped := len(stored) - len(kept):
        notes.append(
            f"{location.name}: skipped {skipped} of {len(stored)} features, "
            f"which are empty or are not {kind}."
        )
    if table.crs_wkt is None:
        notes.append(f"{location.name} {NO_CRS_NOTE}")
    columns = {name: [values[i] for i in kept] for name, values in table.columns.items()}
    return Features(location, files, geometries[kept], columns, table.crs_wkt, tuple(notes))


def _only(kind: Kind, geometry: Any) -> Any:
    """The part of a geometry that is of this kind, or None."""
    single = shapely.Polygon if kind == "polygons" else shapely.Point
    if isinstance(geometry, single):
        return geometry
    if not hasattr(geometry, "geoms"):
        return None
    parts = shapely.get_parts([_only(kind, part) for part in geometry.geoms] or [None])
    collect = shapely.multipolygons if kind == "polygons" else shapely.multipoints
    return collect(parts) if len(parts) else None
