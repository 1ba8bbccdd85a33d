"""What a night's worker process does. The engine, models and parcels stay open between flights."""

import functools
from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime
from typing import Any

import xxhash

from hsiscale.engines import Placement, start_engine
from hsiscale.engines.base import Engine
from hsiscale.engines.supervised import kept_open
from hsiscale.errors import HsiscaleError, InputError
from hsiscale.formats.flight import find_strips_among
from hsiscale.formats.raw import reading
from hsiscale.formats.scene import Scene, SceneOptions
from hsiscale.location import Location
from hsiscale.progress import UNSHOWN, log, watchers
from hsiscale.store.archive import FILE_TIME, RESULT, Archive
from hsiscale.store.model import read_model
from hsiscale.store.publication import Draft, Publication
from hsiscale.store.result import Result
from hsiscale.store.stamp import Kind, fingerprint, read_stamp
from hsiscale.workflows.nightly.dates import date_in_path
from hsiscale.workflows.nightly.inbox import KEEPS_CHANGE_TIME, Arrival, Group
from hsiscale.workflows.nightly.settings import SiteSettings
from hsiscale.workflows.nightly.tasks import Facts, Job
from hsiscale.workflows.strips import Source, file_versions, open_source

GEOTIFF, TABLE, REPORT = "map.tif", "areas.csv", "report.html"
_BLOCK_BYTES = 4 << 20

_model = functools.cache(read_model)


def strips_in(inbox: Location, group: Group) -> list[str]:
    members = [path for path in group.members if path not in group.stores]
    files, stores = ([inbox / path for path in paths] for paths in (members, sorted(group.stores)))
    flight = find_strips_among(inbox / group.site if group.name else inbox, files, stores)
    top = len(inbox.url.rstrip("/")) + 1
    for skipped, reason in flight.skipped:
        log.info("Skipped %s: %s", skipped.url[top:], reason, extra=UNSHOWN)
    for line in flight.describe_skipped():
        log.info("%s: %s", group.name or inbox.name, line)
    return [strip.location.url[top:] for strip in flight.strips]


def examine(inbox: Location, arrival: Arrival, site: SiteSettings) -> Facts:
    scene = _open(inbox / arrival.path, site, arrival.signature).strips[0].scene
    acquired, found_in = scene.acquired, scene.acquired_from
    if acquired is None:
        acquired, found_in = date_in_path(arrival.path, date.today()), "path"
    if acquired is None:
        moment = datetime.fromtimestamp(arrival.files[arrival.path].modified)
        acquired, found_in = moment.isoformat(timespec="seconds"), FILE_TIME
    day_or_time = acquired[:10] if found_in == FILE_TIME else acquired
    identity = fingerprint(day_or_time, scene.grid.shape, scene.grid.to_json()["transform"])
    return Facts(acquired, found_in, identity, _checksum(scene, site))


def model_fingerprint(site: SiteSettings) -> str:
    return _model(site.model).fingerprint


def publish(job: Job) -> list[str]:
    """Write the result and its files, as far as no earlier run has. Returns reasons for review."""
    from hsiscale.workflows.segment import SegmentJob

    site, facts = job.site, job.facts
    source = _open(job.source, site, job.signature)
    (strip,) = source.strips
    scene = replace(strip.scene, acquired=facts.acquired, acquired_from=facts.acquired_from)
    source = replace(source, strips=[replace(strip, scene=scene)])
    parcels = _parcels(site)

    def fill_result(draft: Draft) -> None:
        model = _model(site.model)
        planned = SegmentJob.plan(source, model, str(site.model), site.tile, site.any_resolution)
        planned.run(_engine(job.placement), draft)

    def fill_cube(draft: Draft) -> None:
        from hsiscale.workflows.ingest import fill_cubes, plan_cubes

        fill_cubes(_engine(job.placement), source, plan_cubes(source, draft, [None]), draft)

    _store(job, job.folder / RESULT, "result", fill_result)
    if job.cube is not None:
        _store(job, job.cube, "cube", fill_cube)
    result = Result.open(job.folder / RESULT)
    reasons = list(result.drift["reasons"])
    if not result.grid.georeferenced:
        reasons.append("it has no georeferencing, so it lies on no parcel and in no mosaic")
    _write_files(job, result, parcels, reasons)
    return reasons


def report_on(archive: Archive, out: Location) -> None:
    from hsiscale.workflows.report import write_status_report

    write_status_report(archive, out)


def _store(job: Job, out: Location, kind: Kind, fill: Callable[[Draft], None]) -> None:
    if read_stamp(out) is not None:
        return
    with Publication(out, kind, inputs=[], overwrite=False) as publication:
        # The signature also changes when a copier rewrites a file and keeps its time and size.
        made_from = fingerprint(kind, out.name, job.folder.name, job.signature, job.site.tile)
        if (draft := publication.begin(made_from)) is not None:
            fill(draft)
            _refuse_changed(job)
            publication.publish()


def _refuse_changed(job: Job) -> None:
    if job.arrival is None:
        return
    if job.arrival.has_changed(job.inbox):
        raise InputError(f"{job.source} changed while it was being read.")
    if job.source.is_local and not KEEPS_CHANGE_TIME:  # then only its bytes show a slow copy
        scene = _open(job.source, job.site, job.signature).strips[0].scene
        if _checksum(scene, job.site) != job.facts.content:
            raise HsiscaleError(f"{job.source} was still being copied.")


def _write_files(job: Job, result: Result, parcels: Any, reasons: list[str]) -> None:
    from hsiscale.workflows.areas import write_table
    from hsiscale.workflows.export import write_geotiff
    from hsiscale.workflows.report import write_report

    write_geotiff(result.location, job.folder / GEOTIFF)
    write_table(result.location, job.folder / TABLE, parcels, review=bool(reasons))
    write_report(result.location, job.folder / REPORT, parcels, job.flight, reasons)


@functools.lru_cache(maxsize=1)
def _open(location: Location, site: SiteSettings, signature: str) -> Source:
    """`signature` only keeps the cache true."""
    options = SceneOptions(site.wavelengths, site.variable, site.band_axis, site.pixel_size)
    return open_source(location, options)


@functools.cache
def _engine(placement: Placement) -> Engine:
    try:
        engine = kept_open.enter_context(start_engine(placement))
        log.info("Mapping with %d workers on %s", engine.workers, engine.device)
    except InputError as error:  # no flight is at fault, so each is tried again
        raise HsiscaleError(str(error)) from None
    return engine


@functools.lru_cache(maxsize=8)
def _parcels(site: SiteSettings) -> Any:
    from hsiscale.analysis.parcels import read_parcels

    return site.parcels and read_parcels(site.parcels, site.parcel_field, None, site.parcel_layer)


def _checksum(scene: Scene, site: SiteSettings) -> str:
    """Of the bytes, so that files which were only touched, moved or copied again aren't redone."""
    digest = xxhash.xxh3_128()
    files = tuple(each for each in scene.files if each != site.wavelengths)
    for url, size, version in file_versions(files):
        file = Location(url)
        digest.update(f"{file.name} {size}".encode())
        if not file.is_local:
            digest.update(version.encode())  # a bucket has worked one out already
            continue
        with reading(file, "readable"), file.open() as stream:
            while block := stream.read(_BLOCK_BYTES):
                digest.update(block)
                for watcher in watchers:
                    watcher()
    return digest.hexdigest()[:24]
