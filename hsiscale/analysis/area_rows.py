"""Hectares as rows: for each crop, for unfamiliar ground, and for a parcel's uncovered ground."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from hsiscale.analysis.ground import M2_PER_HECTARE, PixelAreas
from hsiscale.analysis.mosaic import Mosaic
from hsiscale.analysis.parcels import Parcels
from hsiscale.analysis.spreadsheet import write_csv
from hsiscale.analysis.tally import Amount, Kind, Tally, tally_whole, tally_zones
from hsiscale.classes import ClassTable, CropClass, name_key
from hsiscale.formats.tables import whole_number

Row = dict[str, Any]

UNFAMILIAR, NOT_COVERED = "unfamiliar", "not covered"
COLUMNS = (
    "site", "flight", "date", "date_guessed", "parcel", "class_id", "class_name", "hectares",
    "pixels", "share", "confidence", "review",
)  # fmt: skip
_HEADING = COLUMNS[:4]
PARCEL_COLUMNS = ("parcel_hectares", "main_crop", "main_share", "parcel_confidence")
# A share of a parcel this small, in or out of the flight, is the rounding of its coordinates.
_SLIVER = 5e-4


def whole_rows(mosaic: Mosaic, include_unfamiliar: bool = False) -> list[Row]:
    rows = _Rows(mosaic, include_unfamiliar)
    amounts = tally_whole(mosaic)
    return rows.of_ground(amounts, sum(each.area for kind, each in amounts.items() if kind.number))


def parcel_rows(
    mosaics: Sequence[Mosaic],
    parcels: Parcels,
    include_unfamiliar: bool = False,
    *,
    only_reached: bool = False,
) -> list[Row]:
    """Each parcel's rows in each mosaic of one site. They add up to the parcel.

    `only_reached` leaves out the parcels of which no mosaic has any map.
    """
    tallies = [tally_zones(mosaic, parcels.near) for mosaic in mosaics]
    first = mosaics[0].strips[0]
    areas = parcels.areas(first.grid, first.name).tolist()
    rows = [_Rows(mosaic, include_unfamiliar) for mosaic in mosaics]
    places: Iterable[int] = range(len(parcels))
    if only_reached:
        places = sorted(
            {
                place
                for zones in tallies
                for place, tally in zones.items()
                if tally.covered > _SLIVER * areas[place] and any(k.number for k in tally.amounts)
            }
        )
    return [
        row
        for each, zones in zip(rows, tallies, strict=True)
        for place in places
        for row in each.of_parcel(parcels, place, zones.get(place, Tally()), areas[place])
    ]


def is_mapped(row: Row) -> bool:
    return row["class_id"] is not None or row["class_name"] == UNFAMILIAR


def flight_of(row: Row) -> tuple[Any, ...]:
    return tuple(row[key] for key in _HEADING)


def rows_as_csv(rows: Sequence[Row]) -> str:
    columns = list(rows[0]) if rows else COLUMNS
    return write_csv(({**row, "review": "review" * row["review"]} for row in rows), columns)


def find_class(classes: ClassTable, value: str | int) -> CropClass | None:
    """The class that a user's cell means, by its name or else its id."""
    class_id = whole_number(str(value))
    by_id = classes[class_id] if class_id is not None and class_id in classes else None
    return classes.find(str(value)) or by_id


def heading(mosaic: Mosaic) -> Row:
    """The columns that all of a mosaic's rows share."""
    facts = mosaic.site, mosaic.name, mosaic.date, mosaic.date_guessed
    return dict(zip(_HEADING, facts, strict=True))


class _Rows:
    def __init__(self, mosaic: Mosaic, include_unfamiliar: bool) -> None:
        self._mosaic, self._include_unfamiliar = mosaic, include_unfamiliar
        self._sized = PixelAreas(mosaic.strips[0].grid).known

    def of_ground(self, amounts: dict[Kind, Amount], total: float, parcel: Any = None) -> list[Row]:
        classes = self._mosaic.classes.classes
        sums: dict[int, Amount] = defaultdict(Amount)
        flagged = set()
        for kind, amount in amounts.items():
            if kind.number:
                apart = kind.unfamiliar and not self._include_unfamiliar
                index = len(classes) if apart else kind.number - 1
                sums[index] += amount
                flagged |= {index} if kind.review else set()
        names = [*((each.id, each.name) for each in classes), (None, UNFAMILIAR)]
        return [self._row(parcel, *names[i], sums[i], total, i in flagged) for i in sorted(sums)]

    def of_parcel(self, parcels: Parcels, place: int, tally: Tally, area: float) -> list[Row]:
        share = tally.covered / area if area else 0
        amounts = tally.scaled_to(area if share > 1 - _SLIVER else tally.covered)
        amounts = {kind: each for kind, each in amounts.items() if kind.number and share > _SLIVER}
        name, mapped = parcels.names[place], sum(amounts.values(), Amount())
        rows = self.of_ground(amounts, area, name)
        crops = [row for row in rows if row["class_id"] is not None]
        main = max(crops, key=lambda row: row["share"], default={})
        facts = self._hectares(area), main.get("class_name"), main.get("share"), _confidence(mapped)
        summary = dict(zip(PARCEL_COLUMNS, facts, strict=True))
        if parcels.declared is not None:
            summary |= self._judged(parcels.declared[place], rows)
        if not rows or area - mapped.area > 1e-9 * area:
            review = any(row["review"] for row in rows) or all(
                s.review for s in self._mosaic.strips
            )
            rest = self._row(name, None, NOT_COVERED, Amount(area=area - mapped.area), area, review)
            pixels = None if self._sized else round(area - mapped.area)
            rows.append({**rest, "pixels": pixels, "confidence": None})
        return [row | summary for row in rows]

    def _judged(self, declared: list[str | int], mapped: list[Row]) -> Row:
        """`agrees` is None where nothing is declared, or nothing is mapped."""
        agrees = None
        if declared and mapped:
            largest = max(mapped, key=lambda row: row["share"])
            crops = filter(None, (find_class(self._mosaic.classes, each) for each in declared))
            named = name_key(largest["class_name"]) in {name_key(each.name) for each in crops}
            agrees = named and largest["class_id"] is not None
        return {"declared": ", ".join(map(str, declared)) or None, "agrees": agrees}

    def _row(
        self,
        parcel: Any,
        class_id: int | None,
        name: str,
        amount: Amount,
        total: float,
        review: bool,
    ) -> Row:
        share = round(amount.area / total, 6) if total else 1.0
        sizes = self._hectares(amount.area), amount.pixels, share
        values = parcel, class_id, name, *sizes, _confidence(amount), review
        return heading(self._mosaic) | dict(zip(COLUMNS[len(_HEADING) :], values, strict=True))

    def _hectares(self, area: float) -> float | None:
        return float(f"{area / M2_PER_HECTARE:.10g}") if self._sized else None


def _confidence(amount: Amount) -> float | None:
    return None if amount.confidence is None else round(amount.confidence, 4)
