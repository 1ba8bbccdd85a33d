"""`segment`: from a scene and a model to a result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hsiscale.analysis.drift import FlightLight, judge_drift
from hsiscale.engines import Placement, start_engine
from hsiscale.engines.base import Engine, one_blas_thread
from hsiscale.errors import InputError
from hsiscale.formats.limits import LARGEST_TILE
from hsiscale.grid import PATCH, Grid, Tiling, Window, round_up
from hsiscale.inference.decision import Decider
from hsiscale.inference.model import Model
from hsiscale.inference.tile import SceneReader, TileSegmenter
from hsiscale.inference.tile_map import CONFIDENCE_STEPS
from hsiscale.location import Location, PathLike
from hsiscale.progress import log
from hsiscale.store.model import read_model
from hsiscale.store.publication import Draft, Publication
from hsiscale.store.receipts import Receipt, Tally
from hsiscale.store.result import Result
from hsiscale.store.stamp import fingerprint
from hsiscale.workflows.matching import MatchedStrip, match_strip
from hsiscale.workflows.strips import Source, open_source, scene_options
from hsiscale.workflows.tiled import Pass, run_passes

_LARGEST_CHUNK = 8 * PATCH
_USUAL_CHUNK = 4 * PATCH
# Tiles that are chosen for the user, as (height, width), from the least halo to the most tasks.
_TILE_SHAPES = [(rows * _USUAL_CHUNK, cols * _USUAL_CHUNK) for rows, cols in
                [(6, 4), (4, 4), (3, 4), (2, 4), (3, 2), (2, 2), (1, 2), (1, 1)]]  # fmt: skip
# Small tiles are joined into larger tasks, as long as that leaves this many.
_FEWEST_JOINED = 16


def segment(
    source: PathLike,
    model: PathLike,
    out: PathLike,
    *,
    tile: int | None = None,
    any_resolution: bool = False,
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
    """Map a scene as a result, or a flight's folder as a folder of results. Returns its path."""
    placement, target, folder = (
        Placement(engine, workers, device),
        Location.of(out),
        Location.of(model),
    )
    if tile is not None and not 1 <= tile <= LARGEST_TILE:
        raise InputError(
            f"--tile is {tile}. Give from 1 to {LARGEST_TILE} pixels, or leave it out."
        )
    options = scene_options(wavelengths, variable, band_axis, pixel_size, date)
    opened = open_source(source, options)
    inputs = [*opened.inputs, folder]
    with Publication(target, "result", inputs=inputs, overwrite=overwrite) as publication:
        job = SegmentJob.plan(opened, read_model(folder), str(folder), tile, any_resolution)
        if (draft := publication.begin(job.fingerprint)) is not None:
            with start_engine(placement) as running:
                job.run(running, draft)
            publication.publish()
    return str(target)


@dataclass(frozen=True)
class SegmentJob:
    """A source that has been checked against a model. `tile` is rounded up to whole patches."""

    source: Source
    model: Model
    strips: list[MatchedStrip]
    tile: int | None
    source_fingerprint: str

    @classmethod
    def plan(
        cls, source: Source, model: Model, model_name: str, tile: int | None, any_resolution: bool
    ) -> "SegmentJob":
        at_start = source.fingerprint()
        with one_blas_thread():
            strips = [match_strip(s, model, model_name, any_resolution) for s in source.strips]
        return cls(source, model, strips, tile and round_up(tile, PATCH), at_start)

    @property
    def fingerprint(self) -> str:
        return fingerprint("segment", self.source_fingerprint, self.model.fingerprint, self.tile)

    def run(self, engine: Engine, draft: Draft) -> None:
        """Fill the draft and give it its root file."""
        model = self.model
        decider = Decider(model.temperature, model.familiarity)
        segmenter = TileSegmenter(model.network, decider, engine.device)
        shape = self._tile_shape(engine.workers, draft)
        results = [self._planned_result(each, draft) for each in self.strips]
        passes = [
            Pass(
                each.strip.name,
                result.location,
                Tiling(result.grid.window, *shape),
                _MapTile(segmenter, each.reader(result.preview_step), result),
            )
            for each, result in zip(self.strips, results, strict=True)
        ]
        tallies = run_passes(engine, draft, passes, "Segmenting", on_device=True)
        for each, result, tally in zip(self.strips, results, tallies, strict=True):
            done = _with_totals(result, tally, model, each.light)
            done.commit(each.summary(), draft.fingerprint)
            log.info("%s: %s", each.strip.name, done.drift["verdict"])
        self.source.finish(draft, "result", self.source_fingerprint)

    def _tile_shape(self, workers: int, draft: Draft) -> tuple[int, int]:
        grids = [each.strip.scene.grid for each in self.strips]
        if self.tile is not None:
            return (_joined_side(grids, self.tile),) * 2
        # A rerun keeps the first run's tiles, whatever its own number of workers.
        height, width = draft.settle("tile", _tile_shape_for(grids, workers), among=_TILE_SHAPES)
        return height, width

    def _planned_result(self, matched: MatchedStrip, draft: Draft) -> Result:
        scene, model = matched.strip.scene, self.model
        sides = range(_LARGEST_CHUNK, 0, -PATCH)
        chunk = next(side for side in sides if (self.tile or _USUAL_CHUNK) % side == 0)
        return Result(
            self.source.store_for(matched.strip, draft.store),
            scene.grid,
            model.classes,
            chunk,
            source=str(scene.location),
            model_fingerprint=model.fingerprint,
            acquired=scene.acquired,
            acquired_from=scene.acquired and scene.acquired_from,
            model={key: model.training[key] for key in ("recipe", "seed", "validation")},
        )


def _joined_side(grids: Sequence[Grid], tile: int) -> int:
    """A tile of 96 would decode nine chunks to map one."""
    pixels = sum(grid.window.pixels for grid in grids)
    side = min(math.isqrt(pixels // _FEWEST_JOINED), _LARGEST_CHUNK)
    return max(side - side % tile, tile)


def _tile_shape_for(grids: Sequence[Grid], workers: int) -> tuple[int, int]:
    """The largest tiles that still keep every worker busy until near the end."""
    pixels = sum(grid.window.pixels for grid in grids)

    def balanced(shape: tuple[int, int]) -> bool:
        largest = max(Tiling(grid.window, *shape)[0].pixels for grid in grids)
        rounds = -(-pixels // (largest * workers))
        return rounds * largest * workers <= 1.15 * pixels

    return next(filter(balanced, _TILE_SHAPES), _TILE_SHAPES[-1])


@dataclass(frozen=True)
class _MapTile:
    segmenter: TileSegmenter
    scene: SceneReader
    result: Result

    def __call__(self, tile: Window) -> Receipt:
        return self.result.write_tile(tile, self.segmenter(self.scene, tile))


def _with_totals(result: Result, tally: Tally, model: Model, light: FlightLight) -> Result:
    counts = tally.counts
    measured = sum(counts["pixels"])
    confidence = counts["confidence"] / CONFIDENCE_STEPS / measured if measured else None
    return replace(
        result,
        pixels=tuple(counts["pixels"]),
        unfamiliar_pixels=counts["unfamiliar"],
        mean_confidence=confidence,
        drift=judge_drift(model, light, counts["unfamiliar"] / max(measured, 1), confidence),
    )
