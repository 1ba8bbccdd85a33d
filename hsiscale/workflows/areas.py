"""`areas`: hectares for each crop, parcel and date."""

import itertools
from collections.abc import Sequence

from hsiscale.analysis.area_rows import (
    Row,
    flight_of,
    is_mapped,
    parcel_rows,
    rows_as_csv,
    whole_rows,
)
from hsiscale.analysis.estimates import Strata, estimate_rows
from hsiscale.analysis.mosaic import Mosaic
from hsiscale.analysis.parcels import Parcels
from hsiscale.errors import InputError
from hsiscale.formats.overlay import describe_bounds, grid_bounds
from hsiscale.formats.tables import listed
from hsiscale.formats.vectors import read_features
from hsiscale.location import Location, PathLike
from hsiscale.progress import log
from hsiscale.store.publication import check_file_output
from hsiscale.workflows.selection import (
    Day,
    Results,
    Selection,
    open_parcels,
    require_georeferenced,
)


def areas(
    results: Results,
    parcels: PathLike | None = None,
    *,
    parcel_field: str | None = None,
    include_unfamiliar: bool = False,
    declared: str | None = None,
    site: str | None = None,
    start: Day = None,
    end: Day = None,
    reference: PathLike | None = None,
    reference_field: str = "reference",
    layer: str | None = None,
    pixel_size: float | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> list[Row]:
    """Rows with `parcel`, `class_id`, `class_name`, `hectares` and more, for each date.

    `results` is a result, a folder of them, a list of either, or an archive. With `start` or
    `end`, the flights of those days are one mosaic. With `declared`, only the parcels whose map
    disagrees with that field are given. With `reference` points, hectares are bias-corrected.
    `out` names a CSV file in which to save the rows too.
    """
    selection = Selection.of(results, site, start, end)
    if reference is not None and parcels is not None:
        raise InputError("--reference corrects a whole map, not parcels. Leave out --parcels.")
    if out is not None:
        _check_table(Location.of(out), selection.inputs, overwrite)
    outlines = open_parcels(parcels, parcel_field, declared, layer)
    if reference is None:
        rows = _mapped(selection.mosaics(pixel_size), outlines, include_unfamiliar)
    else:
        strata = Strata(selection.one_mosaic(), include_unfamiliar)
        rows = _corrected(strata, Location.of(reference), reference_field, layer)
    rows = rows if declared is None else _disagreeing(rows)
    if out is not None:
        Location.of(out).write(_for_spreadsheets(rows))
    return rows


def _check_table(out: Location, inputs: list[Location], overwrite: bool) -> None:
    if out.suffix != ".csv":
        raise InputError(f"--out writes a CSV table. End {out} in .csv.")
    if out.is_file():
        headings = _for_spreadsheets([]).partition(b"class_id")[0]
        with out.open() as file:
            if file.read(len(headings)) != headings:
                raise InputError(
                    f"{out} already exists and is not a table of hsiscale's, so even --overwrite "
                    "won't replace it. Choose another output."
                )
    check_file_output(out, inputs, overwrite)


def _for_spreadsheets(rows: list[Row]) -> bytes:
    return rows_as_csv(rows).encode("utf-8-sig")  # without the mark, Excel garbles names


def _corrected(strata: Strata, reference: Location, field: str, layer: str | None) -> list[Row]:
    require_georeferenced(strata.mosaic, "points cannot be laid over it")
    points = read_features(reference, "points", layer, field)
    for note in points.notes:
        log.info("%s", note)
    return estimate_rows(strata, points, points.field(field, "--reference-field"))


def _mapped(mosaics: list[Mosaic], outlines: Parcels | None, include_unfamiliar: bool) -> list[Row]:
    if outlines is None:
        rows = [row for each in mosaics for row in whole_rows(each, include_unfamiliar)]
    else:
        rows = _by_parcel(mosaics, outlines, include_unfamiliar)
    if unsized := list(dict.fromkeys(row["flight"] for row in rows if row["hectares"] is None)):
        log.info(
            "%s has no georeferencing, so its areas are in pixels. "
            "For hectares, give --pixel-size METRES.",
            listed(unsized),
        )
    if sum(not each.georeferenced for each in mosaics) > 1:
        log.info("Results with no georeferencing have their own rows, and may overlap.")
    return rows


def write_table(result: Location, out: Location, parcels: Parcels | None, review: bool) -> None:
    """The CSV of one result: of the parcels that it reaches, or else of all its ground.

    `review` marks every row, whatever the result itself says.
    """
    mosaic = Selection.of(result, None).one_mosaic()
    rows = []
    if parcels is not None and mosaic.georeferenced:
        rows = parcel_rows([mosaic], parcels, only_reached=True)
    rows = [row | {"review": row["review"] or review} for row in rows or whole_rows(mosaic)]
    out.write(_for_spreadsheets(rows))


def _by_parcel(mosaics: Sequence[Mosaic], parcels: Parcels, include_unfamiliar: bool) -> list[Row]:
    placed = [each for each in mosaics if each.strips[0].grid.transform is not None]
    if not placed:
        require_georeferenced(mosaics[0], f"{parcels.features.location} cannot be laid over it")
    if unplaced := [each.name for each in mosaics if each not in placed]:
        log.info("Left out, for want of georeferencing: %s", listed(unplaced))
    sites = [list(each) for _, each in itertools.groupby(placed, lambda each: each.site)]
    rows = [
        row
        for each in sites
        for row in parcel_rows(each, parcels, include_unfamiliar, only_reached=len(sites) > 1)
    ]
    if not any(map(is_mapped, rows)):
        strip = placed[0].strips[0]
        extent = describe_bounds(grid_bounds(strip.grid), strip.grid.crs_wkt)
        raise InputError(
            f"No parcel of {parcels.features.location} ({parcels.features.describe_extent()}) lies "
            f"on the map of {strip.name} ({extent}). "
            "Check that they are for this site, and their CRS."
        )
    if len(sites) > 1 and (missed := len(parcels) - len({row["parcel"] for row in rows})):
        log.info("Left out %d parcels that lie on no site's map.", missed)
    return rows


def _disagreeing(rows: list[Row]) -> list[Row]:
    verdicts = list({(flight_of(r), r["parcel"]): r["agrees"] for r in rows}.values())
    log.info(
        "Parcels that disagree with their declared crop: %d. That agree: %d. "
        "With no map or no declared crop: %d.",
        *map(verdicts.count, (False, True, None)),
    )
    return [row for row in rows if row["agrees"] is False]
