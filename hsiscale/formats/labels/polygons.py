"""Label polygons: which field holds the class, and which id each of its values has."""

import itertools
import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from hsiscale.classes import NO_CLASS, ClassTable, CropClass, name_key
from hsiscale.errors import InputError
from hsiscale.formats.labels.base import LabelOptions, Labels, PlacedLabels, means_no_class
from hsiscale.formats.labels.burning import BurntPolygons
from hsiscale.formats.tables import listed, tidy, whole_number
from hsiscale.formats.vectors import Features
from hsiscale.formats.vectors.kml import FOLDER
from hsiscale.grid import Grid

_CLASS_FIELD = re.compile(r"(class|crop|label)[ _-]?(id|name|code|type|class)?", re.I)

# A feature's class as the file gives it: a number, or a name.
_Value = float | str


class PolygonLabels(Labels):
    def __init__(
        self,
        features: Features,
        options: LabelOptions,
        table: ClassTable | None = None,
        known: ClassTable | None = None,
    ) -> None:
        super().__init__(features.location, features.files, options)
        self._features = features
        self.notes += features.notes
        if options.class_field is None:
            field = _class_field(features)
            self._note(f"took the classes from the field {field!r}.")
        else:
            field = features.field(options.class_field, "--class-field")
        values = [_value(each) for each in features.columns[field]]
        counts = self._labelled(Counter(values), options, table)
        if not counts:
            raise InputError(
                f"No polygon in {self.location} has a class in the field {field!r}. "
                "Fill it in, or choose another with --class-field."
            )
        names = self._one_spelling(counts)
        if table is not None:
            classes = {value: self._in_table(names.get(value, value), table) for value in counts}
            unused = [each for each in table if not means_no_class(each.name, each.id)]
            self.classes = self._table_of({*classes.values(), *unused})
        elif names:
            classes = self._by_name({v: names.get(v, f"{v}") for v in counts}, known)
        else:
            classes = {value: CropClass.of(self._class_id(float(value))) for value in counts}
            self.classes = self._table_of(classes.values())
        ids = [classes[value].id if value in counts else NO_CLASS for value in values]
        self._ids = np.array(ids, np.uint32)
        if zeros := ids.count(0):
            self._note(f"0 is a class ({_polygons(zeros)}). If it is none, add --unlabelled 0.")

    def _labelled(
        self, counts: Counter[Any], options: LabelOptions, table: ClassTable | None
    ) -> dict[_Value, int]:
        """The number of polygons of each value that is a class."""
        given = options.unlabelled_values
        keys = {
            _key(_value(each))
            for each in [*(given or ()), *([options.unlabelled] if given else [])]
        }

        def is_unlabelled(value: _Value) -> bool:
            entry = table and next(iter(_entries(value, table)), None)
            if given is not None:
                return _key(value) in keys or bool(entry and {entry.id, _key(entry.name)} & keys)
            if entry:
                return means_no_class(entry.name, entry.id)
            return isinstance(value, str) and means_no_class(value)

        if empty := counts.pop(None, 0):
            self._note(f"took {_polygons(empty)} with an empty class as unlabelled.")
        for value in sorted(filter(is_unlabelled, counts), key=str):
            self._note(f"took {value!r} ({_polygons(counts.pop(value))}) as unlabelled.")
        return counts

    def _one_spelling(self, counts: dict[_Value, int]) -> dict[_Value, str]:
        """For each name, the commonest spelling of its class."""
        groups = defaultdict(list)
        for spelling in sorted(each for each in counts if isinstance(each, str)):
            groups[_key(spelling)].append(spelling)
        names: dict[_Value, str] = {}
        for spellings in groups.values():
            name = tidy(min(spellings, key=lambda each: (-counts[each], tidy(each))))
            names.update(dict.fromkeys(spellings, name))
            if len(spellings) > 1:
                self._note(f"merged {listed(spellings)} into the class {name!r}.")
        return names

    def _in_table(self, value: _Value, table: ClassTable) -> CropClass:
        entries = _entries(value, table)
        if len(entries) == 1:
            return entries[0]
        if not isinstance(value, str):
            self._note(f"the class table has no name for {value}.")
            return CropClass.of(self._class_id(value))
        raise InputError(
            f"{self.location} has the class {value!r}, which {self.files[-1]} lists "
            + (f"{len(entries)} times. " if entries else "nowhere. ")
            + "Correct the name, or give it one row in the table."
        )

    def _by_name(
        self, names: dict[_Value, str], known: ClassTable | None
    ) -> dict[_Value, CropClass]:
        """Number the classes in alphabetical order, except for those that `known` has."""
        known = known or ClassTable([], ids_chosen=True)
        fresh = itertools.count(int(known.ids.max(initial=0)) + 1)
        classes = {}
        for name in sorted(set(names.values()), key=name_key):
            entries = _entries(name, known) or _entries(_value(name), known)
            if len(entries) > 1:
                raise InputError(
                    f"{self.location} has the class {name!r}, which is the name of the ids "
                    f"{listed([each.id for each in entries])}. Label by id instead."
                )
            classes[name] = entries[0] if entries else CropClass.of(next(fresh), name)
        ours = known.ids_chosen or any(each.id not in known for each in classes.values())
        self.classes = self._table_of(set(classes.values()), ids_chosen=ours)
        return {value: classes[name] for value, name in names.items()}

    def on(self, grid: Grid, scene_name: str) -> PlacedLabels:
        labelled = self._ids != NO_CLASS
        polygons = self._features.in_pixels(grid, scene_name)
        return BurntPolygons(polygons[labelled], self._ids[labelled], grid.window)

    def describe_extent(self) -> str:
        return self._features.describe_extent()


def _value(cell: Any) -> Any:
    """A cell as a number, a name as it was typed, or None if it is empty."""
    if cell is None or cell != cell:
        return None
    if isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) < 1e300:
        return int(cell) if cell == int(cell) else cell
    text = str(cell).encode(errors="replace").decode()
    number: float | None = whole_number(tidy(text))
    if number is None and re.fullmatch(r"-?[0-9]{1,20}\.[0-9]*[1-9][0-9]*", tidy(text)):
        number = float(tidy(text))
    return number if number is not None else text if tidy(text) else None


def _key(value: Any) -> Any:
    return name_key(tidy(value)) if isinstance(value, str) else value


def _entries(value: Any, table: ClassTable) -> list[CropClass]:
    if isinstance(value, str):
        key = _key(value)
        return [each for each in table if name_key(each.name) == key]
    return [table[value]] if value in table else []


def _polygons(count: int) -> str:
    return f"{count:,} polygon{'s' * (count != 1)}"


def _class_field(features: Features) -> str:
    """The one field that is named for classes, or else the one that has values like theirs."""
    filled = {
        name: values
        for name, column in features.columns.items()
        if (values := [value for value in map(_value, column) if value is not None])
    }
    candidates = [name for name in filled if _CLASS_FIELD.fullmatch(name.strip())] or [
        name
        for name, values in filled.items()
        if not (name == FOLDER and len(set(values)) == 1) and not _are_identifiers(values)
    ]
    if len(candidates) == 1:
        return candidates[0]
    if not filled:
        raise InputError(
            f"The polygons in {features.location} have no attributes. "
            "Add a field called class, and fill it in."
        )
    raise InputError(
        f"Cannot tell which field of {features.location} holds the class. "
        f"Give --class-field one of {listed(list(filled))}."
    )


def _are_identifiers(values: list[Any]) -> bool:
    """Such as 1, 2, 3 or `Plot 1`, `Plot 2`: as classes, they would train a useless model."""
    return len(set(values)) == len(values) and any(re.search(r"\d", str(v)) for v in values)
