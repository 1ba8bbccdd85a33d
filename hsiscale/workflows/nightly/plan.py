"""Deciding what a night does with each strip. Nothing here writes."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any, Literal

from hsiscale.config import composed
from hsiscale.engines.supervised import Worker
from hsiscale.errors import HsiscaleError, InputError
from hsiscale.location import Location
from hsiscale.progress import log
from hsiscale.store.archive import Archive, FlightRecord
from hsiscale.store.model import read_card
from hsiscale.store.stamp import fingerprint
from hsiscale.version import __version__
from hsiscale.workflows.nightly.inbox import LOOSE_SITE, Arrival, arrivals_in, list_inbox, packed_in
from hsiscale.workflows.nightly.ledger import Ledger, archive_site
from hsiscale.workflows.nightly.settings import Settings, SiteSettings, refuse_misspelt_sites
from hsiscale.workflows.nightly.tasks import in_mapping

# After so many nights of crashing or stalling, a flight rests until something changes.
MOST_CRASHES = 3

Action = Literal["map", "wait", "fail", "retire"]


@dataclass(frozen=True)
class Step:
    """`tried_with` names the files, the model and the settings. With no `arrival`, a strip is
    mapped from its kept cube."""

    action: Action
    why: str
    record: FlightRecord
    arrival: Arrival | None = None
    redo: bool = False
    tried_with: str = ""


@dataclass(frozen=True)
class Redo:
    site: str | None
    first: date | None
    last: date | None

    def takes_site(self, site: str) -> bool:
        if self.site is None:
            return True
        return composed(site) in (composed(self.site), archive_site(composed(self.site)))

    def takes(self, record: FlightRecord) -> bool:
        if not self.takes_site(record.site):
            return False
        if self.first is None and self.last is None:
            return True
        day = record.acquired and date.fromisoformat(record.acquired[:10])
        return isinstance(day, date) and (self.first or date.min) <= day <= (self.last or date.max)


def check_site_names(settings: Settings, redo: Redo | None) -> None:
    found = [composed(each.name) for each in settings.inbox.children()]
    known = [composed(each) for each in Archive(settings.archive).sites()]
    refuse_misspelt_sites(settings, found, [*known, LOOSE_SITE])
    if redo and redo.site is not None and not any(map(redo.takes_site, [*found, *known])):
        raise InputError(f"Neither the inbox nor the archive has the site {redo.site!r}. Check it.")


def check_site(site: SiteSettings) -> str:
    """Check the files that a site's settings name. The answer changes when any of them does."""
    read_card(site.model)
    versions = [(name, each.version) for name, each in site.model.walk()]
    for key, file in (("parcels", site.parcels), ("wavelengths", site.wavelengths)):
        if file is not None:
            if not file.exists():
                raise InputError(f"{file} does not exist. Correct `{key}` in the config.")
            # A Shapefile is several files.
            parts = (each for each in file.parent.children() if each.stem == file.stem)
            versions += [(each.name, each.stat().version) for each in parts if each.is_file()]
    return fingerprint(__version__, site, sorted(versions))


def find_arrivals(inbox: Location, worker: Worker, notes: dict[str, Any]) -> list[Arrival]:
    """Only a group that has changed has its headers read. `notes` remembers the others."""
    groups, arrivals = list_inbox(inbox)
    known = notes.get("groups", {}) if notes.get("version") == __version__ else {}
    notes.update(version=__version__, groups={})
    for group in groups:
        signature, strips = known.get(group.name, (None, []))
        if signature != group.signature:
            try:
                signature = group.signature
                strips = worker.call(partial(in_mapping, "strips_in", inbox, group))
            except HsiscaleError as error:
                arrivals.append(Arrival(group.site, group.name, group.name or ".", {}, str(error)))
                continue
        notes["groups"][group.name] = signature, strips
        arrivals += arrivals_in(group, strips)
    arrivals += packed_in(groups, arrivals)
    return sorted(arrivals, key=lambda each: each.path)


def plan_night(
    settings: Settings,
    checked: dict[SiteSettings, str],
    arrivals: list[Arrival],
    ledger: Ledger,
    redo: Redo | None,
) -> list[Step]:
    """A step for each strip that is not simply done. Those that failed before come last."""
    steps, present = [], set()
    for arrival in arrivals:
        record = ledger.current(arrival)
        present.add((record.site, record.name))
        again = redo is not None and redo.takes(record)
        if again or record.state != "done" or record.work.get("signature") != arrival.signature:
            tried_with = fingerprint(arrival.signature, checked[settings.of_site(arrival.site)])
            action, why = _decide(arrival, record, again, tried_with, settings.settle_seconds)
            steps.append(Step(action, why, record, arrival, again, tried_with))
    unseen = [each for each in arrivals if each.problem]
    for record in ledger.records:
        hidden = any(
            record.group == each.path or record.flight.startswith(f"{each.path}/")
            for each in unseen
        )
        if (record.site, record.name) not in present and not hidden:
            steps += _steps_without_files(record, redo)
    return sorted(steps, key=lambda each: (each.action == "map", "tried" in each.record.work))


def _decide(
    arrival: Arrival, record: FlightRecord, redo: bool, tried_with: str, settle_seconds: float
) -> tuple[Action, str]:
    if arrival.problem:
        return "fail", arrival.problem
    work, still_since = record.work, arrival.touched
    if work.get("signature") == arrival.signature:
        # A file server's clock may run ahead, but ours also tells how long they have been still.
        still_since = min(still_since, work.get("seen", still_since))
    if settle_seconds and time.time() - still_since < settle_seconds:
        return "wait", f"its files have not yet been still for {settle_seconds:g} s"
    if redo:
        return "map", "--redo"
    if record.state == "failed" and work.get("tried") == tried_with:
        if work.get("passing"):
            return "map", "its fault may have passed"
        return "fail", record.error or ""
    if record.state == "failed":
        return "map", "its files, model or settings have changed since it failed"
    if record.state == "running":
        return "map", "a run was stopped before it was done"
    return "map", "its files have changed" if record.result else "new"


def _steps_without_files(record: FlightRecord, redo: Redo | None) -> Iterator[Step]:
    asked = redo is not None and redo.takes(record)
    if "cube" in record.work and (asked or (record.state == "running" and "redo" in record.work)):
        yield Step("map", "--redo, from its kept cube", record, redo=True)
        return
    if asked and record.result:
        log.info("%s cannot be redone: its files are gone, and no cube was kept.", record.flight)
    if record.state != "done":
        yield Step("retire", "its files are no longer in the inbox", record)
