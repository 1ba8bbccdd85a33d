"""A mosaic as field polygons, and writing vector files."""

import itertools
import json
import math
import warnings
from collections.abc import Iterator, Mapping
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
from hsiscale.analysis.geotiff import Band, scratch_rasters
from hsiscale.analysis.ground import M2_PER_HECTARE, PixelAreas
from hsiscale.analysis.mosaic import Mosaic, Strip, number_of
from hsiscale.analysis.regridding import transform_of
from hsiscale.analysis.tally import Amount, tally_zones
from hsiscale.location import Location
from hsiscale.store.files import SIGNATURE

# The smallest polygon that is kept, unless the user names an area.
USUAL_LEAST_PIXELS = 50
_POLYGONS_AT_ONCE = 5000
_COLUMNS = {
    "class_id": np.int64, "class_name": object, "hectares": float, "confidence": float,
    "color": object, "review": bool, "date": object,
}  # fmt: skip


def write_polygons(
    mosaic: Mosaic, out: Location, min_hectares: float | None, include_unfamiliar: bool
) -> int:
    """Patches below the minimum join their largest neighbour. Returns how many are written."""
    grid, strata = mosaic.grid, Strata(mosaic, include_unfamiliar)
    areas = PixelAreas(grid)
    least = USUAL_LEAST_PIXELS
    if min_hectares is not None:
        pixel = float(areas.at(grid.height / 2, grid.width / 2)) / M2_PER_HECTARE
        least = math.ceil(min(min_hectares / pixel, grid.window.pixels + 1) - 1e-6)
    bands = [
        Band("strata", "uint16", 0, strata.of),
        Band("mapped", "uint8", 0, lambda cells: (number_of(cells) > 0).view(np.uint8)),
    ]
    on_one_grid = Mosaic([Strip(mosaic.name, grid, mosaic.on(grid).read)], mosaic.classes)
    written = 0
    with scratch_rasters(mosaic, bands) as paths, out.written_locally() as draft:
        _append(draft, mosaic, np.array([], object), [])
        patches = _patches(*paths, least=least)
        while batch := list(itertools.islice(patches, _POLYGONS_AT_ONCE)):
            polygons = np.array([polygon for polygon, _ in batch])
            rows = list(_attributes(strata, on_one_grid, polygons, [each for _, each in batch]))
            on_map = shapely.transform(
                polygons, lambda x, y: transform_of(grid) @ (x, y), interleaved=False
            )
            _append(draft, mosaic, on_map, rows)
            written += len(batch)
    return written


def _patches(strata: Path, mapped: Path, least: int) -> Iterator[tuple[shapely.Polygon, int]]:
    """Polygons in pixel coordinates. GDAL reads the rasters line by line, so there are no seams."""
    with rasterio.open(strata, "r+", driver="GTiff") as values, rasterio.open(mapped) as mask:
        band, valid = rasterio.band(values, 1), rasterio.band(mask, 1)
        if least > 1:
            size = min(least, values.width * values.height - 1, 2**31 - 1)
            rasterio.features.sieve(band, max(size, 1), out=band, mask=valid)
        to_pixels = ~values.transform
        for shape, stratum in rasterio.features.shapes(band, valid):
            rings = (
                np.transpose(to_pixels @ np.transpose(r)).round() for r in shape["coordinates"]
            )
            polygon = shapely.Polygon(next(rings), list(rings))
            if polygon.area >= least:  # an island in no data has no neighbour to join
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


def write_layer(
    path: Path,
    layer: str,
    kind: str,
    geometries: NDArray[np.object_],
    columns: Mapping[str, NDArray[Any]],
    crs_wkt: str | None,
) -> None:
    """Write a GeoPackage, or add to its layer. Masked values are empty."""
    with warnings.catch_warnings(action="ignore"):  # such as that there is no CRS
        pyogrio.raw.write(
            path,
            shapely.to_wkb(geometries),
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
