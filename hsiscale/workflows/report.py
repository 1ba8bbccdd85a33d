"""`report`: one HTML file about a result, a site or an archive."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hsiscale.analysis.area_rows import flight_of, is_mapped, parcel_rows
from hsiscale.analysis.flights import Flight, archive_flights, open_mosaics, site_records
from hsiscale.analysis.parcels import Parcels
from hsiscale.analysis.report import render_report
from hsiscale.analysis.report_sections import Contents, site_section
from hsiscale.analysis.report_status import status_section
from hsiscale.errors import InputError
from hsiscale.formats.tables import listed
from hsiscale.location import Location, PathLike
from hsiscale.progress import log
from hsiscale.store.archive import Archive, is_archive
from hsiscale.store.files import check_outputs
from hsiscale.workflows.selection import (
    Day,
    Results,
    Selection,
    locations_of,
    open_parcels,
)

# The newest dates that are shown of one site, and of each of several.
_MOST_DATES, _MOST_DATES_OF_EACH = 24, 4
# Two sites that map this nearly the same share of a parcel both fly it.
_LIKE_SHARES = 0.05


def report(
    results: Results,
    out: PathLike,
    parcels: PathLike | None = None,
    *,
    parcel_field: str | None = None,
    declared: str | None = None,
    layer: str | None = None,
    include_unfamiliar: bool = False,
    site: str | None = None,
    start: Day = None,
    end: Day = None,
    title: str | None = None,
    overwrite: bool = False,
) -> str:
    """Write the report, and return its path.

    With `site` and `parcels` it is for a client, and holds no other site, path or log.
    """
    target, named = Location.of(out), locations_of(results)
    if target.suffix not in (".html", ".htm"):
        raise InputError(f"A report is a web page. End {target} in .html.")
    outlines = open_parcels(parcels, parcel_field, declared, layer)
    contents = Contents(outlines, include_unfamiliar, site is not None and outlines is not None)
    if len(named) == 1 and is_archive(named[0]) and not contents.for_client:
        archive = Archive.open(named[0])
        records = site_records(archive, site)
        flights = archive_flights(archive, records)
        if start or end:
            flights = Selection.of(named, site, start, end).flights
        check_outputs([target], [e.location for each in flights for e in each.entries], overwrite)
        sections, notes = _sites(flights, contents)
        page = render_report(
            title or site or named[0].name, sections, status_section(records), notes
        )
    else:
        selection = Selection.of(named, site, start, end)
        check_outputs([target], selection.inputs, overwrite)
        if site is not None and outlines is not None:
            own = _without_neighbours(outlines, Archive.open(named[0]), site)
            contents = replace(contents, parcels=own)
        section = _site(selection.flights, contents)
        if section["parcels_missed"]:
            raise InputError(
                f"No parcel of {parcels} lies on a georeferenced map of {site or named[0]}. "
                "Check that they are for this site, and their CRS."
            )
        page = render_report(title or site or named[0].stem, [section])
    target.write(page)
    return str(target)


def write_report(
    result: Location,
    out: Location,
    parcels: Parcels | None,
    title: str,
    reasons: Sequence[str] = (),
    credit: str = "",
) -> None:
    """The report of one result. `reasons` are told at its top, and mark it for review."""
    (flight,) = Selection.of(result, None).flights
    entries = tuple(replace(each, review=bool(reasons)) for each in flight.entries)
    section = _site([replace(flight, entries=entries)], Contents(parcels))
    notes = [f"Marked for review: {'; '.join(reasons)}."] if reasons else []
    out.write(render_report(title, [section], None, notes, credit))


def write_status_report(archive: Archive, out: Location) -> None:
    """Last night at a glance. It opens no result, so it is quick in an archive of any size."""
    out.write(render_report(archive.location.name, [], status_section(archive.records())))


def _without_neighbours(parcels: Parcels, archive: Archive, site: str) -> Parcels:
    """One file may hold every client's parcels, and flights run over the next client's edge."""
    others = [each for each in archive.sites() if each != site]
    if not others or not (own := _shares_mapped(parcels, archive, site)):
        return parcels
    edges = parcels.only({name for name, share in own.items() if share < 1 - _LIKE_SHARES})
    theirs: set[str | int] = set()
    for other in others if len(edges) else ():
        try:
            shares = _shares_mapped(edges, archive, other)
        except InputError as error:
            log.warning("Cannot tell which parcels are those of %s. %s", other, error)
            continue
        theirs |= {name for name, share in shares.items() if share > own[name] + _LIKE_SHARES}
    if theirs:
        names = listed(sorted(theirs, key=str))
        log.info("Left out %s, of which another site's flights map more.", names)
    return parcels.only(set(parcels.names) - theirs)


def _shares_mapped(parcels: Parcels, archive: Archive, site: str) -> dict[str | int, float]:
    """The largest share of each parcel that one of a site's latest flights maps."""
    flights = archive_flights(archive, archive.records(site))[-_MOST_DATES:]
    placed = [each for each in open_mosaics(flights) if each.georeferenced]
    by_flight: dict[str | int, Counter[Any]] = defaultdict(Counter)
    for row in filter(is_mapped, parcel_rows(placed, parcels, only_reached=True) if placed else ()):
        by_flight[row["parcel"]][flight_of(row)] += row["share"]
    return {name: max(shares.values()) for name, shares in by_flight.items()}


def _sites(flights: list[Flight], contents: Contents) -> tuple[list[dict[str, Any]], list[str]]:
    """A site that cannot be shown is told of, since failures elsewhere must still be seen."""
    sites = [list(each) for _, each in itertools.groupby(flights, lambda each: each.site)]
    sections, notes = [], []
    most = _MOST_DATES if len(sites) == 1 else _MOST_DATES_OF_EACH
    for own in sites:
        try:
            sections.append(_site(own, contents, most))
        except InputError as error:
            notes.append(f"The maps of {own[0].site} are left out. {error}")
            log.warning("%s", notes[-1])
    return sections, notes


def _site(flights: list[Flight], contents: Contents, most: int = _MOST_DATES) -> dict[str, Any]:
    section = site_section(open_mosaics(flights[-most:]), contents)
    return section | {"dates_left_out": max(len(flights) - most, 0)}
