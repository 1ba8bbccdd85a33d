"""Label files as GIS programs write them, drawn in the pixels of one small UTM grid."""

import json
from xml.sax.saxutils import escape

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from affine import Affine
from pyproj import CRS, Transformer

from hsiscale.classes import NO_CLASS
from hsiscale.formats.labels import LabelOptions, open_labels
from hsiscale.grid import Grid
from hsiscale.location import Location

UTM = "EPSG:32632"
# The same place and pixel size as the simulated farm's.
TRANSFORM = Affine(0.1, 0, 500_000, 0, -0.1, 5_300_000)
GRID = Grid(40, 50, TRANSFORM, CRS(UTM).to_wkt())


def save_raster(path, values, transform=TRANSFORM, crs=UTM, nodata=None):
    height, width = values.shape
    placed = {"transform": transform, "crs": crs, "nodata": nodata, "dtype": values.dtype}
    with rasterio.open(path, "w", "GTiff", width, height, 1, **placed) as file:
        file.write(values, 1)
    return path


def save_polygons(path, shapes, crs=UTM, layer=None, transform=TRANSFORM, **fields):
    """Save shapes that are in (column, row), by the path's suffix. Each field is a list."""
    project = Transformer.from_crs(UTM, "EPSG:4326" if path.suffix == ".kml" else crs, True)
    moved = shapely.transform(
        shapes, lambda x, y: project.transform(*(transform @ (x, y))), interleaved=False
    )
    records = [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
    if path.suffix == ".geojson":
        features = [
            {"type": "Feature", "properties": record, "geometry": shape.__geo_interface__}
            for shape, record in zip(moved, records, strict=True)
        ]
        member = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{crs[5:]}"}}
        named = {} if crs == "EPSG:4326" else {"crs": member}
        path.write_text(json.dumps({"type": "FeatureCollection", **named, "features": features}))
    elif path.suffix == ".kml":
        marks = "".join(map(_placemark, moved, records))
        root = '<kml xmlns="http://www.opengis.net/kml/2.2">'
        path.write_text(f"{root}<Document><Folder>{marks}</Folder></Document></kml>", "utf-8")
    else:
        columns = [
            np.array(each, object if any(isinstance(v, str) for v in each) else None)
            for each in fields.values()
        ]
        about = {"layer": layer, "crs": crs, "geometry_type": "Unknown"}
        pyogrio.raw.write(str(path), shapely.to_wkb(moved), columns, list(fields), **about)
    return path


def _placemark(shape, record):
    def ring(side, line):
        points = " ".join(f"{x!r},{y!r},0" for x, y in line.coords)
        return f"<{side}><LinearRing><coordinates>{points}</coordinates></LinearRing></{side}>"

    data = "".join(
        f'<Data name="{name}"><value>{escape(str(value))}</value></Data>'
        for name, value in record.items()
        if value is not None
    )
    polygons = "".join(
        f"<Polygon>{ring('outerBoundaryIs', part.exterior)}"
        + "".join(ring("innerBoundaryIs", hole) for hole in part.interiors)
        + "</Polygon>"
        for part in shapely.get_parts(shape)
    )
    inside = f"<ExtendedData>{data}</ExtendedData><MultiGeometry>{polygons}</MultiGeometry>"
    return f"<Placemark>{inside}</Placemark>"


def save_table(path, *rows):
    path.write_text("\n".join(["id,name,color", *rows]) + "\n", "utf-8")
    return path


def opened(path, classes=None, known=None, **options):
    table = classes and Location.of(classes)
    return open_labels(Location.of(path), LabelOptions(classes=table, **options), known)


def ids_on(labels, grid=GRID):
    """The class of each pixel, with -1 for unlabelled."""
    ids = labels.on(grid, "the scene").read(grid.window).ids
    return np.where(ids == NO_CLASS, -1, ids.astype(np.int64))


def names(labels):
    return {each.id: each.name for each in labels.classes}
