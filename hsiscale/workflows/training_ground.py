"""The labelled ground of some cubes: its classes, its patches, and which of it is held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from hsiscale.bands import Bands
from hsiscale.classes import ClassTable, Split
from hsiscale.errors import InputError
from hsiscale.features.per_pixel import LinearMap
from hsiscale.features.resampling import shared_bands, to_model_bands
from hsiscale.grid import PATCH, Tiling, Window
from hsiscale.inference.alignment import median_brightness
from hsiscale.progress import log
from hsiscale.store.cube import LABEL_CHUNK, Cube
from hsiscale.training.holdout import Ground, Holdout, LabelledPixels, Role, choose_holdout
from hsiscale.workflows.resolution import check_resolution, ground_resolution_m

# The roles of a data set's own split, by its codes. Its test ground is no part of training.
_ROLE_OF_SPLIT = np.zeros(len(Split), np.uint8)
_ROLE_OF_SPLIT[[Split.TRAIN, Split.VALIDATION]] = Role.TRAIN, Role.VALIDATION


@dataclass(frozen=True, eq=False)
class TrainingCube:
    """`to_index` takes a place in the cube's class table to one in the model's, and -1 to -1."""

    cube: Cube
    ground: Ground
    resampling: LinearMap
    to_index: NDArray[np.int16]
    level: float
    survey_checksum: str

    @classmethod
    def of(cls, cube: Cube, ground: Ground, bands: Bands, to_index: NDArray[np.int16]) -> Self:
        resampling, survey = to_model_bands(cube.bands, bands), cube.read_survey()
        level = median_brightness(resampling(cube.bands.good_values(survey.spectra)))
        return cls(cube, ground, resampling, to_index, level, survey.checksum)

    def flight_sample(self) -> NDArray[np.float64]:
        """Pixels from all over the scene, labelled or not, on the model's bands.

        They are read again rather than kept, since this object travels to every worker.
        """
        return self.resampling(self.cube.bands.good_values(self.cube.read_survey().spectra))

    def read(self, window: Window) -> tuple[NDArray[np.int16], NDArray[np.uint8]]:
        """Class indices, and roles before any ground is held out."""
        assert self.cube.labels is not None
        roles = _ROLE_OF_SPLIT[self.cube.read_split(window)]
        labels = self.to_index[self.cube.labels.classes.indices(self.cube.read_labels(window))]
        return np.where(roles == Role.UNUSED, np.int16(-1), labels), roles

    def labelled_pixels(self) -> Iterator[tuple[LabelledPixels, NDArray[np.uint8]]]:
        for window in Tiling(self.cube.grid.window, LABEL_CHUNK):
            labels, roles = self.read(window)
            rows, cols = np.nonzero(labels >= 0)
            if len(rows):
                pixels = self.ground, rows + window.row, cols + window.col, labels[rows, cols]
                yield pixels, roles[rows, cols]


@dataclass(frozen=True, eq=False)
class TrainingGround:
    """`patches` are (cube number, core). With no `holdout`, the cubes' own split validates.
    `pixels` counts each class's labels, some of which may prove to lie on no data."""

    cubes: list[TrainingCube]
    classes: ClassTable
    bands: Bands
    resolution_m: tuple[float, float] | None
    patches: list[tuple[int, Window]]
    pixels: NDArray[np.int64]
    holdout: Holdout | None

    @classmethod
    def survey(cls, cubes: Sequence[Cube], known: ClassTable | None, any_resolution: bool) -> Self:
        cubes = _with_labels(cubes)
        names = [str(cube.location) for cube in cubes]
        bands = shared_bands([cube.bands for cube in cubes], names)
        resolution = _resolution_range(cubes, any_resolution)
        classes, lookups = _merged_classes(cubes, known)
        members = [
            TrainingCube.of(cube, ground, bands, lookup)
            for cube, ground, lookup in zip(cubes, _grounds(cubes), lookups, strict=True)
        ]
        patches, pixels, brings_validation = _scan(members, len(classes))
        ground = cls(members, classes, bands, resolution, patches, pixels, None).keeping(pixels > 0)
        if brings_validation:
            return ground

        def labelled() -> Iterator[LabelledPixels]:
            return (each for member in ground.cubes for each, _ in member.labelled_pixels())

        return replace(ground, holdout=choose_holdout(labelled, len(ground.classes)))

    def keeping(self, kept: NDArray[np.bool_]) -> Self:
        """The same ground with only some classes, of which there must be two."""
        classes = ClassTable(
            (each for each, keep in zip(self.classes, kept, strict=True) if keep),
            ids_chosen=self.classes.ids_chosen,
        )
        if len(classes) < 2:
            found = (
                f"only one class ({classes.classes[0].name})" if classes else "no labelled pixel"
            )
            raise InputError(
                f"{self.cubes[0].cube.location} has {found} on measured training ground. "
                "Label at least two classes, and apply them with `hsiscale label`."
            )
        renumber = np.append(np.where(kept, kept.cumsum() - 1, -1), -1).astype(np.int16)
        cubes = [replace(each, to_index=renumber[each.to_index]) for each in self.cubes]
        return replace(self, cubes=cubes, classes=classes, pixels=self.pixels[kept])

    def read(self, number: int, window: Window) -> tuple[NDArray[np.int16], NDArray[np.uint8]]:
        """Class indices and roles, for a window of one cube."""
        member = self.cubes[number]
        labels, roles = member.read(window)
        if self.holdout is not None:
            roles = np.where(roles == Role.TRAIN, self.holdout.roles(member.ground, window), roles)
        return labels, roles


def _with_labels(cubes: Sequence[Cube]) -> list[Cube]:
    labelled = [cube for cube in cubes if cube.labels and any(cube.labels.pixels)]
    if not labelled:
        raise InputError(
            f"{cubes[0].location} has no labels. Add them with `hsiscale label CUBE FILE`."
        )
    if len(labelled) < len(cubes):
        log.info(
            "%d of %d cubes hold no labels, and are left out",
            len(cubes) - len(labelled),
            len(cubes),
        )
    return labelled


def _resolution_range(cubes: list[Cube], any_resolution: bool) -> tuple[float, float] | None:
    known = [(size, cube) for cube in cubes if (size := ground_resolution_m(cube.grid))]
    if not known:
        return None
    (finest, first), (coarsest, last) = (
        pick(known, key=lambda each: each[0]) for pick in (min, max)
    )
    if not any_resolution:
        check_resolution(last.grid, str(last.location), (finest, finest), str(first.location))
    return finest, coarsest


def _merged_classes(
    cubes: list[Cube], known: ClassTable | None
) -> tuple[ClassTable, list[NDArray[np.int16]]]:
    tables = [cube.labels.classes for cube in cubes if cube.labels]
    if known is None and all(table == tables[0] for table in tables):
        merged, id_maps = tables[0], [{each.id: each.id for each in table} for table in tables]
    else:
        from hsiscale.formats.labels import merge_tables

        given = [] if known is None else [ClassTable(known)]
        sources = ["--classes"] * len(given) + [str(cube.location) for cube in cubes]
        merged, id_maps = merge_tables([*given, *tables], sources)
        id_maps = id_maps[len(given) :]
    new_ids = [
        np.array([id_map[each.id] for each in table], np.uint32)
        for table, id_map in zip(tables, id_maps, strict=True)
    ]
    return merged, [np.append(merged.indices(ids), np.int16(-1)) for ids in new_ids]


def _grounds(cubes: list[Cube]) -> list[Ground]:
    """Georeferenced cubes share a plane. Others share one only if their labels are the same."""
    anchor = next((cube.grid for cube in cubes if cube.grid.georeferenced), None)
    planes: dict[object, int] = {"map": 0}
    grounds = []
    for cube in cubes:
        if anchor is not None and cube.grid.georeferenced:
            from hsiscale.geodesy import pixels_to_pixels

            grounds.append(Ground(0, pixels_to_pixels(cube.grid, anchor)))
        else:
            same_ground = cube.grid.shape, cube.labels and cube.labels.content
            grounds.append(Ground(planes.setdefault(same_ground, len(planes)), Affine.identity()))
    return grounds


def _scan(
    members: list[TrainingCube], classes: int
) -> tuple[list[tuple[int, Window]], NDArray[np.int64], bool]:
    """The patches with labels, each class's training pixels, and whether any are for validation."""
    patches, pixels, brings_validation = [], np.zeros(classes, np.int64), False
    for number, member in enumerate(members):
        across = -(-member.cube.grid.width // PATCH)
        for (_, rows, cols, labels), roles in member.labelled_pixels():
            for cell in np.unique(rows // PATCH * across + cols // PATCH).tolist():
                patches.append(
                    (number, Window(cell // across * PATCH, cell % across * PATCH, PATCH, PATCH))
                )
            pixels += np.bincount(labels[roles == Role.TRAIN], minlength=classes)
            brings_validation |= bool((roles == Role.VALIDATION).any())
    return patches, pixels, brings_validation
