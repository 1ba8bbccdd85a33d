"""Class tables: the user's ids, with names and colours."""

import colorsys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hsiscale.errors import InputError

MAX_CLASSES = 1000
# In memory, class ids are uint32, and this one stands for unlabelled ground or no data.
NO_CLASS = 2**32 - 1

_PALETTE = (
    "#e6b422", "#3c9a4b", "#4363d8", "#e6194b", "#42d4f4", "#f58231", "#911eb4", "#bfef45",
    "#f032e6", "#469990", "#9a6324", "#fabed4", "#000075", "#aaffc3", "#800000", "#dcbeff",
    "#808000", "#ffd8b1", "#1b5e20", "#607d8b",
)  # fmt: skip


class Split(IntEnum):
    """What a pixel's label may be used for."""

    NONE = 0
    TRAIN = 1
    VALIDATION = 2
    TEST = 3


def default_color(class_id: int) -> str:
    """A colour that depends on the id alone, so that it is the same in every map."""
    if 1 <= class_id <= len(_PALETTE):
        return _PALETTE[class_id - 1]
    golden_turn = 0.618034
    lightness = (0.35, 0.5, 0.68)[class_id % 3]
    channels = colorsys.hls_to_rgb(class_id * golden_turn % 1, lightness, 0.7)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def name_key(name: str) -> str:
    """What two spellings of one class have in common: `Maize` and `maize ` are the same."""
    return " ".join(name.split()).casefold()


@dataclass(frozen=True)
class CropClass:
    """One class. `color` is `#rrggbb`."""

    id: int
    name: str
    color: str

    @classmethod
    def of(cls, class_id: int, name: str | None = None, color: str | None = None) -> Self:
        return cls(class_id, name or f"class {class_id}", color or default_color(class_id))

    @property
    def named(self) -> bool:
        return self.name != self.of(self.id).name

    @property
    def rgb(self) -> tuple[int, int, int]:
        red, green, blue = bytes.fromhex(self.color[1:])
        return red, green, blue


class ClassTable:
    """Classes in the order of their ids. A class's position in that order is its *index*.

    `ids_chosen` is true where labels gave only names, so that the ids are ours and may be
    changed to agree with another table's.
    """

    def __init__(self, classes: Iterable[CropClass], *, ids_chosen: bool = False) -> None:
        self.classes = tuple(sorted(classes, key=lambda each: each.id))
        self.ids_chosen = ids_chosen
        if len(self) > MAX_CLASSES:
            raise InputError(
                f"There are {len(self)} classes, and the limit is {MAX_CLASSES}. "
                "Check that the labels hold classes, not measurements or parcel numbers."
            )
        self._by_id = {each.id: each for each in self.classes}
        if len(self._by_id) != len(self) or not all(0 <= i < NO_CLASS for i in self._by_id):
            raise InputError(f"Class ids must be distinct whole numbers from 0 to {NO_CLASS - 1}.")
        self.ids: NDArray[np.uint32] = np.array(list(self._by_id), dtype=np.uint32)

    def __len__(self) -> int:
        return len(self.classes)

    def __iter__(self) -> Iterator[CropClass]:
        return iter(self.classes)

    def __contains__(self, class_id: int) -> bool:
        return class_id in self._by_id

    def __getitem__(self, class_id: int) -> CropClass:
        return self._by_id[class_id]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClassTable) and self.to_json() == other.to_json()

    def __repr__(self) -> str:
        return f"ClassTable({list(self.classes)})"

    def find(self, name: str) -> CropClass | None:
        return next((each for each in self if name_key(each.name) == name_key(name)), None)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The smallest unsigned type that holds every id and has its largest value to spare."""
        return np.min_scalar_type(int(self.ids.max(initial=0)) + 1)

    def indices(self, ids: NDArray[Any]) -> NDArray[np.int16]:
        """The index of each id, and -1 for any that is not in the table."""
        position = np.searchsorted(self.ids, ids)
        known = np.append(self.ids, NO_CLASS)[position] == ids
        return np.where(known & (position < len(self)), position, -1).astype(np.int16)

    def count(self, ids: NDArray[Any]) -> NDArray[np.int64]:
        """How often each class occurs in `ids`."""
        indices = self.indices(ids[ids != NO_CLASS])
        return np.bincount(indices + 1, minlength=len(self) + 1)[1:]

    def to_json(self) -> dict[str, Any]:
        return {"classes": [asdict(each) for each in self], "ids_chosen": self.ids_chosen}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        classes = (CropClass(**each) for each in fields["classes"])
        return cls(classes, ids_chosen=fields["ids_chosen"])
