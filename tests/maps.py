"""Results and archives of any grid, made without a model. They are simulated."""

from dataclasses import replace

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS, Geod, Transformer

from hsiscale.classes import ClassTable, CropClass
from hsiscale.grid import Grid, Tiling
from hsiscale.inference.tile_map import TileMap
from hsiscale.location import Location
from hsiscale.store.archive import Archive, FlightRecord
from hsiscale.store.result import Result, ResultSummary
from tests.label_files import save_polygons

MAIZE, WHEAT, SOY = 10, 40, 200
CROPS = {MAIZE: "Maize", WHEAT: "Wheat", SOY: "Soy"}
NONE = -1
EAST, NORTH = 500_000, 5_300_000


def utm(right=0.0, down=0.0, pixel=1.0, turn=0):
    origin = Affine.translation(EAST + right, NORTH - down)
    return origin @ Affine.rotation(turn) @ Affine.scale(pixel, -pixel)


def field(left, top, right, bottom):
    """A rectangle, in metres right of and down from the origin of `utm`."""
    return shapely.box(EAST + left, NORTH - bottom, EAST + right, NORTH - top)


def filled(value, height=100, width=100):
    return np.full((height, width), value)


def moved(geometry, source, target):
    transformer = Transformer.from_crs(source, target, always_xy=True)
    return shapely.transform(geometry, transformer.transform, interleaved=False)


def geodesic_hectares(geometry, crs=32632):
    outline = moved(geometry.segmentize(geometry.length / 400), crs, 4326)
    return (
        abs(Geod(ellps="WGS84").geometry_area_perimeter(shapely.orient_polygons(outline))[0]) / 1e4
    )


def save_result(
    path,
    ids,
    transform=utm(),  # noqa: B008
    crs=32632,
    *,
    confidence=0.8,
    unfamiliar=False,
    crops=CROPS,
    chunk=96,
    true_color=None,
    pixel_size=None,
    **facts,
):
    """`ids` has NONE for no data. `crops` maps ids to names, and `facts` are a Result's."""
    classes = ClassTable(CropClass.of(*each) for each in crops.items())
    grid = Grid(*ids.shape, transform, crs and CRS(crs).to_wkt(), pixel_size)
    facts = {"acquired_from": facts.get("acquired") and "header", **facts}
    result = Result(Location.of(path), grid, classes, chunk, f"{path}.hdr", "model", **facts)
    palette = np.array([*(each.rgb for each in classes), (0, 0, 0)], np.uint8) // 2
    for window in Tiling(grid.window, 4 * chunk):
        index = classes.indices(ids[window.slices])
        sure, strange = (
            np.broadcast_to(a, ids.shape)[window.slices] for a in (confidence, unfamiliar)
        )
        colors = palette[index] if true_color is None else true_color[window.slices]
        tile = TileMap(
            index,
            np.where(index < 0, 255, np.round(sure * 250)).astype(np.uint8),
            (strange & (index >= 0)).astype(np.uint8),
            colors[window.every(result.preview_step)],
        )
        result.write_tile(window, tile)
    result.commit(ResultSummary(np.ones(3, np.float32), None, np.zeros((0, 2), np.int32)), "made")
    return path


class Season:
    """An archive to which strips are added."""

    def __init__(self, path):
        self.path, self.archive = path, Archive.create(Location.of(path))

    def add(self, flight, acquired, ids, *grid, source="header", record=None, **options):
        """`flight` is site/folder/strip."""
        site, group = flight.partition("/")[0], flight.rpartition("/")[0]
        when = {"acquired": acquired, "acquired_from": acquired and source}
        entry = FlightRecord(site, flight, group, "done", result="1/result.zarr", **when)
        entry = replace(entry, **record or {})
        save_result(self.archive.result_of(entry).path, ids, *grid, **when, **options)
        self.archive.write(entry)
        return self.archive.result_of(entry).path


def by_class(rows, key="hectares"):
    names = [row["class_name"] for row in rows]
    assert len(set(names)) == len(names)
    return {row["class_name"]: row[key] for row in rows}


def save_shapes(path, shapes, crs=32632, **fields):
    """Save shapes that are on the map of `utm`, in any CRS. Each field is a list."""
    return save_polygons(path, shapes, f"EPSG:{crs}", None, Affine.identity(), **fields) or path
