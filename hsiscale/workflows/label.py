"""`label`: replacing the labels of cubes, whose spectra stay where they are."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace

from hsiscale.errors import InputError
from hsiscale.location import Location, PathLike
from hsiscale.store.cube import Cube
from hsiscale.store.publication import exclusive
from hsiscale.store.stamp import ZARR_ROOT, require_stores
from hsiscale.workflows.labelling import LabelRequest, StripLabels, place_labels

_ARRAY = "label"


def label(
    cube: PathLike,
    labels: PathLike,
    *,
    class_field: str | None = None,
    classes: PathLike | None = None,
    unlabelled: str | float | None = None,
    layer: str | None = None,
    label_variable: str | None = None,
) -> str:
    """Give a cube, or a folder of cubes, the labels in a file. Returns the cube's path."""
    location = Location.of(cube)
    cubes = [Cube.open(store) for store in require_stores(location, "cube")]
    opened = LabelRequest(labels, class_field, classes, unlabelled, layer, label_variable).open()
    assert opened is not None
    for each in cubes:
        if each.location.holds(opened.location):
            raise InputError(
                f"{opened.location} is part of the cube whose labels it would replace. "
                "Give a file outside the cube."
            )
    placed = place_labels([(opened, each.as_scene()) for each in cubes])
    with exclusive(location), tempfile.TemporaryDirectory(prefix="hsiscale-") as folder:
        drafts = [(each, Location.of(folder) / str(n)) for n, each in enumerate(cubes)]
        for (each, draft), on_cube in zip(drafts, placed, strict=True):
            _prepare(each, on_cube, draft)
        try:
            _install(drafts, "new")
        except BaseException:
            _install(drafts, "old")
            raise
    return str(location)


def _prepare(cube: Cube, labels: StripLabels, draft: Location) -> None:
    """Do all the slow work aside: the cube's files with its old labels, with none, and with new."""
    _copy_labels(cube.location, draft / "old")
    survey, bare = cube.read_survey(), replace(cube, location=draft / "bare", labels=None)
    bare.commit(survey, bare.fingerprint)
    new = replace(bare, location=draft / "new")
    new = replace(new, labels=labels.write(new))
    new.commit(survey, new.fingerprint)


def _install(drafts: Sequence[tuple[Cube, Location]], version: str) -> None:
    # Every cube disowns its labels first, so that a power cut never leaves old and new together.
    for cube, draft in drafts:
        _copy(ZARR_ROOT, draft / "bare", cube.location)
    for cube, draft in drafts:
        (cube.location / _ARRAY).delete()
        _copy_labels(draft / version, cube.location)


def _copy_labels(source: Location, target: Location) -> None:
    for name in [*(f"{_ARRAY}/{name}" for name, _ in (source / _ARRAY).walk()), ZARR_ROOT]:
        _copy(name, source, target)


def _copy(name: str, source: Location, target: Location) -> None:
    (target / name).write((source / name).read())
