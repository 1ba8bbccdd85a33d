"""`open_season`: all flights of a site as one lazy dataset."""

import math
from typing import Any

import xarray as xr
from pyproj import CRS
from pyproj.exceptions import CRSError

from hsiscale.analysis.flights import open_mosaics
from hsiscale.analysis.regridding import common_grid, refuse_vast
from hsiscale.analysis.season import season_dataset
from hsiscale.errors import InputError
from hsiscale.formats.tables import listed
from hsiscale.progress import log
from hsiscale.workflows.selection import Day, Results, Selection, require_georeferenced


def open_season(
    archive: Results,
    site: str | None = None,
    *,
    start: Day = None,
    end: Day = None,
    crs: Any = None,
    resolution: float | None = None,
) -> xr.Dataset:
    """`crop`, `confidence`, `unfamiliar` and `review` as (time, y, x), with no pixel read yet.

    `archive` may also be a list of results. The grid is the finest flight's, unless `crs` or
    `resolution`, in metres, is given.
    """
    if resolution is not None and not 0 < resolution < math.inf:
        raise InputError(f"The resolution is {resolution}. Give a pixel's side in metres.")
    try:
        crs_wkt = None if crs is None else CRS.from_user_input(crs).to_wkt()
    except CRSError:
        raise InputError(f"{crs!r} is not a CRS. Give a code such as EPSG:32632.") from None
    selection = Selection.of(archive, site, start, end)
    selection.require_one_site()
    mosaics = open_mosaics(selection.flights)
    placed = [each for each in mosaics if each.georeferenced]
    if not placed:
        require_georeferenced(mosaics[0], "it has no place in a season")
    if unplaced := [each.name for each in mosaics if not each.georeferenced]:
        log.info("Left out, for want of georeferencing: %s", listed(unplaced))
    grids = [strip.grid for each in placed for strip in each.strips]
    grid = common_grid(grids, crs_wkt, resolution)
    return season_dataset(placed, refuse_vast(grid, "Choose fewer, or a coarser `resolution`."))
