"""`label`: replacing the labels of cubes, whose spectra stay where they are."""

from dataclasses import replace

from hsiscale.errors import InputError
from hsiscale.location import Location, PathLike
from hsiscale.store.cube import Cube
from hsiscale.store.publication import exclusive
from hsiscale.store.stamp import require_stores
from hsiscale.workflows.labelling import LabelRequest, place_labels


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
    with exclusive(location):
        # Every cube loses its old labels first, so that a kill never leaves old and new together.
        bare = [each.remove_labels() for each in cubes]
        for each, on_cube in zip(bare, placed, strict=True):
            labelled = replace(each, labels=on_cube.write(each))
            labelled.commit(each.read_survey(), labelled.fingerprint)
    return str(location)
