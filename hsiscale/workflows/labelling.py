"""Laying a label file on scenes, and writing it into their cubes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hsiscale.classes import ClassTable
from hsiscale.errors import InputError
from hsiscale.formats.scene import Scene
from hsiscale.grid import Grid, Tiling, Window
from hsiscale.location import Location, PathLike
from hsiscale.progress import log
from hsiscale.store.class_maps import stored_ids
from hsiscale.store.cube import LABEL_CHUNK, Cube, CubeLabels
from hsiscale.store.receipts import Receipt, Tally
from hsiscale.workflows.strips import Strip

if TYPE_CHECKING:
    from hsiscale.formats.labels import Labels


@dataclass(frozen=True)
class LabelRequest:
    """A label file, if one was named, and what the user said about it."""

    file: PathLike | None
    class_field: str | None
    classes: PathLike | None
    unlabelled: str | float | None
    layer: str | None
    variable: str | None

    def open(self, known: ClassTable | None = None) -> "Labels | None":
        if self.file is None:
            if any(setting is not None for setting in vars(self).values()):
                raise InputError("Options about labels were given with no labels. Add --labels.")
            return None
        # The GIS libraries take longer to import than a small cube takes to ingest.
        from hsiscale.formats.labels import LabelOptions, open_labels

        table = None if self.classes is None else Location.of(self.classes)
        unlabelled = None if self.unlabelled is None else str(self.unlabelled)
        options = LabelOptions(self.class_field, table, unlabelled, self.layer, self.variable)
        return open_labels(Location.of(self.file), options, known)


@dataclass(frozen=True)
class StripLabels:
    """Labels on one scene's grid. `read` gives ids, and `pixels` counts each class."""

    source: str
    classes: ClassTable
    pixels: tuple[int, ...]
    read: Callable[[Window], NDArray[np.uint32]]

    def write(self, cube: Cube) -> CubeLabels:
        array, tally = cube.label_array(self.classes), Tally()
        for window in Tiling(cube.grid.window, LABEL_CHUNK):
            tally.add(Receipt(array.write(window, stored_ids(array, self.read(window)))))
        return CubeLabels(self.classes, self.pixels, self.source, tally.content)


def labels_of_strips(strips: Sequence[Strip], given: "Labels | None") -> list[StripLabels | None]:
    """`given` on every strip, or without it, what each strip's data set or cube brings."""
    files = [given or strip.labels for strip in strips]
    scenes = [(each, strip.scene) for each, strip in zip(files, strips, strict=True) if each]
    placed = iter(place_labels(scenes))
    return [
        next(placed) if each else _stored(s.cube) for each, s in zip(files, strips, strict=True)
    ]


def place_labels(pairs: Sequence[tuple["Labels", Scene]]) -> list[StripLabels]:
    """Lay labels on scenes, and tell what they cover. Nothing is written."""
    for note in dict.fromkeys(note for labels, _ in pairs for note in labels.notes):
        log.info("%s", note)
    for labels in {labels for labels, _ in pairs}:
        check_one_ground(labels, [scene.grid for each, scene in pairs if each is labels])
    placed = [_place(labels, scene) for labels, scene in pairs]
    if pairs and not any(sum(each.pixels) for each in placed):
        labels, scene = pairs[0]
        scenes = scene.location if len(pairs) == 1 else f"any of the {len(pairs)} strips"
        raise InputError(
            f"{labels.location} gives no labelled pixel in {scenes}. Its extent is "
            f"{labels.describe_extent()}. Check that it is for this flight, and that it holds "
            "classes."
        )
    return placed


def check_one_ground(labels: "Labels", grids: Sequence[Grid]) -> None:
    """Strips often have one size, so size alone cannot tell which of them the labels are for."""
    by_size = [each.transform for each in grids if not (labels.has_coordinates and each.transform)]
    if len(by_size) > 1 and (None in by_size or len(set(by_size)) > 1):
        lacking = "the strips have" if labels.has_coordinates else "it has"
        raise InputError(
            f"Cannot tell which of {len(grids)} strips {labels.location} is for, because {lacking} "
            "no georeferencing. Name one strip, or georeference both labels and strips."
        )


def _stored(cube: Cube | None) -> StripLabels | None:
    if cube is None or cube.labels is None:
        return None
    return StripLabels(
        cube.labels.source, cube.labels.classes, cube.labels.pixels, cube.read_labels
    )


def _place(labels: "Labels", scene: Scene) -> StripLabels:
    placed, name = labels.on(scene.grid, str(scene.location)), scene.location.name
    pixels, contested = np.zeros(len(labels.classes), np.int64), 0
    for window in Tiling(scene.grid.window, LABEL_CHUNK):
        block = placed.read(window)
        pixels += labels.classes.count(block.ids)
        contested += block.contested
    log.info("%s: %s labelled pixels in %d classes", name, f"{pixels.sum():,}", (pixels > 0).sum())
    if contested:
        log.info(
            "%s: %s pixels where polygons of different classes overlap stay unlabelled",
            name,
            f"{contested:,}",
        )
    counts = tuple(pixels.tolist())
    return StripLabels(labels.location.name, labels.classes, counts, lambda w: placed.read(w).ids)
