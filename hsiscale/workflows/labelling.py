"""Writing a label file into cubes, for both `ingest` and `label`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hsiscale.errors import InputError
from hsiscale.formats.labels import LabelOptions, Labels, PlacedLabels
from hsiscale.grid import Tiling
from hsiscale.location import Location, PathLike
from hsiscale.progress import log
from hsiscale.store.class_maps import stored_ids
from hsiscale.store.cube import LABEL_CHUNK, Cube, CubeLabels
from hsiscale.store.receipts import Receipt, Tally


def label_options(
    class_field: str | None,
    classes: PathLike | None,
    unlabelled: str | float | None,
    layer: str | None,
    label_variable: str | None,
) -> LabelOptions:
    table = None if classes is None else Location.of(classes)
    none = None if unlabelled is None else str(unlabelled)
    return LabelOptions(class_field, table, none, layer, label_variable)


@dataclass(frozen=True)
class PlacedOnCube:
    """Labels on one cube's grid, with the pixels of each class counted."""

    labels: Labels
    placed: PlacedLabels
    pixels: tuple[int, ...]

    def write(self, cube: Cube) -> CubeLabels:
        classes, tally = self.labels.classes, Tally()
        array = cube.label_array(classes)
        for window in Tiling(cube.grid.window, LABEL_CHUNK):
            tally.add(Receipt(array.write(window, stored_ids(array, self.placed.read(window).ids))))
        return CubeLabels(classes, self.pixels, self.labels.location.name, tally.content)


def place_labels(pairs: Sequence[tuple[Labels, Cube]]) -> list[PlacedOnCube]:
    """Lay labels on cubes, and tell what they cover. Nothing is written."""
    for note in dict.fromkeys(note for labels, _ in pairs for note in labels.notes):
        log.info("%s", note)
    placed = [_place(labels, cube) for labels, cube in pairs]
    if pairs and not any(sum(each.pixels) for each in placed):
        labels, cube = pairs[0]
        scenes = cube.source if len(pairs) == 1 else f"any of the {len(pairs)} strips"
        raise InputError(
            f"{labels.location} gives no labelled pixel in {scenes}. Its extent is "
            f"{labels.describe_extent()}. Check that it is for this flight, and that it holds "
            "classes."
        )
    return placed


def _place(labels: Labels, cube: Cube) -> PlacedOnCube:
    placed = labels.on(cube.grid, cube.source)
    pixels, contested = np.zeros(len(labels.classes), np.int64), 0
    for window in Tiling(cube.grid.window, LABEL_CHUNK):
        block = placed.read(window)
        pixels += labels.classes.count(block.ids)
        contested += block.contested
    name = Location(cube.source).name
    log.info("%s: %s labelled pixels in %d classes", name, f"{pixels.sum():,}", (pixels > 0).sum())
    if contested:
        log.info(
            "%s: %s pixels where polygons of different classes overlap stay unlabelled",
            name,
            f"{contested:,}",
        )
    return PlacedOnCube(labels, placed, tuple(pixels.tolist()))
