"""`sample`: reference points to visit, from which `areas` gives error bars."""

import numpy as np
import shapely

from hsiscale.analysis.estimates import Strata, draw_points
from hsiscale.analysis.polygons import (
    geopackage_draft,
    write_geojson,
    write_layer,
    write_point_table,
)
from hsiscale.errors import InputError
from hsiscale.formats.overlay import LON_LAT
from hsiscale.location import Location, PathLike
from hsiscale.progress import log
from hsiscale.workflows.selection import (
    Day,
    Results,
    Selection,
    check_replaceable,
    require_georeferenced,
)

MOST_POINTS = 100_000


def sample(
    results: Results,
    out: PathLike,
    *,
    points: int = 300,
    seed: int = 0,
    include_unfamiliar: bool = False,
    site: str | None = None,
    start: Day = None,
    end: Day = None,
    overwrite: bool = False,
) -> str:
    """Draw random points within each mapped class, as .gpkg, .geojson or .csv. Returns its path."""
    target = Location.of(out)
    if target.suffix not in (".gpkg", ".geojson", ".csv"):
        raise InputError(
            f"Cannot tell what to write as {target}. End it in .gpkg, .geojson or .csv."
        )
    if points > MOST_POINTS or seed < 0:
        raise InputError(f"Give --points at most {MOST_POINTS:,}, and --seed 0 or more.")
    selection = Selection.of(results, site, start, end)
    check_replaceable([target], selection.inputs, overwrite)
    mosaic = selection.one_mosaic()
    require_georeferenced(mosaic, "points on it cannot be found in the field")
    lon, lat, mapped = zip(
        *draw_points(Strata(mosaic, include_unfamiliar), points, seed), strict=True
    )
    columns = {
        "point": np.arange(1, len(lon) + 1),
        "reference": np.full(len(lon), "", object),
        "mapped": np.array(mapped, object),
    }
    places = shapely.points(lon, lat)
    with geopackage_draft(target) if target.suffix == ".gpkg" else target.written_locally() as path:
        if target.suffix == ".gpkg":
            write_layer(path, "points", "Point", places, columns, LON_LAT)
        elif target.suffix == ".csv":
            write_point_table(path, places, columns)
        else:
            write_geojson(path, places, columns)
    log.info(
        "Drew %d points. Put the crop that you find at each in its field `reference`, "
        "and give the file to `hsiscale areas --reference`.",
        len(lon),
    )
    return str(target)
