"""Label rasters: which values are classes, and which pixel lies under each of a scene's."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from pyproj import Transformer

from hsiscale.classes import MAX_CLASSES, NO_CLASS, ClassTable, CropClass, default_color
from hsiscale.errors import InputError
from hsiscale.formats.labels.base import (
    LabelBlock,
    LabelOptions,
    Labels,
    PlacedLabels,
    means_no_class,
)
from hsiscale.formats.overlay import NO_CRS_NOTE, describe_bounds, grid_bounds, transformer_onto
from hsiscale.formats.scene import PixelReader, Scene
from hsiscale.formats.tables import listed, tidy
from hsiscale.grid import Grid, Tiling, Window

# The most label pixels to read at once.
MAX_READ_PIXELS = 2**22
# A centre that lies on the line between two label pixels goes to the later, despite rounding.
_TIE = 1e-5


class RasterLabels(Labels):
    """Opening reads the raster once, to find its classes and refuse bad values before any work."""

    def __init__(
        self,
        scene: Scene,
        options: LabelOptions,
        table: ClassTable | None = None,
        known: ClassTable | None = None,
    ) -> None:
        super().__init__(scene.location, scene.files, options)
        self._scene = scene
        self.has_coordinates = scene.grid.transform is not None
        self.notes += scene.notes
        named = _named_classes(scene, table)
        zero_is_named = 0 in named and named[0].named and not means_no_class(named[0].name, 0)
        unlabelled = self._unlabelled(
            options, zero_is_named or (0 not in named and 0 in (known or ()))
        )
        counts, not_numbers = self._count_values(unlabelled)
        present = {int(value) for value in counts if value not in unlabelled}
        listed_ids = {
            each.id
            for each in named.values()
            if each.named and each.id not in unlabelled and not means_no_class(each.name, each.id)
        }
        self.classes = self._table_of(named.get(i) or CropClass.of(i) for i in present | listed_ids)

        taken = [
            f"{value:.10g} ({reason}, {counts[value]:,} pixels)"
            for value, reason in unlabelled.items()
            if counts[value]
        ] + ([f"NaN ({not_numbers:,} pixels)"] if not_numbers else [])
        self._note(f"took {' and '.join(taken) or 'no pixel'} as unlabelled.")
        if 0 in present:
            self._note(f"0 is a class ({counts[0]:,} pixels).")
        elif counts[0] and zero_is_named and options.unlabelled is None:
            self._note(f"to keep 0 as the class {named[0].name!r}, add --unlabelled none.")
        if table is not None and (unlisted := sorted(present - named.keys())):
            self._note(f"the class table has no name for {listed(unlisted)}.")
        if scene.grid.transform is not None and scene.grid.crs_wkt is None:
            self.notes.append(f"{self.location.name} {NO_CRS_NOTE}")

    def _unlabelled(self, options: LabelOptions, zero_is_named: bool) -> dict[float, str]:
        """The values that mean unlabelled besides NaN, each with the reason."""
        nodata, given = self._scene.bands.nodata, options.unlabelled_values
        values = {}
        if nodata and not np.isnan(nodata):
            values[self._as_stored(nodata)] = "declared nodata"
        if given is None:
            if nodata == 0:
                values[0] = "declared nodata"
            elif nodata is None or not zero_is_named:
                values[0] = "by custom"
            return values
        try:
            return values | {self._as_stored(float(each)): "--unlabelled" for each in given}
        except ValueError:
            raise InputError(
                f"--unlabelled {options.unlabelled} is not a value that {self.location} can hold. "
                "Give a number, or none."
            ) from None

    def _as_stored(self, value: float) -> float:
        """A decimal such as -3.4028235e38 as a float32 raster holds it."""
        dtype = np.dtype(self._scene.bands.dtype)
        if dtype.kind != "f" or np.isinf(value):
            return value
        largest = float(np.finfo(dtype).max)
        return float(dtype.type(np.clip(value, -largest, largest)))

    def _count_values(self, unlabelled: dict[float, str]) -> tuple[Counter[float], int]:
        """The pixels of each value, and of NaN."""
        counts: Counter[float] = Counter()
        not_numbers = 0
        width = min(self._scene.grid.width, max(self._scene.read_shape[1], 768))
        height = max(min(max(self._scene.read_shape[0], 768), MAX_READ_PIXELS // width), 1)
        for window in Tiling(self._scene.grid.window, height, width):
            values, lengths = _runs(self._scene.read(window))
            distinct, which = np.unique(values, return_inverse=True)
            for value, pixels in zip(distinct.tolist(), np.bincount(which, lengths), strict=True):
                if value != value:
                    not_numbers += int(pixels)
                    continue
                counts[value if value in unlabelled else self._class_id(value)] += int(pixels)
                if len(counts) > MAX_CLASSES + len(unlabelled):
                    raise InputError(
                        f"{self.location} holds more than {MAX_CLASSES} values, the limit for "
                        "classes. Check that it holds classes, not measurements or parcel numbers."
                    )
        return counts, not_numbers

    def on(self, grid: Grid, scene_name: str) -> PlacedLabels:
        own = self._scene.grid
        aligned = _Aligned(self._scene.read, own.window, self.classes)
        if own.transform is None or grid.transform is None:
            if own.shape != grid.shape:
                raise self._other_shape(grid, scene_name)
            return aligned
        one_crs = own.crs_wkt == grid.crs_wkt or None in (own.crs_wkt, grid.crs_wkt)
        if one_crs and own.shape == grid.shape and own.transform == grid.transform:
            return aligned
        transformer = transformer_onto(
            grid, scene_name, self.location, own.crs_wkt, grid_bounds(own)[None]
        )
        return _Resampled(aligned, grid.transform, transformer, own.transform)

    def _other_shape(self, grid: Grid, scene_name: str) -> InputError:
        own = self._scene.grid
        unplaced = scene_name if own.transform is not None else self.location.name
        cure = "Give labels of the scene's size, or georeference both."
        if own.shape == grid.shape[::-1]:
            cure = "Its rows and columns look swapped: transpose it."
        return InputError(
            f"{self.location} is {own.height} × {own.width} pixels but {scene_name} is "
            f"{grid.height} × {grid.width}, and {unplaced} has no georeferencing. {cure}"
        )

    def describe_extent(self) -> str:
        grid = self._scene.grid
        if grid.transform is None:
            return f"{grid.height} × {grid.width} pixels with no georeferencing"
        return describe_bounds(grid_bounds(grid), grid.crs_wkt)


def _named_classes(scene: Scene, table: ClassTable | None) -> dict[int, CropClass]:
    """The file's own names and colours, under those of the class table."""
    classes = {
        class_id: CropClass.of(class_id, tidy(name or ""), color)
        for class_id, (name, color) in scene.categories.items()
        if 0 <= class_id < NO_CLASS
    }
    for given in table or ():
        own = classes.get(given.id, given)
        color = own.color if given.color == default_color(given.id) else given.color
        classes[given.id] = CropClass(given.id, given.name if given.named else own.name, color)
    return classes


def _runs(block: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The value and length of each run of equal pixels. Labels have few, so this saves time."""
    flat = block.ravel()
    changes = flat[1:] != flat[:-1]
    if flat.dtype.kind == "f":
        changes &= ~(np.isnan(flat[1:]) & np.isnan(flat[:-1]))
    starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
    return flat[starts], np.diff(starts, append=flat.size)


@dataclass(frozen=True, eq=False)
class _Aligned:
    """The raster on its own grid."""

    read_values: PixelReader
    extent: Window
    classes: ClassTable

    def read(self, window: Window) -> LabelBlock:
        block = LabelBlock.unlabelled(window)
        inside = window & self.extent
        if inside.pixels:
            values, lengths = _runs(self.read_values(inside))
            ids = np.append(self.classes.ids, np.uint32(NO_CLASS))[self.classes.indices(values)]
            block.ids[inside.within(window)] = ids.repeat(lengths).reshape(inside.shape)
        return block


@dataclass(frozen=True, eq=False)
class _Resampled:
    """Nearest neighbour. Every centre is projected exactly, since a warper's shortcuts depend on
    the window. `transformer` leads from the raster's map to the scene's.
    """

    source: _Aligned
    scene_transform: Affine
    transformer: Transformer | None
    source_transform: Affine

    def read(self, window: Window) -> LabelBlock:
        block = LabelBlock.unlabelled(window)
        if window.pixels and not self._misses(window):
            rows, cols = np.ogrid[window.row : window.bottom, window.col : window.right]
            self._pick(*self._source_pixels(rows, cols), block.ids)
        return block

    def _source_pixels(self, rows: NDArray[Any], cols: NDArray[Any]) -> tuple[Any, Any]:
        x, y = self.scene_transform @ (cols + 0.5, rows + 0.5)
        if self.transformer is not None:
            x, y = self.transformer.transform(x, y, direction="INVERSE")
        with np.errstate(invalid="ignore"):  # ground that the raster's CRS cannot show
            x, y = ~self.source_transform @ (x, y)
        return np.floor(y + _TIE), np.floor(x + _TIE)

    def _misses(self, window: Window) -> bool:
        """Judged from nine points, with a margin far wider than a projection bends an edge."""
        rows = np.linspace(window.row, window.bottom, 3)[:, None]
        cols = np.linspace(window.col, window.right, 3)[None, :]
        for along, size in zip(
            self._source_pixels(rows, cols), self.source.extent.shape, strict=True
        ):
            if np.isfinite(along).all():
                margin = 2 + np.ptp(along) / 10
                if along.max() < -margin or along.min() > size + margin:
                    return True
        return False

    def _pick(self, rows: NDArray[Any], cols: NDArray[Any], out: NDArray[np.uint32]) -> None:
        height, width = self.source.extent.shape
        inside = (rows >= 0) & (rows < height) & (cols >= 0) & (cols < width)
        if not inside.any():
            return
        row, col = rows[inside].astype(np.intp), cols[inside].astype(np.intp)
        top, left = int(row.min()), int(col.min())
        needed = Window(top, left, int(row.max()) - top + 1, int(col.max()) - left + 1)
        if needed.pixels <= MAX_READ_PIXELS:
            out[inside] = self.source.read(needed).ids[row - top, col - left]
            return
        axis = int(np.argmax(out.shape))
        for half in zip(*(np.array_split(a, 2, axis) for a in (rows, cols, out)), strict=True):
            self._pick(*half)
