"""Which results belong together: from results, folders and archives to mosaics."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from hsiscale.analysis.mosaic import Mosaic, ResultCells, Strip
from hsiscale.classes import ClassTable, CropClass, name_key
from hsiscale.errors import InputError
from hsiscale.formats.tables import listed
from hsiscale.location import Location
from hsiscale.store.archive import FILE_TIME, Archive, FlightRecord, is_archive
from hsiscale.store.result import Result
from hsiscale.store.stamp import require_stores

# A flight can run past midnight, above all where its clock keeps UTC.
_LONGEST_PAUSE = timedelta(hours=6)
_PARALLEL_OPENS = 8


@dataclass(frozen=True)
class Entry:
    """What is known of a result before it is opened. `group` is its flight's folder."""

    location: Location
    name: str
    group: str
    time: datetime | None
    guessed: bool
    review: bool = False

    @property
    def sure(self) -> bool:
        return self.time is not None and not self.guessed


@dataclass(frozen=True)
class Flight:
    """The results of one site that are mosaicked, and the days that they were flown."""

    site: str | None
    entries: tuple[Entry, ...]
    days: tuple[date, ...]

    @property
    def guessed(self) -> bool:
        return bool(self.days) and not any(each.sure for each in self.entries)

    @property
    def name(self) -> str:
        return ", ".join(dict.fromkeys(each.group for each in self.entries))

    @property
    def date(self) -> str | None:
        return "/".join(map(str, sorted({self.days[0], self.days[-1]}))) if self.days else None


def find_flights(locations: Sequence[Location], site: str | None = None) -> list[Flight]:
    """The flights of one archive, or of results and folders of them, by site and then by date."""
    if not locations:
        raise InputError("Name at least one result, or an archive.")
    if archives := [each for each in locations if is_archive(each)]:
        if len(locations) > 1:
            raise InputError(f"{archives[0]} is an archive. Name it alone.")
        archive = Archive.open(archives[0])
        if flights := archive_flights(archive, site_records(archive, site)):
            return flights
        raise InputError(f"{archive.location} has no finished map of {site or 'any site'} yet.")
    if site is not None:
        raise InputError(f"--site is for archives, and {locations[0]} is not one. Leave it out.")
    groups: dict[Location, list[Entry]] = defaultdict(list)
    stores = {s.resolved(): named for named in locations for s in require_stores(named, "result")}
    for store, named in stores.items():
        result = Result.open(store)
        facts = _time(result.acquired), result.acquired_from == FILE_TIME
        groups[named].append(Entry(store, store.name, named.name, *facts))
    # Naming results together says that they belong together, unless their dates differ.
    return _by_day([each for group in groups.values() for each in _sorties(None, group)])


def site_records(archive: Archive, site: str | None) -> list[FlightRecord]:
    if site is not None and site not in (sites := archive.sites()):
        raise InputError(
            f"{archive.location} has no site {site!r}. Its sites are {listed(sites) or 'none'}."
        )
    return archive.records(site)


def archive_flights(archive: Archive, records: Iterable[FlightRecord]) -> list[Flight]:
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for record in records:
        if record.result is not None:
            facts = _time(record.acquired), record.acquired_from == FILE_TIME, record.review
            entry = Entry(archive.result_of(record), record.flight, record.group, *facts)
            groups[record.site, record.group].append(entry)
    flights = [each for (site, _), group in groups.items() for each in _sorties(site, group)]
    sure = [each for each in flights if each.days and not each.guessed]
    unsure = [each for each in flights if not each.days or each.guessed]
    return sorted([*_by_day(sure), *unsure], key=_order)


def between(flights: Iterable[Flight], start: date | None, end: date | None) -> list[Flight]:
    first, last = start or date.min, end or date.max
    return [each for each in flights if each.days and first <= each.days[0] <= last]


def as_periods(flights: Sequence[Flight]) -> list[Flight]:
    """Each site's flights as one."""
    return [_joined(list(each)) for _, each in itertools.groupby(flights, lambda f: f.site)]


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text).replace(tzinfo=None) if text else None


def _order(flight: Flight) -> tuple[str, tuple[date, ...], str]:
    return flight.site or "", flight.days, flight.name


def _sorties(site: str | None, group: list[Entry]) -> list[Flight]:
    """One folder's flights. There are several where a folder was used again."""
    sure = _runs([each for each in group if each.sure])
    guessed = _runs([each for each in group if each.time and each.guessed])
    undated = [each for each in group if each.time is None]
    if len(sure) == 1:
        runs = [[*sure[0], *itertools.chain(*guessed), *undated]]
    elif not sure and len(guessed) == 1:
        runs = [guessed[0] + undated]
    else:
        runs = [*sure, *guessed, *([undated] if undated else [])]
    return [Flight(site, tuple(run), (run[0].time.date(),) if run[0].time else ()) for run in runs]


def _runs(dated: list[Entry]) -> list[list[Entry]]:
    runs: list[list[Entry]] = []
    last = None
    for time, _, entry in sorted((e.time, i, e) for i, e in enumerate(dated) if e.time):
        if last is None or (time.date() != last.date() and time - last > _LONGEST_PAUSE):
            runs.append([])
        runs[-1].append(entry)
        last = time
    return runs


def _by_day(flights: list[Flight]) -> list[Flight]:
    days = itertools.groupby(sorted(flights, key=_order), lambda each: (each.site, each.days))
    return [_joined(list(same)) for _, same in days]


def _joined(flights: list[Flight]) -> Flight:
    entries = tuple(entry for each in flights for entry in each.entries)
    return Flight(flights[0].site, entries, tuple(day for each in flights for day in each.days))


def open_mosaics(flights: Sequence[Flight], pixel_size_m: float | None = None) -> list[Mosaic]:
    """One mosaic for each flight, and one for each strip that has no place on a map.

    Those of a site share a class table. `pixel_size_m` is for results with no CRS.
    """
    mosaics = []
    for site, of_site in itertools.groupby(flights, lambda each: each.site):
        chosen = list(of_site)
        classes, strips = _open_strips([e for each in chosen for e in each.entries], pixel_size_m)
        for flight in chosen:
            placed = [each for each in flight.entries if strips[each].grid.georeferenced]
            parts = [([e], e.name) for e in flight.entries if not strips[e].grid.georeferenced]
            parts += [(placed, replace(flight, entries=tuple(placed)).name)] if placed else []
            mosaics += [
                Mosaic([strips[e] for e in own], classes, name, site, flight.date, flight.guessed)
                for own, name in parts
            ]
    return mosaics


def _open_strips(
    entries: list[Entry], pixel_size_m: float | None
) -> tuple[ClassTable, dict[Entry, Strip]]:
    with ThreadPoolExecutor(_PARALLEL_OPENS) as pool:
        results = list(pool.map(Result.open, (each.location for each in entries)))
    names = [each.name for each in entries]
    classes, numbers = match_classes([each.classes for each in results], names)
    strips = {}
    for entry, result, own in zip(entries, results, numbers, strict=True):
        review, grid = entry.review or bool(result.drift.get("review")), result.grid
        if pixel_size_m and not grid.georeferenced:
            grid = replace(grid, pixel_size_m=pixel_size_m)
        strips[entry] = Strip(entry.name, grid, ResultCells(result, own, review), review, result)
    return classes, strips


def match_classes(
    tables: Sequence[ClassTable], sources: Sequence[str]
) -> tuple[ClassTable, list[NDArray[np.uint16]]]:
    """One table, matched by name, and for each input its classes' indices there, plus one.

    A class keeps the id and colour of its first table, unless another class has that id.
    """
    distinct: dict[tuple[CropClass, ...], str] = {}
    for table, source in zip(tables, sources, strict=True):
        distinct.setdefault(table.classes, source)
    _refuse_nameless(distinct)
    merged = {each.id: each for each in tables[0]}
    fresh = itertools.count(max(int(each.ids.max(initial=0)) for each in tables) + 1)
    new_ids = {}
    for own, source in distinct.items():
        ids = []
        for each in own:
            found = [c.id for c in merged.values() if name_key(c.name) == name_key(each.name)]
            if len(found) > 1 and each.id not in found:
                raise InputError(
                    f"{source} has the class {each.name!r}, which is the name of the ids "
                    f"{listed(found)} in {sources[0]}. Map both flights with one model."
                )
            if not found:
                new = CropClass.of(next(fresh), each.name) if each.id in merged else each
                merged[new.id], found = new, [new.id]
            ids.append(each.id if each.id in found else found[0])
        new_ids[own] = np.array(ids)
    classes = ClassTable(merged.values())
    return classes, [(classes.indices(new_ids[t.classes]) + 1).astype(np.uint16) for t in tables]


def _refuse_nameless(tables: dict[tuple[CropClass, ...], str]) -> None:
    """A class known only by its number could be any class that the other model has a name for."""
    for (one, source), (other, rival) in itertools.permutations(tables.items(), 2):
        names, other_names = ({name_key(each.name) for each in table} for table in (one, other))
        nameless = [c for c in one if not c.named and name_key(c.name) not in other_names]
        if nameless and any(c.named and name_key(c.name) not in names for c in other):
            raise InputError(
                f"The classes of {source} cannot be matched by name to those of {rival}, because "
                f"class {nameless[0].id} has no name. Map both flights with one model."
            )
