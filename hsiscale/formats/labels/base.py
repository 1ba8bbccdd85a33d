"""What every form of labels has in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from hsiscale.classes import NO_CLASS, ClassTable, CropClass
from hsiscale.errors import InputError
from hsiscale.grid import Grid, Window
from hsiscale.location import Location

# Names that say "no class here", without spaces or punctuation.
_NO_CLASS_NAMES = {
    *("unlabelled", "unlabeled", "notlabelled", "notlabeled", "nolabel"),
    *("unclassified", "noclass", "nodata", "null", "nan", "na"),
}
# These say so too when they name 0, but could be meant as a class anywhere else.
_NAMES_OF_ZERO = {"background", "unknown", "undefined", "unassigned", "none", "ignore", "void"}


@dataclass(frozen=True)
class LabelOptions:
    """What a user says about a label file. `unlabelled` is `none`, or values between commas."""

    class_field: str | None = None
    classes: Location | None = None
    unlabelled: str | None = None
    layer: str | None = None
    variable: str | None = None

    @property
    def unlabelled_values(self) -> list[str] | None:
        if self.unlabelled is None:
            return None
        text = str(self.unlabelled).strip()
        return [] if text.casefold() == "none" else [each.strip() for each in text.split(",")]


@dataclass(frozen=True, eq=False)
class LabelBlock:
    """A window's class ids, with `NO_CLASS` where there is none.

    `contested` counts the pixels left unlabelled because polygons of different classes overlap.
    """

    ids: NDArray[np.uint32]
    contested: int = 0

    @classmethod
    def unlabelled(cls, window: Window) -> Self:
        return cls(np.full(window.shape, NO_CLASS, np.uint32))


class PlacedLabels(Protocol):
    """Labels on one grid. They pickle, and threads may share them."""

    def read(self, window: Window) -> LabelBlock:
        """A pixel takes the class at its centre, whatever window it is read in."""


class Labels(ABC):
    """A label file that has been opened and checked.

    `files` is all that it depends on. `classes` holds the classes that occur in it, and those that
    a class table or the file names. `notes` tell the user how it was understood.
    """

    classes: ClassTable
    has_coordinates = True

    def __init__(
        self, location: Location, files: tuple[Location, ...], options: LabelOptions
    ) -> None:
        self.location = location
        self.files = files if options.classes is None else (*files, options.classes)
        self.notes: list[str] = []

    @abstractmethod
    def on(self, grid: Grid, scene_name: str) -> PlacedLabels:
        """Place the labels on a grid. Missing it is no error: they then read as unlabelled."""

    @abstractmethod
    def describe_extent(self) -> str:
        """Where the labels lie, as in "x 500000 to 500100, y … in WGS 84 / UTM zone 33N"."""

    def _note(self, text: str) -> None:
        self.notes.append(f"{self.location.name}: {text}")

    def _table_of(self, classes: Iterable[CropClass], *, ids_chosen: bool = False) -> ClassTable:
        try:
            return ClassTable(classes, ids_chosen=ids_chosen)
        except InputError as error:
            raise InputError(f"{self.location}: {error}") from None

    def _class_id(self, value: float) -> int:
        if not 0 <= value < NO_CLASS or value != int(value):
            raise InputError(
                f"{self.location} holds the value {value:.10g}, but class ids are whole numbers "
                f"from 0 to {NO_CLASS - 1}. "
                + (
                    "Check that it holds classes, and resample only by nearest neighbour."
                    if 0 < value < NO_CLASS
                    else f"If it marks unlabelled ground, add --unlabelled={value!r} "
                    f"(--unlabelled={value!r},0 if 0 does too)."
                )
            )
        return int(value)


def means_no_class(name: str, class_id: int | None = None) -> bool:
    """Whether this is a name like `Unclassified`, which stands where a class would."""
    key = re.sub(r"[\W_]", "", name).casefold()
    return key in _NO_CLASS_NAMES or (class_id == 0 and key in _NAMES_OF_ZERO)
