"""Carrying out one step of a night's plan. A flight's fault ends in its record, not the night."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from hsiscale.engines import Placement
from hsiscale.engines.supervised import Worker, WorkerCrashed, WorkerStalled
from hsiscale.errors import HsiscaleError, InputError
from hsiscale.progress import UNSHOWN, log
from hsiscale.store.archive import FILE_TIME, RESULT, FlightRecord
from hsiscale.store.stamp import fingerprint
from hsiscale.workflows.nightly.inbox import LOOSE_SITE
from hsiscale.workflows.nightly.ledger import Ledger
from hsiscale.workflows.nightly.plan import MOST_CRASHES, Step
from hsiscale.workflows.nightly.settings import Settings, SiteSettings
from hsiscale.workflows.nightly.tasks import Facts, Job, in_mapping


class _Fault(Exception):
    """A flight's own error, as against one in keeping its record."""

    def __init__(self, error: HsiscaleError) -> None:
        self.error = error


@dataclass
class Attempt:
    """`turn` is its place among the night's strips, as "2 of 9". `log_name` is the run's log."""

    step: Step
    settings: Settings
    placement: Placement
    ledger: Ledger
    worker: Worker
    turn: str
    log_name: str

    def __post_init__(self) -> None:
        self.record, self.arrival = self.step.record, self.step.arrival

    def run(self) -> FlightRecord | None:
        """The record, if it has a result that it did not have before."""
        action, why = self.step.action, self.step.why
        if action == "retire":
            log.info("%s: %s.", self.record.flight, why)
            self.ledger.retire(self.record)
        elif action == "wait":
            self._wait(why)
        elif action == "fail":
            log.error("%s failed: %s", self.record.flight, why, extra=UNSHOWN)
            self.ledger.update(self.record, "failed", self._sighting(), error=why)
        else:
            try:
                return self._map()
            except _Fault as fault:
                self._fail(fault.error)
        return None

    def _map(self) -> FlightRecord | None:
        log.info("Mapping %s (%s): %s.", self.record.flight, self.turn, self.step.why)
        ledger, arrival, inbox = self.ledger, self.arrival, self.settings.inbox
        site = self.settings.of_site(self.record.group.partition("/")[0] or LOOSE_SITE)
        redo = self.step.redo or "redo" in self.record.work
        self.record = ledger.update(
            self.record, "running", self._sighting() | {"redo": redo or None}
        )
        if arrival is None:
            source = ledger.archive.folder_of(self.record) / self.record.work["cube"]
            facts = _published_facts(self.record)
        else:
            source, facts = inbox / arrival.path, self._call("examine", inbox, arrival, site)
            self._refuse_changed()
            self.record = ledger.record_for(self.record, facts)
        record = self.record
        if record.work.get("content") == facts.content:
            if not redo:
                log.info("%s holds the same bytes as before, so its map stands.", record.flight)
                ledger.sweep(record)
                ledger.update(record, "done", {})
                return None
            if facts.acquired_from == FILE_TIME:  # which may since have been touched
                facts = _published_facts(record)
        dated: dict[str, Any] = {"acquired": facts.acquired, "acquired_from": facts.acquired_from}
        if record.result is None:
            record = self.record = ledger.update(record, "running", {}, **dated)
        version = self._version(facts, site)
        folder, cube = ledger.archive.folder_of(record), f"cube-{facts.content[:12]}.zarr"
        kept_cube = folder / cube if site.keep_cubes and arrival else None
        job = Job(
            record.flight,
            inbox,
            arrival,
            source,
            facts,
            site,
            self.placement,
            folder / version,
            kept_cube,
        )
        ledger.sweep(record, keep=(job.folder / RESULT, kept_cube))
        reasons = self._call("publish", job)
        self._refuse_changed()
        ledger.sweep(record)
        has_cube = kept_cube or record.work.get("cube") == cube
        work = {"identity": facts.identity, "content": facts.content}
        self.record = ledger.update(
            record,
            "done",
            work | {"cube": cube if has_cube else None},
            result=f"{version}/{RESULT}",
            review=bool(reasons),
            reasons=reasons,
            **dated,
        )
        log.info("Published %s%s", job.folder, ", for review" if reasons else "")
        return self.record

    def _version(self, facts: Facts, site: SiteSettings) -> str:
        """The same files, model and reading of them always give the same folder."""
        centres = site.wavelengths and bytes(site.wavelengths.read()).hex()
        reading = centres, site.variable, site.band_axis, site.pixel_size
        return fingerprint(facts, self._call("model_fingerprint", site), reading)[:12]

    def _call(self, function: str, *arguments: Any) -> Any:
        task = partial(in_mapping, function, *arguments)
        try:
            try:
                return self.worker.call(task)
            except WorkerCrashed:
                # One death may be chance, or the start of a shutdown that ends this process too.
                log.warning("The worker ended on %s. Starting another.", self.record.flight)
                return self.worker.call(task)
        except HsiscaleError as error:
            raise _Fault(error) from None

    def _refuse_changed(self) -> None:
        if self._has_changed():
            raise _Fault(HsiscaleError("Its files changed while they were being read."))

    def _has_changed(self) -> bool:
        try:
            return self.arrival is not None and self.arrival.has_changed(self.settings.inbox)
        except (HsiscaleError, OSError) as error:
            raise _Fault(HsiscaleError(str(error))) from None

    def _wait(self, why: str) -> None:
        log.info("%s is waiting: %s.", self.record.flight, why)
        if self.record.work.get("signature") != self._sighting().get("signature"):
            self.ledger.sweep(self.record)
        self.ledger.update(self.record, "waiting", self._sighting())

    def _fail(self, error: HsiscaleError) -> None:
        try:
            if self._has_changed():
                self.ledger.sweep(self.record)
                return self._wait("its files changed while they were being read")
        except _Fault as fault:
            error = fault.error
        work, message = self.record.work, str(error)
        crashes = work.get("crashes", 0) if work.get("tried") == self.step.tried_with else 0
        crashes += isinstance(error, WorkerCrashed | WorkerStalled)
        passing = crashes < MOST_CRASHES and not isinstance(error, InputError)
        if crashes >= MOST_CRASHES:
            message += f" After {crashes} such nights, only a change or --redo has it tried again."
        log.error("%s failed: %s", self.record.flight, message)
        if not passing:
            self.ledger.sweep(self.record)
        failure = {"tried": self.step.tried_with, "passing": passing, "crashes": crashes}
        self.ledger.update(self.record, "failed", failure | {"log": self.log_name}, error=message)
        return None

    def _sighting(self) -> dict[str, Any]:
        if self.arrival is None:
            return {}
        signature, work = self.arrival.signature, self.record.work
        seen = work.get("seen") if work.get("signature") == signature else None
        return {"signature": signature, "seen": seen or self.arrival.listed}


def _published_facts(record: FlightRecord) -> Facts:
    assert record.acquired is not None and record.acquired_from is not None
    work = record.work
    return Facts(record.acquired, record.acquired_from, work["identity"], work["content"])
