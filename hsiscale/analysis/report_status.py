"""An archive's last night at a glance, from its records alone."""

import itertools
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from hsiscale.store.archive import FlightRecord

# Less than a day, so that the night before is never counted in.
_NIGHT = timedelta(hours=16)
_MOST_LISTED = 200
_ORDER = ("failed", "review", "running", "waiting", "done")


def standing(record: FlightRecord) -> str:
    return "review" if record.review and record.state == "done" else record.state


def status_section(records: Sequence[FlightRecord]) -> dict[str, Any]:
    """For the template. A strip that isn't done is listed however old it is."""
    times = [datetime.fromisoformat(each.updated).astimezone(UTC) for each in records]
    last = max(times, default=None)
    dated = [
        (each, time, last is not None and last - time < _NIGHT)
        for each, time in zip(records, times, strict=True)
    ]
    shown = [each for each in dated if each[2] or standing(each[0]) != "done"]
    shown.sort(
        key=lambda each: (_ORDER.index(standing(each[0])), -each[1].timestamp(), each[0].flight)
    )
    counts = Counter(standing(record) for record, _, recent in dated if recent)
    by_site = itertools.groupby(sorted(records, key=lambda each: each.site), lambda each: each.site)
    return {
        "last": last,
        "counts": [
            (name, counts[name])
            for name in _ORDER
            if counts[name] or name in ("failed", "review", "done")
        ],
        "strips": [
            (record, standing(record), time, recent)
            for record, time, recent in shown[:_MOST_LISTED]
        ],
        "unlisted": max(len(shown) - _MOST_LISTED, 0),
        "sites": [_site(name, list(own)) for name, own in by_site],
    }


def _site(name: str, records: list[FlightRecord]) -> dict[str, Any]:
    latest = max(
        (each.acquired[:10] for each in records if each.acquired and each.result), default=""
    )
    return {"name": name, "latest": latest, "counts": Counter(map(standing, records))}
