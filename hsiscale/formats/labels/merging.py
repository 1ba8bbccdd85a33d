"""One class table for cubes that were labelled apart."""

import itertools
from collections.abc import Sequence

from hsiscale.classes import ClassTable, CropClass, default_color, name_key
from hsiscale.errors import InputError


def merge_tables(
    tables: Sequence[ClassTable], sources: Sequence[str]
) -> tuple[ClassTable, list[dict[int, int]]]:
    """The merged table, and for each input a map from its ids to the merged ones.

    Users' own ids never change. Classes given only by name join the class of that name, and the
    rest are numbered in alphabetical order, unless their tables already agree. `sources` name the
    tables in messages.
    """
    own = [pair for pair in zip(tables, sources, strict=True) if not pair[0].ids_chosen]
    merged = _merge_by_id(own)
    ids_of_name: dict[str, list[int]] = {}
    for each in merged.values():
        ids_of_name.setdefault(name_key(each.name), []).append(each.id)

    by_name = sorted(
        {each for table in tables if table.ids_chosen for each in table},
        key=lambda each: (name_key(each.name), each.name, each.id, each.color),
    )
    pairs = {(each.id, name_key(each.name)) for each in by_name}
    agreed = not own and len(pairs) == len(dict(pairs)) == len({name for _, name in pairs})
    fresh = itertools.count(max(merged, default=0) + 1)
    for each in by_name:
        if name_key(each.name) not in ids_of_name:
            new = each if agreed else CropClass.of(next(fresh), each.name)
            merged[new.id], ids_of_name[name_key(each.name)] = new, [new.id]

    def merged_id(each: CropClass, source: str) -> int:
        first, *others = ids_of_name[name_key(each.name)]
        if others:
            rival = next(name for table, name in own if others[0] in table)
            raise InputError(
                f"{source} has the class {each.name!r}, which is both id {first} and id "
                f"{others[0]} in {rival}. Give those two different names."
            )
        return first

    maps = [
        {each.id: merged_id(each, source) if table.ids_chosen else each.id for each in table}
        for table, source in zip(tables, sources, strict=True)
    ]
    return ClassTable(merged.values(), ids_chosen=not own), maps


def _merge_by_id(tables: list[tuple[ClassTable, str]]) -> dict[int, CropClass]:
    merged: dict[int, CropClass] = {}
    named_in: dict[int, str] = {}
    first_with_name: dict[str, tuple[set[int], str]] = {}
    cure = "Label them with one class table (hsiscale label CUBE FILE --classes CSV)."
    for table, source in tables:
        ids_of_name: dict[str, set[int]] = {}
        for each in table:
            first = merged.setdefault(each.id, each)
            if each.named:
                ids_of_name.setdefault(name_key(each.name), set()).add(each.id)
                named_in.setdefault(each.id, source)
                if first.named and name_key(first.name) != name_key(each.name):
                    raise InputError(
                        f"Class {each.id} is {first.name!r} in {named_in[each.id]} but "
                        f"{each.name!r} in {source}. {cure}"
                    )
            color = each.color if first.color == default_color(each.id) else first.color
            merged[each.id] = CropClass(each.id, first.name if first.named else each.name, color)
        for name, ids in ids_of_name.items():
            first_ids, first_source = first_with_name.setdefault(name, (ids, source))
            if not (ids <= first_ids or first_ids <= ids):
                raise InputError(
                    f"{table[min(ids)].name!r} is class {min(first_ids - ids)} in {first_source} "
                    f"but class {min(ids - first_ids)} in {source}. {cure}"
                )
    return merged
