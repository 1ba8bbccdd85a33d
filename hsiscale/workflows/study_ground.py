"""A study's test ground, and the training ground that is left without it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hsiscale.analysis.confusion import Truth
from hsiscale.classes import NO_CLASS, ClassTable, Split
from hsiscale.errors import InputError
from hsiscale.features.resampling import check_overlap
from hsiscale.formats.labels import Labels, PlacedLabels
from hsiscale.formats.uav_hsi_crop import AREAS
from hsiscale.grid import PATCH, Tiling, Window
from hsiscale.store.cube import LABEL_CHUNK, Cube
from hsiscale.training.holdout import Ground, Holdout, Role, choose_holdout
from hsiscale.workflows.evaluate import in_models_ids
from hsiscale.workflows.labelling import place_labels
from hsiscale.workflows.resolution import check_resolution
from hsiscale.workflows.training_ground import TrainingGround

_REGIONS, _REGION_SIDE = 3, 2 * PATCH

# A cube's number, and a window of it.
Place = tuple[int, Window]


@dataclass(frozen=True)
class _TestedCube(Cube):
    """A cube as training sees it: its split marks the test ground, which `given` labels or `held`
    blocks may replace."""

    given: PlacedLabels | None = field(default=None, compare=False)
    held: tuple[Holdout, Ground] | None = None

    @classmethod
    def of(
        cls, cube: Cube, given: PlacedLabels | None, held: tuple[Holdout, Ground] | None
    ) -> Self:
        return cls(**{f.name: getattr(cube, f.name) for f in fields(Cube)}, given=given, held=held)

    def read_truth(self, window: Window) -> NDArray[np.uint32]:
        """Class ids, of which only those on test ground count."""
        if self.given is None:
            return self.read_labels(window)
        ids, inside = np.full(window.shape, NO_CLASS, np.uint32), window & self.grid.window
        ids[inside.within(window)] = self.given.read(inside).ids
        return ids

    def read_split(self, window: Window) -> NDArray[np.uint8]:
        split = super().read_split(window).copy()
        if self.given is None and self.held is None:
            return split
        split[split == Split.TEST] = Split.NONE
        tested = self.read_truth(window) != NO_CLASS
        if self.held is not None:
            holdout, ground = self.held
            roles = holdout.roles(ground, window)
            split[roles != Role.TRAIN] = Split.NONE
            tested &= roles == Role.VALIDATION
        split[tested] = Split.TEST
        return split


@dataclass(frozen=True, eq=False)
class StudyGround:
    """`classes` holds those of training and of the test. `patches` are all that hold test ground,
    and `regions` are the few windows whose maps are shown."""

    training: TrainingGround
    cubes: list[_TestedCube]
    classes: ClassTable
    truths: list[Truth]
    description: str
    is_published_test: bool
    patches: list[Place] = field(default_factory=list)
    regions: list[Place] = field(default_factory=list)

    @classmethod
    def survey(cls, cubes: Sequence[Cube], labels: Labels | None, any_resolution: bool) -> Self:
        own_split = labels is None and any(_labels_on(cube, Split.TEST) for cube in cubes)
        if labels is not None:
            place_labels([(labels, cube.as_scene()) for cube in cubes])
            tested = [_TestedCube.of(c, labels.on(c.grid, str(c.location)), None) for c in cubes]
            description = f"the labels in {labels.location.name}"
        elif own_split:
            tested = [_TestedCube.of(cube, None, None) for cube in cubes if cube.labels]
            description = "the cubes' test split"
        else:
            tested, description = _with_held_blocks(cubes, any_resolution)
        if any(cube.labels for cube in tested) and not any(
            _labels_on(c, Split.TRAIN) for c in tested
        ):
            raise InputError(
                f"The test ground, {description}, leaves nothing to train on in "
                f"{cubes[0].location}. Test on other ground than the cubes' own labels."
            )
        training = TrainingGround.survey(tested, None, any_resolution)
        for cube in tested:  # one with only test labels has not been checked
            name, other = str(cube.location), "the training cubes"
            check_overlap(cube.bands, training.bands, name, other)
            if not any_resolution:
                check_resolution(cube.grid, name, training.resolution_m, other)
        tables = [each.classes for cube in tested if (each := labels or cube.labels)]
        sources = [str((labels or cube).location) for cube in tested]
        truths: list[Truth] = [cube.read_truth for cube in tested]
        classes, truths = in_models_ids(training.classes, truths, tables, sources)
        published = own_split and all(map(_is_uav_hsi_crop, cubes))
        ground = cls(training, tested, classes, truths, description, published)
        ground._find_places()
        if not any(map(ground._can_be_scored, ground.patches)):
            raise InputError(
                f"The test ground, {description}, is all on no data in {cubes[0].location}. "
                "Give --test-labels that lie where the flight has spectra."
            )
        return ground

    def read_test(self, place: Place) -> tuple[NDArray[np.bool_], NDArray[np.int16]]:
        """Which pixels are test ground, and their indices in `classes`, or -1."""
        number, window = place
        tested = self.cubes[number].read_split(window) == Split.TEST
        indices = self.classes.indices(self.truths[number](window))
        return tested, np.where(tested, indices, np.int16(-1))

    def _can_be_scored(self, place: Place) -> bool:
        cube = self.cubes[place[0]]
        measured = cube.bands.measured(cube.bands.good_values(cube.reflectance.read(place[1])))
        return bool((self.read_test(place)[1][measured] >= 0).any())

    def _find_places(self) -> None:
        ranked: list[list[tuple[int, int, Place]]] = []
        present: set[int] = set()
        for number, cube in enumerate(self.cubes):
            candidates = []
            for chunk in Tiling(cube.grid.window, LABEL_CHUNK):
                tested, truth = self.read_test((number, chunk))
                self.patches.extend(
                    (number, each)
                    for each in Tiling(chunk, PATCH)
                    if tested[each.within(chunk)].any()
                )
                for region in Tiling(chunk, _REGION_SIDE):
                    labels = truth[region.within(chunk)]
                    if found := np.unique(labels[labels >= 0]).tolist():
                        present.update(found)
                        candidates.append(
                            (-len(found), -int((labels >= 0).sum()), (number, region))
                        )
            ranked.append(sorted(candidates)[:_REGIONS])
        if present.isdisjoint(self.classes.indices(self.training.classes.ids).tolist()):
            raise InputError(
                f"No class that {self.cubes[0].location} teaches is on the test ground, which is "
                f"{self.description}. Label more ground, or give --test-labels with those classes."
            )
        # The most varied region of each cube comes before the second of any.
        in_turn = sorted((rank, each) for own in ranked for rank, each in enumerate(own))
        self.regions.extend(sorted(place for _, (_, _, place) in in_turn[:_REGIONS]))


def _with_held_blocks(cubes: Sequence[Cube], any_resolution: bool) -> tuple[list[_TestedCube], str]:
    whole = TrainingGround.survey(cubes, None, any_resolution)
    holdout = whole.holdout or choose_holdout(
        lambda: (each for member in whole.cubes for each, _ in member.labelled_pixels()),
        len(whole.classes),
    )
    return (
        [_TestedCube.of(member.cube, None, (holdout, member.ground)) for member in whole.cubes],
        f"held-out blocks of {holdout.side} pixels, {holdout.gap} or more from training ground",
    )


def _labels_on(cube: Cube, part: Split) -> bool:
    chunks = Tiling(cube.grid.window, LABEL_CHUNK)
    return any(
        (cube.read_labels(each)[cube.read_split(each) == part] != NO_CLASS).any() for each in chunks
    )


def _is_uav_hsi_crop(cube: Cube) -> bool:
    return cube.source.endswith(tuple(f"{code}_patch_*.npy" for code in AREAS))
