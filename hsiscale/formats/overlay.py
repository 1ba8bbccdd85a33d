"""Laying a file that has coordinates over a scene."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from hsiscale.errors import InputError
from hsiscale.grid import Grid
from hsiscale.location import Location

LON_LAT = CRS.from_epsg(4326).to_wkt()
NO_CRS_NOTE = "names no CRS, so its coordinates are taken to be in the scene's."

ARCHIVES = (".zip", ".kmz")
# The files of one vector data set, by the extension of the first. A GeoPackage that is open in
# QGIS keeps its latest edits in the -wal file.
VECTOR_PARTS = {
    ".shp": (".shp", ".shx", ".dbf", ".prj", ".cpg"),
    ".gpkg": (".gpkg", ".gpkg-wal"),
    **{suffix: (suffix,) for suffix in (".geojson", ".json", ".kml")},
}


def is_vector(location: Location) -> bool:
    """Whether the file is named as a vector file, or as any part of a Shapefile."""
    return location.suffix in (*VECTOR_PARTS, *VECTOR_PARTS[".shp"], *ARCHIVES)


def grid_bounds(grid: Grid) -> NDArray[np.float64]:
    """West, south, east and north."""
    assert grid.transform is not None
    corners = [grid.transform @ (col, row) for col in (0, grid.width) for row in (0, grid.height)]
    return np.concatenate([np.min(corners, axis=0), np.max(corners, axis=0)])


def could_be_degrees(bounds: ArrayLike) -> bool:
    return bool((np.abs(bounds) <= (360, 90, 360, 90)).all())


def describe_bounds(bounds: NDArray[Any], crs_wkt: str | None) -> str:
    west, south, east, north = (f"{edge:.9g}" for edge in bounds)
    system = "with no CRS" if crs_wkt is None else f"in {CRS(crs_wkt).name}"
    return f"x {west} to {east}, y {south} to {north} {system}"


def transformer_onto(
    grid: Grid, scene_name: str, file: Location, crs_wkt: str | None, bounds: NDArray[Any]
) -> Transformer | None:
    """From the file's map to the scene's, or None if they are one. `bounds` has a row a feature."""
    if grid.transform is None:
        raise InputError(
            f"{scene_name} has no georeferencing, so {file} cannot be laid over it. "
            "Georeference the scene, or give a raster of its size."
        )
    if crs_wkt is not None and grid.crs_wkt is not None:
        try:
            if CRS(crs_wkt).equals(grid.crs_wkt, ignore_axis_order=True):
                return None
            return Transformer.from_crs(crs_wkt, grid.crs_wkt, always_xy=True)
        except ProjError:
            raise InputError(
                f"The CRS of {file} cannot be converted to that of {scene_name}. "
                "Save it in the scene's CRS."
            ) from None
    # With one CRS unknown, sharing it is believable only if the two lie close together.
    west, south, east, north = scene = grid_bounds(grid)
    slack = 100 * max(east - west, north - south)
    near = (bounds[:, :2] <= scene[2:] + slack) & (bounds[:, 2:] >= scene[:2] - slack)
    if not near.all(axis=1).any():
        unnamed = file if crs_wkt is None else scene_name
        raise InputError(
            f"{unnamed} names no CRS (for a Shapefile, that is its .prj file), and {file.name} "
            f"lies far from the scene's {describe_bounds(scene, grid.crs_wkt)}. Set its CRS."
        )
    return None
