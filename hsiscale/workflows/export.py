"""`export`: a result or a flight as a GeoTIFF, or as field polygons."""

from hsiscale.analysis.geotiff import geotiff_files, write_geotiffs
from hsiscale.analysis.ground import PixelAreas
from hsiscale.analysis.regridding import refuse_vast
from hsiscale.errors import InputError
from hsiscale.location import Location, PathLike
from hsiscale.progress import log
from hsiscale.workflows.selection import Day, Results, Selection, check_replaceable


def export(
    results: Results,
    out: PathLike,
    *,
    min_area: float | None = None,
    include_unfamiliar: bool = False,
    site: str | None = None,
    start: Day = None,
    end: Day = None,
    overwrite: bool = False,
) -> str:
    """Write `out` as a Cloud-Optimised GeoTIFF (.tif) or polygons (.gpkg). Returns its path.

    `min_area` is the smallest polygon in hectares.
    """
    target = Location.of(out)
    as_polygons = target.suffix == ".gpkg"
    if not as_polygons and target.suffix not in (".tif", ".tiff"):
        raise InputError(f"Cannot tell what to write as {target}. End it in .tif or .gpkg.")
    if min_area is not None and not (as_polygons and min_area >= 0):
        raise InputError("--min-area is for polygons (.gpkg), and takes 0 hectares or more.")
    selection = Selection.of(results, site, start, end)
    files = [target] if as_polygons else geotiff_files(target)
    check_replaceable(files, selection.inputs, overwrite)
    mosaic = selection.one_mosaic()
    refuse_vast(mosaic.grid, "Export them one at a time.")
    if min_area and not PixelAreas(mosaic.grid).known:
        raise InputError(f"{mosaic.name} has no pixel size, so no hectares. Leave out --min-area.")
    if not mosaic.georeferenced:
        log.info("%s has no georeferencing, so a GIS cannot place it.", mosaic.name)
    if flagged := sum(each.review for each in mosaic.strips):
        log.info("%d of %d strips are marked for review.", flagged, len(mosaic.strips))
    if as_polygons:
        from hsiscale.analysis.polygons import write_polygons

        count = write_polygons(mosaic, target, min_area, include_unfamiliar)
        log.info("Polygons: %d.%s", count, "" if count else " For smaller ones, lower --min-area.")
    else:
        write_geotiffs(mosaic, target)
    return str(target)


def write_geotiff(result: Location, out: Location) -> None:
    """The GeoTIFFs of one result, in place of any that are there."""
    write_geotiffs(Selection.of(result, None).one_mosaic(), out)
