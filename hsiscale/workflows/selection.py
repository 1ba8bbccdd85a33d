"""What the commands that answer from results share: choosing flights, and reading parcels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

from hsiscale.analysis.flights import Flight, as_periods, between, find_flights, open_mosaics
from hsiscale.analysis.mosaic import Mosaic
from hsiscale.analysis.parcels import Parcels, read_parcels
from hsiscale.config import parse_day
from hsiscale.errors import InputError
from hsiscale.formats.tables import listed
from hsiscale.location import Location, PathLike, one_or_many
from hsiscale.progress import log
from hsiscale.store.files import check_outputs

Results = PathLike | Sequence[PathLike]
Day = str | date | None


@dataclass(frozen=True)
class Selection:
    """The flights that a user named. `is_period` is true if they gave a first or last day."""

    locations: list[Location]
    flights: list[Flight]
    is_period: bool

    @classmethod
    def of(cls, results: Results, site: str | None, start: Day = None, end: Day = None) -> Self:
        locations = locations_of(results)
        first, last = parse_day(start, "--from"), parse_day(end, "--to")
        flights = find_flights(locations, site)
        if first is None and last is None:
            return cls(locations, flights, is_period=False)
        if not (chosen := between(flights, first, last)):
            dates = listed([each.date for each in flights if each.date]) or "not known"
            raise InputError(
                f"{locations[0]} has no flight between --from and --to. Its dates are {dates}."
            )
        if undated := [each.name for each in flights if not each.days]:
            log.info("Left out, for want of a date: %s", listed(undated))
        return cls(locations, chosen, is_period=True)

    @property
    def inputs(self) -> list[Location]:
        return [each.location for flight in self.flights for each in flight.entries]

    def mosaics(self, pixel_size: float | None = None) -> list[Mosaic]:
        """One for each date, or one for each site's period."""
        if pixel_size is not None and not 0 < pixel_size < math.inf:
            raise InputError(f"--pixel-size is {pixel_size}. Give a pixel's side in metres.")
        return open_mosaics(
            as_periods(self.flights) if self.is_period else self.flights, pixel_size
        )

    def require_one_site(self) -> None:
        if len(sites := list(dict.fromkeys(each.site for each in self.flights))) > 1:
            raise InputError(
                f"{self.locations[0]} has the sites {listed(sites)}. Choose one with --site."
            )

    def one_mosaic(self) -> Mosaic:
        self.require_one_site()
        if len(self.flights) > 1 and not self.is_period:
            dates = listed([each.date or "no date" for each in self.flights])
            raise InputError(
                f"{self.locations[0]} has flights of several dates: {dates}. "
                "Choose one, or join some, with --from and --to."
            )
        first, *others = self.mosaics()
        if others:
            raise InputError(
                f"{first.name} has no georeferencing, so it cannot be joined to "
                f"{others[0].name}. Name one result."
            )
        return first


def locations_of(results: Results) -> list[Location]:
    return list(map(Location.of, one_or_many(results)))


def open_parcels(
    parcels: PathLike | None, name_field: str | None, declared: str | None, layer: str | None
) -> Parcels | None:
    if parcels is not None:
        return read_parcels(Location.of(parcels), name_field, declared, layer)
    for flag, value in (("--parcel-field", name_field), ("--declared", declared)):
        if value is not None:
            raise InputError(f"{flag} names a field of the parcels. Give them with --parcels FILE.")
    return None


def require_georeferenced(mosaic: Mosaic, purpose: str) -> None:
    if not mosaic.georeferenced:
        raise InputError(
            f"{mosaic.name} has no georeferencing, so {purpose}. "
            "Georeference the flight, and segment it again."
        )


def check_replaceable(files: Sequence[Location], inputs: list[Location], overwrite: bool) -> None:
    """As `check_outputs`, for files that people keep open in a GIS or a spreadsheet."""
    check_outputs(files, inputs, overwrite)
    for file in files:
        if file.is_local and file.is_file() and _is_in_use(file):
            raise InputError(
                f"{file} is open in another program. Close it there, or choose another output."
            )


def _is_in_use(file: Location) -> bool:
    try:
        file.path.rename(file.path)  # only Windows refuses this, as it would the replacement
    except PermissionError:
        return True
    # SQLite would apply the old GeoPackage's pending edits to the new one.
    journal = file.parent / f"{file.name}-wal"
    return journal.is_file() and journal.stat().size > 0
