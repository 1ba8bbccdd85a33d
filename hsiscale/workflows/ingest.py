"""`ingest`: from a source's files to cubes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hsiscale.engines import Placement, start_engine
from hsiscale.engines.base import Engine
from hsiscale.formats.interleave import by_pixel
from hsiscale.formats.scene import PixelReader
from hsiscale.grid import PATCH, Tiling, Window
from hsiscale.location import Location, PathLike
from hsiscale.progress import log
from hsiscale.store.chunks import Written
from hsiscale.store.cube import LABEL_CHUNK, Cube
from hsiscale.store.publication import Draft, Publication
from hsiscale.store.receipts import Receipt, Tally
from hsiscale.store.stamp import fingerprint
from hsiscale.workflows.labelling import LabelRequest, StripLabels, labels_of_strips
from hsiscale.workflows.strips import Source, Strip, file_versions, open_source, scene_options
from hsiscale.workflows.tiled import Pass, run_passes


def ingest(
    source: PathLike,
    cube: PathLike,
    *,
    labels: PathLike | None = None,
    class_field: str | None = None,
    classes: PathLike | None = None,
    unlabelled: str | float | None = None,
    layer: str | None = None,
    label_variable: str | None = None,
    wavelengths: PathLike | None = None,
    variable: str | None = None,
    band_axis: int | None = None,
    pixel_size: float | None = None,
    date: str | None = None,
    engine: str = "auto",
    workers: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> str:
    """Store a source as a cube, or a flight's folder as a folder of cubes. Returns its path."""
    placement, out = Placement(engine, workers, device), Location.of(cube)
    options = scene_options(wavelengths, variable, band_axis, pixel_size, date)
    opened = open_source(source, options)
    given = LabelRequest(labels, class_field, classes, unlabelled, layer, label_variable).open()
    label_files = given.files if given else ()
    inputs = [*opened.inputs, *label_files]
    with Publication(out, "cube", inputs=inputs, overwrite=overwrite) as publication:
        at_start = opened.fingerprint()
        how_labelled = file_versions(label_files), class_field, unlabelled, layer, label_variable
        draft = publication.begin(fingerprint("ingest", at_start, how_labelled))
        if draft is None:
            return str(out)
        # Labels go first, so that a file that misses the flight is refused before the long copy.
        cubes = plan_cubes(opened, draft, labels_of_strips(opened.strips, given))
        with start_engine(placement) as running:
            fill_cubes(running, opened, cubes, draft)
        opened.finish(draft, "cube", at_start)
        publication.publish()
    return str(out)


def plan_cubes(source: Source, draft: Draft, labels: Iterable[StripLabels | None]) -> list[Cube]:
    return [
        _planned_cube(strip, source.store_for(strip, draft.store), on_strip)
        for strip, on_strip in zip(source.strips, labels, strict=True)
    ]


def fill_cubes(engine: Engine, source: Source, cubes: list[Cube], draft: Draft) -> None:
    passes = [_copying(strip, cube) for strip, cube in zip(source.strips, cubes, strict=True)]
    tallies = run_passes(engine, draft, passes, "Ingesting")
    for strip, planned, tally in zip(source.strips, cubes, tallies, strict=True):
        _write_split(strip.split, planned, tally)
        done = replace(planned, measured_pixels=tally.counts["measured"], content=tally.content)
        done.commit(strip.survey, draft.fingerprint)
        _tell(strip.name, done)


def _planned_cube(strip: Strip, location: Location, labels: StripLabels | None) -> Cube:
    """The cube's record, with its labels written."""
    scene = strip.scene
    cube = Cube(
        location,
        scene.grid,
        strip.survey.bands,
        source=str(scene.location),
        acquired=scene.acquired,
        acquired_from=scene.acquired_from,
        has_split=strip.split is not None,
    )
    return replace(cube, labels=labels.write(cube) if labels else None)


def _write_split(
    read: Callable[[Window], NDArray[np.uint8]] | None, cube: Cube, tally: Tally
) -> None:
    if read is not None:
        for window in Tiling(cube.grid.window, LABEL_CHUNK):
            tally.add(Receipt(cube.split.write(window, read(window))))


def _copying(strip: Strip, cube: Cube) -> Pass:
    tiles = Tiling(cube.grid.window, *strip.scene.read_shape)
    return Pass(strip.name, cube.location, tiles, _CopyWindow(strip.scene.read, cube))


@dataclass(frozen=True)
class _CopyWindow:
    read: PixelReader
    cube: Cube

    def __call__(self, window: Window) -> Receipt:
        values, bands = by_pixel(self.read(window)), self.cube.bands
        files: Written = {}
        measured = 0
        for patch in Tiling(window, PATCH):
            block = np.ascontiguousarray(values[patch.within(window)])
            measured += int(bands.measured(bands.good_values(block)).sum())
            files |= self.cube.reflectance.write(patch, block)
        return Receipt(files, {"measured": measured})


def _tell(name: str, cube: Cube) -> None:
    grid, bands = cube.grid, cube.bands
    facts = [f"{grid.height} × {grid.width} pixels", bands.describe()]
    if bands.bad:
        facts.append(f"{len(bands.bad)} of them bad")
    if bands.quantity in ("counts", "radiance"):
        facts.append(
            f"{'raw counts' if bands.quantity == 'counts' else 'radiance'}, not reflectance"
        )
    if cube.measured_pixels < grid.window.pixels:
        facts.append(f"{1 - cube.measured_pixels / grid.window.pixels:.1%} no data")
    log.info("%s: %s", name, ", ".join(facts))
