"""Results: a scene's crop map, with its confidence and enough about the flight for a report."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hsiscale.classes import ClassTable
from hsiscale.grid import PATCH, Grid, Window
from hsiscale.inference.tile_map import CONFIDENCE_STEPS, NO_CONFIDENCE, TileMap
from hsiscale.location import Location
from hsiscale.store.chunks import ChunkedArray
from hsiscale.store.class_maps import class_attributes, class_map, read_ids
from hsiscale.store.dataset import SUMMARY, DatasetWriter, read_record, read_summary
from hsiscale.store.receipts import Receipt
from hsiscale.store.stamp import require_stamp

_PREVIEW_PIXELS = 1_000_000


@dataclass(frozen=True)
class ResultSummary:
    """The small arrays of a result.

    `mean_spectrum` and `wavelengths_nm` are for the scene's good bands. `trained_points` is the
    (row, column) of a sample of the pixels here whose labels the model was trained on.
    """

    mean_spectrum: NDArray[np.float32]
    wavelengths_nm: NDArray[np.float64] | None
    trained_points: NDArray[np.int32]


@dataclass(frozen=True)
class Result:
    """A result's record, and the way to its arrays.

    `acquired_from` says where the flight time came from. `pixels` counts each class in the table's
    order, unfamiliar ground included. `model` describes the model and its validation, and `drift`
    how far the flight is from its training.
    """

    location: Location
    grid: Grid
    classes: ClassTable
    chunk: int
    source: str
    model_fingerprint: str
    acquired: str | None = None
    acquired_from: str | None = None
    pixels: tuple[int, ...] = ()
    unfamiliar_pixels: int = 0
    mean_confidence: float | None = None
    model: dict[str, Any] = field(default_factory=dict)
    drift: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def open(cls, location: Location) -> Self:
        record = read_record(location, require_stamp(location, "result"))
        record["grid"] = Grid.from_json(record["grid"])
        record["classes"] = ClassTable.from_json(record["classes"])
        return cls(location, **{**record, "pixels": tuple(record["pixels"])})

    @property
    def crop(self) -> ChunkedArray:
        return class_map(self.location, "crop", self.grid, self.chunk, self.classes)

    @property
    def confidence(self) -> ChunkedArray:
        shape = self.grid.shape
        return ChunkedArray(self.location, "confidence", shape, self.chunk, "uint8", NO_CONFIDENCE)

    @property
    def unfamiliar(self) -> ChunkedArray:
        return ChunkedArray(self.location, "unfamiliar", self.grid.shape, self.chunk, "uint8", 0)

    @property
    def preview_step(self) -> int:
        """The preview shows every this-many-th pixel. It divides 96, so tiles share no chunk."""
        steps = [step for step in range(1, PATCH + 1) if PATCH % step == 0]
        fits = (step for step in steps if self.grid.window.pixels <= _PREVIEW_PIXELS * step**2)
        return next(fits, PATCH)

    @property
    def preview(self) -> ChunkedArray:
        """True colour as (y, x, red-green-blue), black where there is no data."""
        step = self.preview_step
        shape = (*self.grid.window.subsampled(step).shape, 3)
        name = f"{SUMMARY}/preview"
        return ChunkedArray(self.location, name, shape, self.chunk // step, "uint8", 0)

    def read_crop(self, window: Window) -> NDArray[np.uint32]:
        """Class ids, and NO_CLASS where there is no data."""
        return read_ids(self.crop, window)

    def read_summary(self) -> ResultSummary:
        spectrum, centres, points = (
            read_summary(self.location, name)
            for name in ("mean_spectrum", "wavelength", "trained_points")
        )
        return ResultSummary(spectrum, None if np.isnan(centres).all() else centres, points)

    def write_tile(self, window: Window, tile: TileMap) -> Receipt:
        crop = self.crop
        ids = np.append(self.classes.ids, crop.fill).astype(crop.dtype)
        files = (
            crop.write(window, ids[tile.index])
            | self.confidence.write(window, tile.confidence)
            | self.unfamiliar.write(window, tile.unfamiliar)
            | self.preview.write(window.subsampled(self.preview_step), tile.preview)
        )
        return Receipt(files, tile.counts(len(self.classes)))

    def commit(self, summary: ResultSummary, made_from: str) -> None:
        """Write all but the chunks, which are in place. This is what makes the result visible."""
        writer = DatasetWriter(self.location, self.grid)
        writer.add_image(self.crop, **class_attributes(self.classes, "no data"))
        writer.add_image(
            self.confidence,
            long_name="probability that the crop is right",
            scale_factor=1 / CONFIDENCE_STEPS,
            _FillValue=NO_CONFIDENCE,
        )
        writer.add_image(self.unfamiliar, flag_values=[0, 1], flag_meanings="familiar unfamiliar")
        dimensions = ("preview_y", "preview_x", "rgb")
        writer.add_chunked(self.preview, dimensions, {"step": self.preview_step})
        centres = summary.wavelengths_nm
        if centres is None:
            centres = np.full(len(summary.mean_spectrum), np.nan)
        writer.add_summary("mean_spectrum", ("band",), summary.mean_spectrum)
        writer.add_summary("wavelength", ("band",), centres)
        writer.add_summary("trained_points", ("point", "row_col"), summary.trained_points)
        record = {name: value for name, value in vars(self).items() if name != "location"}
        record["grid"], record["classes"] = self.grid.to_json(), self.classes.to_json()
        writer.commit(
            "result",
            made_from,
            record,
            source=self.source,
            acquired=self.acquired,
            acquired_from=self.acquired_from,
            model_fingerprint=self.model_fingerprint,
            drift=self.drift.get("verdict"),
        )
