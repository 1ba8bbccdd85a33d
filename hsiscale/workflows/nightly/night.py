"""One run, from its lock to its summary."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Any

from hsiscale.config import parse_day
from hsiscale.engines import Placement
from hsiscale.engines.supervised import Worker
from hsiscale.errors import HsiscaleError, InputError
from hsiscale.formats.flight_names import is_hidden
from hsiscale.location import Location, PathLike
from hsiscale.progress import UNSHOWN, log
from hsiscale.store.archive import MARKER, Archive, is_archive
from hsiscale.store.lease import Claim, claim_on
from hsiscale.store.publication import refuse_overlap
from hsiscale.store.runs import Runs, logging_to, read_if_whole
from hsiscale.store.stamp import fingerprint
from hsiscale.workflows.nightly.inbox import identity_of, require_inbox
from hsiscale.workflows.nightly.ledger import Ledger
from hsiscale.workflows.nightly.plan import (
    Redo,
    Step,
    check_site,
    check_site_names,
    find_arrivals,
    plan_night,
)
from hsiscale.workflows.nightly.settings import Settings, SiteSettings, read_settings
from hsiscale.workflows.nightly.steps import Attempt
from hsiscale.workflows.nightly.summary import Summary
from hsiscale.workflows.nightly.tasks import in_mapping


def nightly(
    config: PathLike,
    *,
    dry_run: bool = False,
    redo: bool = False,
    site: str | None = None,
    start: str | date | None = None,
    end: str | date | None = None,
    engine: str = "auto",
    workers: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Map and publish what is new in the config's inbox. Returns the summary.

    A failed flight raises nothing: it is listed under `failed`. With `dry_run`, nothing is written
    and `plan` says what would be done. `redo` maps finished flights again, or only those of `site`
    from `start` to `end`. An archive overwrites nothing, so `overwrite` means `redo`.
    """
    again = Redo(site, parse_day(start, "--from"), parse_day(end, "--to"))
    if not (redo or overwrite) and again != Redo(None, None, None):
        raise InputError("--site, --from and --to choose the flights for --redo. Add --redo.")
    settings = read_settings(Location.of(config))
    placement = Placement(
        settings.engine if engine == "auto" else engine,
        settings.workers if workers is None else workers,
        settings.device if device == "auto" else device,
    )
    night = _Night(settings, placement, again if redo or overwrite else None)
    if dry_run:
        return night.rehearse()
    try:
        night.run()
    except BaseException as error:
        night.summary.end(error)
        raise
    finally:
        if settings.webhook and not night.summary.stood_back:
            settings.webhook.post(night.summary.as_message())
    return night.summary.as_json()


@dataclass
class _Night:
    settings: Settings
    placement: Placement
    redo: Redo | None
    notes: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.runs, self.summary = Runs(self.settings.archive), Summary(self.settings.archive.url)

    def rehearse(self) -> dict[str, Any]:
        self._check_archive()
        with Worker(self.settings.stall_seconds) as worker:
            _, steps = self._plan(worker, lambda: None)
        plan = [{"flight": s.record.flight, "action": s.action, "why": s.why} for s in steps]
        return {"plan": plan, "unchanged": self.summary.unchanged}

    def run(self) -> None:
        if not self._check_archive():
            self._check_inputs()  # a mistake in a first run leaves nothing behind
            Archive.create(self.settings.archive)
        claim = claim_on(self.runs.lock, self.settings.lease_seconds)
        if not claim.acquire():
            self.summary.stood_back = True
            return
        with contextlib.ExitStack() as stack:
            stack.callback(claim.release)
            self.runs.sweep()
            stack.enter_context(logging_to(log_file := self.runs.new_log()))
            self.summary.log = log_file.url
            self.runs.last_summary.write_json(self.summary.as_json())
            log.info("Looking for flights in %s", self.settings.inbox)
            try:
                with Worker(self.settings.stall_seconds) as worker:
                    self._work(worker, claim, log_file.url.removeprefix(f"{self.runs.archive}/"))
            except BaseException as error:
                self.summary.end(error)
                log.error("%s", self.summary.text, extra=UNSHOWN)
                with contextlib.suppress(HsiscaleError, OSError):
                    self._save_summary(claim)
                raise
            log.info("%s", self.summary.text, extra=UNSHOWN)

    def _work(self, worker: Worker, claim: Claim, log_name: str) -> None:
        ledger, steps = self._plan(worker, claim.check)
        self._save_notes()
        to_map = sum(step.action == "map" for step in steps)  # they come last
        try:
            for number, step in enumerate(steps, start=to_map - len(steps) + 1):
                turn = f"{number} of {to_map}"
                attempt = Attempt(
                    step, self.settings, self.placement, ledger, worker, turn, log_name
                )
                if record := attempt.run():
                    self.summary.add_published(ledger.archive, record)
        finally:
            self.summary.add_pending(ledger.archive, ledger.records)
        # Had its drive gone in mid-run, the flights would merely seem to be changing.
        require_inbox(self.settings.inbox, self.notes["inbox"])
        self.summary.end()
        self._save_summary(claim)
        shown = fingerprint(sorted((r.site, r.name, r.state, r.updated) for r in ledger.records))
        report = self.settings.archive / "report.html"
        if ledger.records and (self.notes.get("reported") != shown or not report.is_file()):
            worker.call(partial(in_mapping, "report_on", ledger.archive, report))
            self.notes["reported"] = shown
            self._save_notes()

    def _plan(
        self, worker: Worker, before_writing: Callable[[], None]
    ) -> tuple[Ledger, list[Step]]:
        settings = self.settings
        self.notes = read_if_whole(self.runs.notes)
        checked = self._check_inputs()
        self.notes["inbox"] = identity_of(settings.inbox)
        arrivals = find_arrivals(settings.inbox, worker, self.notes)
        ledger = Ledger(settings.archive, before_writing)
        steps = plan_night(settings, checked, arrivals, ledger, self.redo)
        self.summary.unchanged = len(arrivals) - sum(each.arrival is not None for each in steps)
        return ledger, steps

    def _check_inputs(self) -> dict[SiteSettings, str]:
        require_inbox(self.settings.inbox, self.notes.get("inbox"))
        check_site_names(self.settings, self.redo)
        sites = {self.settings.usual, *self.settings.sites.values()}
        return {site: check_site(site) for site in sites}

    def _check_archive(self) -> bool:
        """Whether there is one already."""
        settings, place = self.settings, self.settings.archive
        models = [site.model for site in (settings.usual, *settings.sites.values())]
        refuse_overlap(place, [settings.inbox, *models])
        names = [each.name for each in place.children()]
        if is_archive(place):
            return bool(Archive.open(place))
        if place.is_file() or any(not (is_hidden(n) or n.startswith(MARKER)) for n in names):
            raise InputError(
                f"{place} exists and is not an hsiscale archive. Name a new or empty folder."
            )
        return False

    def _save_notes(self) -> None:
        self.runs.notes.write_json(self.notes)

    def _save_summary(self, claim: Claim) -> None:
        claim.check()
        self.runs.last_summary.write_json(self.summary.as_json())
