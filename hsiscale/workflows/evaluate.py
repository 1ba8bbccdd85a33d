"""`evaluate`: how well results agree with labels."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsiscale.analysis.confusion import Truth, count_against
from hsiscale.analysis.flights import find_flights, open_mosaics
from hsiscale.analysis.metrics import scores
from hsiscale.classes import NO_CLASS, ClassTable, Split
from hsiscale.errors import InputError
from hsiscale.formats.labels import merge_tables
from hsiscale.formats.tables import listed
from hsiscale.grid import Window
from hsiscale.location import Location, PathLike
from hsiscale.progress import log
from hsiscale.store.cube import Cube
from hsiscale.store.result import Result
from hsiscale.store.stamp import find_stores, require_stores
from hsiscale.workflows.labelling import LabelRequest, check_one_ground

SPLITS = {"train": Split.TRAIN, "validation": Split.VALIDATION, "test": Split.TEST}


def evaluate(
    result: PathLike,
    labels: PathLike | None = None,
    *,
    split: str | None = None,
    class_field: str | None = None,
    classes: PathLike | None = None,
    unlabelled: str | float | None = None,
    layer: str | None = None,
    label_variable: str | None = None,
) -> dict[str, Any]:
    """Score a result, or a folder of them, as a whole. Ground counts once for each date.

    `labels` is a label file, a cube or a folder of cubes. Without it, they are those of the cubes
    that were segmented. Returns `oa`, `aa`, `kappa`, `classes`, `confusion` and more.
    """
    if split is not None and split not in SPLITS:
        raise InputError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}.")
    location = Location.of(result)
    require_stores(location, "result")
    mosaics = open_mosaics(find_flights([location]))
    strips = [strip for each in mosaics for strip in each.strips]
    results = [strip.result for strip in strips if strip.result is not None]
    mapped = _shared_table(results)
    given = None if labels is None else Location.of(labels)
    request = LabelRequest(labels, class_field, classes, unlabelled, layer, label_variable)
    if given is not None and not (given.is_folder() and find_stores(given, "cube")):
        table, truths = _from_file(request, results, mapped)
        cubes = _cubes_for(results, None) if split else []
    else:
        cubes = _cubes_for(results, given)
        table, truths = _from_cubes(cubes, mapped)
    if split is not None:
        truths = [
            _within(each, cube, SPLITS[split]) for each, cube in zip(truths, cubes, strict=True)
        ]
    by_strip = dict(zip(strips, truths, strict=True))
    counts = reduce(add, (c for each in mosaics for c in count_against(each, by_strip, table)))
    if not counts.confusion.any():
        raise InputError(
            f"{given or 'The cube'} has no labelled pixel where {location} has a map. "
            "Check that the labels are for this flight."
        )
    if not counts.confusion[table.indices(mapped.ids)].any():
        raise InputError(
            f"No class in {given or 'the cube'} is one of the model's, which are "
            f"{listed([each.name for each in mapped])}. Tie names to its ids with --classes CSV."
        )
    if counts.unmapped:
        log.info("%s labelled pixels lie on no data, and are not scored", f"{counts.unmapped:,}")
    trained_share = counts.trained_scored / max(counts.trained, 1)
    if trained_share:
        log.warning(
            "Warning: the model was trained on this ground (about %.0f%% of its training pixels "
            "here are scored), so these figures flatter it. Evaluate on labels that it never saw.",
            max(100 * trained_share, 1),
        )
    facts = {"split": split, "unmapped_pixels": counts.unmapped, "trained_share": trained_share}
    return {**scores(counts.confusion, table), **facts}


def _shared_table(results: list[Result]) -> ClassTable:
    for other in results[1:]:
        if other.classes != results[0].classes:
            raise InputError(
                f"{results[0].location} and {other.location} have different classes. "
                "Evaluate them one at a time."
            )
    return results[0].classes


def _from_file(
    request: LabelRequest, results: list[Result], mapped: ClassTable
) -> tuple[ClassTable, list[Truth]]:
    labels = request.open(known=ClassTable(mapped))
    assert labels is not None
    for note in labels.notes:
        log.info("%s", note)
    check_one_ground(labels, [each.grid for each in results])
    placed = [labels.on(each.grid, str(each.location)) for each in results]
    truths: list[Truth] = [lambda window, on=on: on.read(window).ids for on in placed]  # type: ignore[misc]
    count = len(results)
    return in_models_ids(mapped, truths, [labels.classes] * count, [str(labels.location)] * count)


def _cubes_for(results: list[Result], folder: Location | None) -> list[Cube]:
    """Each result's cube: its source, or the one in `folder` that is on its grid."""
    if folder is None:
        for each in results:
            if not find_stores(Location(each.source), "cube"):
                raise InputError(
                    f"{each.location} was made from {each.source}, which is not a cube with labels "
                    "and a split. Give --labels FILE, or --labels CUBE."
                )
        return [Cube.open(Location(each.source)) for each in results]
    cubes = [Cube.open(store) for store in find_stores(folder, "cube")]
    paired = []
    for each in results:
        fitting = [cube for cube in cubes if cube.grid.same_pixels(each.grid)]
        named = [cube for cube in fitting if cube.location.name == each.location.name]
        if len(named or fitting) != 1:
            raise InputError(
                f"{folder} has {len(fitting) or 'no'} cubes on the grid of {each.location}. "
                "Give the cube that it was made from, or a label file."
            )
        paired += named or fitting
    return paired


def _from_cubes(cubes: list[Cube], mapped: ClassTable) -> tuple[ClassTable, list[Truth]]:
    tables = []
    for cube in cubes:
        if cube.labels is None:
            raise InputError(f"{cube.location} has no labels. Give some with --labels FILE.")
        tables.append(cube.labels.classes)
    truths: list[Truth] = [cube.read_labels for cube in cubes]
    return in_models_ids(mapped, truths, tables, [str(cube.location) for cube in cubes])


def in_models_ids(
    mapped: ClassTable, truths: list[Truth], tables: list[ClassTable], sources: list[str]
) -> tuple[ClassTable, list[Truth]]:
    if mapped.ids_chosen:  # the model was taught by name, so names count wherever there are any
        tables = [ClassTable(own, ids_chosen=all(each.named for each in own)) for own in tables]
    table, (_, *id_maps) = merge_tables([ClassTable(mapped), *tables], ["the model", *sources])
    return table, [
        _Renumbered(truth, own, np.array([*(id_map[c.id] for c in own), NO_CLASS], np.uint32))
        for truth, own, id_map in zip(truths, tables, id_maps, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class _Renumbered:
    truth: Truth
    classes: ClassTable
    new_ids: NDArray[np.uint32]

    def __call__(self, window: Window) -> NDArray[np.uint32]:
        return self.new_ids[self.classes.indices(self.truth(window))]


def _within(truth: Truth, cube: Cube, part: Split) -> Truth:
    if not cube.has_split:
        raise InputError(f"{cube.location} has no split. Leave out --split.")
    return lambda window: np.where(
        cube.read_split(window) == part, truth(window), np.uint32(NO_CLASS)
    )
