"""A mosaic as field polygons, and writing vector files."""

import contextlib
import itertools
import json
import math
import shutil
import tempfile
import warnings
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio.raw
import rasterio
import rasterio.features
import shapely
from numpy.typing import NDArray

from hsiscale.analysis.area_rows import UNFAMILIAR
from hsiscale.analysis.estimates import Strata
from hsiscale.analysis.geotiff import Band, require_room, scratch_rasters
from hsiscale.analysis.ground import M2_PER_HECTARE, PixelAreas
from hsiscale.analysis.mosaic import Mosaic, Strip
from hsiscale.analysis.regridding import transform_of
from hsiscale.analysis.spreadsheet import write_csv
from hsiscale.analysis.tally import Amount, tally_zones
from hsiscale.location import Location
from hsiscale.store.files import SIGNATURE

# A patch of fewer pixels is a speck, unless the user's minimum is lower.
_SPECK_PIXELS = 50
_POLYGONS_AT_ONCE = 5000
# More than a feature's fields, index entry and journal take.
_ROW_BYTES = 1000
_COLUMNS = {
    "class_id": np.int64, "class_name": object, "hectares": float, "confidence": float,
    "color": object, "review": bool, "date": object,
}  # fmt: skip


def write_polygons(
    mosaic: Mosaic, out: Location, min_hectares: float | None, include_unfamiliar: bool
) -> int:
    """Specks join their largest neighbour, and other patches below the minimum are left out.

    Returns how many polygons are written.
    """
    grid, strata = mosaic.grid, Strata(mosaic, include_unfamiliar)
    areas = PixelAreas(grid)
    least = _SPECK_PIXELS
    if min_hectares is not None:
        pixel = float(areas.at(grid.height / 2, grid.width / 2)) / M2_PER_HECTARE
        least = math.ceil(min(min_hectares / pixel, grid.window.pixels + 1) - 1e-6)
    speck = min(least, _SPECK_PIXELS)
    band = Band("strata", "uint16", 0, lambda cells: _sieved(strata.of(cells), speck))
    on_one_grid = Mosaic([Strip(mosaic.name, grid, mosaic.on(grid).read)], mosaic.classes)
    written = 0
    # A patch that crosses the whole halo is no speck, so tiles agree on what is one.
    with (
        scratch_rasters(mosaic, [band], halo=speck) as (raster,),
        geopackage_draft(out) as draft,
        contextlib.closing(_patches(raster, least)) as patches,  # Windows deletes no open file
    ):
        _append(draft, mosaic, np.array([], object), [])
        while batch := list(itertools.islice(patches, _POLYGONS_AT_ONCE)):
            polygons = np.array([polygon for polygon, _ in batch])
            rows = list(_attributes(strata, on_one_grid, polygons, [each for _, each in batch]))
            on_map = shapely.transform(
                polygons, lambda x, y: transform_of(grid) @ (x, y), interleaved=False
            )
            _append(draft, mosaic, on_map, rows)
            written += len(batch)
    return written


def _sieved(strata: NDArray[np.uint16], speck: int) -> NDArray[np.uint16]:
    return rasterio.features.sieve(strata, speck, mask=strata > 0) if speck > 1 else strata


def _patches(raster: Path, least: int) -> Generator[tuple[shapely.Polygon, int]]:
    """Polygons in pixel coordinates. GDAL reads the raster line by line, so there are no seams."""
    with rasterio.open(raster, driver="GTiff") as strata:
        to_pixels = ~strata.transform
        for shape, stratum in rasterio.features.shapes(rasterio.band(strata, 1)):
            rings = (
                np.transpose(to_pixels @ np.transpose(r)).round() for r in shape["coordinates"]
            )
            if stratum and (polygon := shapely.Polygon(next(rings), list(rings))).area >= least:
                yield polygon, int(stratum)


def _attributes(
    strata: Strata, ground: Mosaic, polygons: NDArray[np.object_], numbers: list[int]
) -> Iterator[tuple[Any, ...]]:
    crops = [None, *strata.mosaic.classes, None]
    tallies = tally_zones(ground, lambda *_: (np.arange(len(polygons)), polygons))
    sized = PixelAreas(ground.grid).known
    for place, number in enumerate(numbers):
        crop, amounts = crops[number], tallies[place].amounts
        total = sum(amounts.values(), Amount())
        yield (
            *((crop.id, crop.name) if crop else (None, UNFAMILIAR)),
            total.area / M2_PER_HECTARE if sized else None,
            total.confidence,
            crop and crop.color,
            any(kind.review for kind in amounts),
            strata.mosaic.date,
        )


def _append(
    path: Path, mosaic: Mosaic, polygons: NDArray[np.object_], rows: list[tuple[Any, ...]]
) -> None:
    columns = {
        name: np.ma.masked_array(
            [row[i] or 0 if kind is not object else row[i] for row in rows],
            [row[i] is None for row in rows],
            kind,
        )
        for i, (name, kind) in enumerate(_COLUMNS.items())
    }
    write_layer(path, "fields", "Polygon", polygons, columns, mosaic.grid.crs_wkt)


@contextlib.contextmanager
def geopackage_draft(out: Location) -> Iterator[Path]:
    """A path to write that then becomes `out`, in whose own pyogrio would read ! or ; as a URL."""
    with tempfile.TemporaryDirectory(prefix="hsiscale-") as folder, out.written_locally() as final:
        draft = Path(folder, "draft.gpkg")
        yield draft
        shutil.move(draft, final, shutil.copyfile)


def write_layer(
    path: Path,
    layer: str,
    kind: str,
    geometries: NDArray[np.object_],
    columns: Mapping[str, NDArray[Any]],
    crs_wkt: str | None,
) -> None:
    """Write a GeoPackage, or add to its layer. Masked values are empty."""
    wkb = shapely.to_wkb(geometries)
    require_room(path.parent, sum(2 * len(each) + _ROW_BYTES for each in wkb))
    with warnings.catch_warnings(action="ignore"):  # such as that there is no CRS
        pyogrio.raw.write(
            path,
            wkb,
            [np.ma.getdata(each) for each in columns.values()],
            list(columns),
            [np.ma.getmaskarray(each) for each in columns.values()],
            layer=layer,
            driver="GPKG",
            geometry_type=kind,
            crs=crs_wkt,
            append=path.exists(),
            layer_options={"DESCRIPTION": SIGNATURE},
            dataset_options={"VERSION": "1.3"},  # older GIS versions warn of 1.4
        )


def write_geojson(path: Path, points: NDArray[np.object_], columns: Mapping[str, Any]) -> None:
    features = [
        {
            "type": "Feature",
            "properties": dict(zip(columns, values, strict=True)),
            "geometry": shape,
        }
        for shape, *values in zip(
            map(shapely.geometry.mapping, points),
            *(each.tolist() for each in columns.values()),
            strict=True,
        )
    ]
    document = {"type": "FeatureCollection", "description": SIGNATURE, "features": features}
    path.write_text(json.dumps(document, ensure_ascii=False, indent=1), "utf-8")


def write_point_table(path: Path, points: NDArray[np.object_], columns: Mapping[str, Any]) -> None:
    """Eight decimals of a degree are a millimetre, and a spreadsheet saves them all again."""
    lon, lat = shapely.get_coordinates(points).round(8).T
    table = {**columns, "longitude": lon, "latitude": lat}
    rows = [dict(zip(table, each, strict=True)) for each in zip(*table.values(), strict=True)]
    rows[0]["note"] = SIGNATURE
    path.write_bytes(write_csv(rows, list(rows[0])).encode("utf-8-sig"))
