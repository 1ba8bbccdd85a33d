"""A flight's date, where its header has none."""

import contextlib
import re
from collections.abc import Iterator
from datetime import date, datetime

_YEAR = r"(?P<year>20\d\d)"
_YEAR_FIRST = re.compile(
    rf"(?<!\d){_YEAR}(?P<gap>[-_./ ]?)(?P<month>\d\d)(?P=gap)(?P<day>\d\d)"
    r"(?:[-_T ]?(?P<hour>\d\d)(?P<colon>[-_.:]?)(?P<minute>\d\d)(?P=colon)(?P<second>\d\d))?(?!\d)"
)
_YEAR_LAST = re.compile(rf"(?<!\d)(?P<one>\d\d)(?P<gap>[-_.])(?P<other>\d\d)(?P=gap){_YEAR}(?!\d)")


def date_in_path(path: str, today: date) -> str | None:
    """The date nearest the end of the path, with its time if it has one, in ISO 8601."""
    found = [
        (position, moment.isoformat())
        for position, moment in (*_year_first(path), *_year_last(path))
        if moment.toordinal() <= today.toordinal() + 1  # a later one is some serial number
    ]
    return max(found)[1] if found else None


def _year_first(path: str) -> Iterator[tuple[int, date]]:
    for match in _YEAR_FIRST.finditer(path):
        with contextlib.suppress(ValueError):
            moment = date(*map(int, match.group("year", "month", "day")))
            if match["hour"]:
                with contextlib.suppress(ValueError):
                    moment = datetime.fromisoformat(
                        "{}T{}:{}:{}".format(moment, *match.group("hour", "minute", "second"))
                    )
            yield match.start(), moment


def _year_last(path: str) -> Iterator[tuple[int, date]]:
    """Only with dots is the day always first. Otherwise, a date that reads two ways is left."""
    for match in _YEAR_LAST.finditer(path):
        year, one, other = map(int, match.group("year", "one", "other"))
        readings = set()
        for month, day in [(other, one)] if match["gap"] == "." else [(other, one), (one, other)]:
            with contextlib.suppress(ValueError):
                readings.add(date(year, month, day))
        if len(readings) == 1:
            yield match.start(), readings.pop()
