"""Rows of hectares as a table for the terminal."""

from collections.abc import Sequence

from hsiscale.analysis.area_rows import Row, flight_of
from hsiscale.formats.tables import tidy

_NUMBERS = {"id", "hectares", "± 95%", "mapped", "points", "pixels", "share", "confidence"}


def hectares_text(hectares: float | None, largest: float) -> str:
    """With as many decimals as suit the largest figure of its table."""
    decimals = 0 if largest >= 10_000 else 2 if largest >= 10 else 3 if largest >= 1 else 4
    return "" if hectares is None else f"{hectares:,.{decimals}f}"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def date_text(date: str | None, guessed: bool) -> str:
    return (date or "").replace("/", " to ") + " (guessed)" * guessed


def describe_rows(rows: Sequence[Row]) -> str:
    """Columns that would be empty are left out, and a parcel's own figures are given once."""
    if not rows:
        return "Nothing to list."
    largest = max(row["hectares"] or 0 for row in rows)
    flights = set(map(flight_of, rows))
    by_flight = len({(r["site"], r["date"], r["date_guessed"]) for r in rows}) < len(flights)
    table, last = [], None
    for row in rows:
        first, last = last != (here := (flight_of(row), row["parcel"])), here
        main = row.get("main_crop") and f"{row['main_crop']} {percent(row['main_share'])}"
        cells = {
            "site": row["site"],
            "date": date_text(row["date"], row["date_guessed"]),
            "flight": row["flight"] * by_flight,
            "parcel": row["parcel"],
            "id": row["class_id"],
            "class": row["class_name"],
            "hectares": hectares_text(row["hectares"], largest),
            "± 95%": hectares_text(row.get("hectares_95"), largest),
            "mapped": hectares_text(row.get("mapped_hectares"), largest),
            "points": row.get("points"),
            "user's accuracy": _interval(row, "users_accuracy"),
            "producer's accuracy": _interval(row, "producers_accuracy"),
            "pixels": f"{row['pixels']:,}" if row["hectares"] is None else None,
            "share": percent(row.get("share")),
            "confidence": percent(row.get("confidence")),
            "main crop": main if first else None,
            "declared": row.get("declared") if first else None,
            "note": "review" * row["review"],
        }
        table.append({name: "" if v is None else tidy(str(v)) for name, v in cells.items()})
    widths = {
        name: max(width, len(name))
        for name in table[0]
        if (width := max(len(cells[name]) for cells in table))
    }
    lines = [
        "  ".join(f"{cells[n]:{'>' if n in _NUMBERS else '<'}{w}}" for n, w in widths.items())
        for cells in ({name: name for name in widths}, *table)
    ]
    if overall := _interval(rows[0], "overall_accuracy"):
        lines.append(f"Overall accuracy: {overall}")
    return "\n".join(line.rstrip() for line in lines)


def _interval(row: Row, name: str) -> str:
    return " ± ".join(filter(None, (percent(row.get(name)), percent(row.get(f"{name}_95")))))
