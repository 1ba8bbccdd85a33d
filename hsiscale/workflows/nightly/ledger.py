"""A night's view of the archive's records, and all its changes to them.

One path in the inbox has several records if it was used for several flights. The *current* one has
the highest `turn`. A record's `work` holds:

    signature, seen   the files that its state is about, and when they were first seen like that
    identity          its date and footprint
    content, cube     the checksum of the files that its result was made from, and their kept cube
    redo              set until `--redo` has given it a new result
    tried, crashes    what its last failure was tried with, and on how many nights it crashed
    passing           whether that failure may pass by itself, so that the next run tries again
    log               the log of the run in which it failed, from the archive's top
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hsiscale.location import Location
from hsiscale.store.archive import (
    MARKER,
    RECORD,
    RESULT,
    Archive,
    FlightRecord,
    State,
    folder_name,
    now,
)
from hsiscale.store.stamp import WORK_SUFFIX, read_stamp
from hsiscale.workflows.nightly.inbox import Arrival
from hsiscale.workflows.nightly.tasks import Facts

_UNFINISHED = re.compile(rf"\.hsiscale-.*|.*#\d+|.*\.zarr{re.escape(WORK_SUFFIX)}")
_VERSION = re.compile(r"[0-9a-f]{12}")
_CUBE = re.compile(r"cube-[0-9a-f]{12}\.zarr")
_OF_ONE_ATTEMPT = dict.fromkeys(("redo", "tried", "crashes", "passing", "log"))


def archive_site(site: str) -> str:
    """A site's folder in the archive, which keeps some names for itself."""
    return f"site-{site}" if site.startswith("_") or site in (MARKER, "report.html") else site


class Ledger:
    """`before_writing` raises if this run may no longer write."""

    def __init__(self, location: Location, before_writing: Callable[[], None]) -> None:
        self.archive, self._before_writing = Archive(location, forgiving=True), before_writing
        self._by_path: dict[str, dict[str, FlightRecord]] = defaultdict(dict)
        for record in self.archive.records():
            self._by_path[record.flight][record.name] = record

    @property
    def records(self) -> list[FlightRecord]:
        return [record for named in self._by_path.values() for record in named.values()]

    def current(self, arrival: Arrival) -> FlightRecord:
        """The record that speaks for these files, which may not have been written yet."""
        if named := self._by_path.get(arrival.path):
            return max(named.values(), key=lambda each: each.work.get("turn", 0))
        return FlightRecord(archive_site(arrival.site), arrival.path, arrival.group, "waiting")

    def record_for(self, current: FlightRecord, facts: Facts) -> FlightRecord:
        """Which of a path's flights these files are. It becomes the current one."""
        known = sorted(self._by_path[current.flight].values(), key=lambda each: each != current)
        same = [each for each in known if each.work.get("content") == facts.content]
        same += [each for each in known if each.work.get("identity") == facts.identity]
        if current.result is None and not same:
            return current
        chosen = same[0] if same else None
        if chosen is not None and chosen.name == current.name:
            return current
        if chosen is None:
            name = folder_name(current.flight, facts.identity)
            chosen = FlightRecord(current.site, current.flight, current.group, "running", name)
        carried = {key: current.work.get(key) for key in ("signature", "seen", *_OF_ONE_ATTEMPT)}
        chosen = self.update(chosen, "running", carried | {"turn": current.work.get("turn", 0) + 1})
        self.retire(current)
        return chosen

    def update(
        self, record: FlightRecord, state: State, work: dict[str, Any], **fields: Any
    ) -> FlightRecord:
        """Write the record, if that changes it. A None in `work` removes its key."""
        merged = record.work | (_OF_ONE_ATTEMPT if state == "done" else {}) | work
        kept = {key: value for key, value in merged.items() if value is not None}
        fields.setdefault("error", None)
        changed = replace(record, **fields, state=state, work=kept)
        if changed != self._by_path[record.flight].get(record.name):
            changed = replace(changed, updated=now())
            self._before_writing()
            self.archive.write(changed)
            self._by_path[record.flight][record.name] = changed
        return changed

    def retire(self, record: FlightRecord) -> None:
        """End what was pending for files that are gone. Whatever was published stays."""
        self.sweep(record)
        if record.result is not None:
            self.update(record, "done", {"signature": None})
            return
        folder = self.archive.folder_of(record)
        (folder / RECORD).delete()
        del self._by_path[record.flight][record.name]
        if not folder.children():
            folder.delete()

    def sweep(self, record: FlightRecord, keep: tuple[Location | None, ...] = ()) -> None:
        """Remove unfinished work, but for the stores in `keep`. A whole store is never touched."""
        self._before_writing()
        kept = {f"{each}{end}" for each in keep for end in ("", WORK_SUFFIX)}
        for child in self.archive.folder_of(record).children():
            leftovers = [child]
            if _VERSION.fullmatch(child.name):
                if f"{child}/{RESULT}" not in kept and _is_abandoned(child, record):
                    child.delete()
                leftovers = child.children()
            for each in leftovers:
                half_copied = _CUBE.fullmatch(each.name) and read_stamp(each) is None
                if each.url not in kept and (half_copied or _UNFINISHED.fullmatch(each.name)):
                    each.delete()


def _is_abandoned(version: Location, record: FlightRecord) -> bool:
    """Its result never became whole. A map's other files are only written after that."""
    if record.result == f"{version.name}/{RESULT}" or read_stamp(version / RESULT) is not None:
        return False
    return all(each.name.startswith(RESULT) for each in version.children())
