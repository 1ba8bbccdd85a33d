import pytest
from hypothesis import given
from hypothesis import strategies as st

from hsiscale.classes import ClassTable, CropClass
from hsiscale.errors import InputError
from hsiscale.formats.labels import merge_tables


def by_id(names):
    return ClassTable(CropClass.of(*pair) for pair in names.items())


def by_name(*names):
    return ClassTable(by_id(dict(enumerate(names, start=1))), ids_chosen=True)


def test_names_join_the_users_ids():
    tables = [by_name("oats", "wheat"), by_id({10: None, 40: "Wheat"}), by_id({10: "Maize"})]
    merged, maps = merge_tables(tables, "abc")
    assert merged == by_id({10: "Maize", 40: "Wheat", 41: "oats"})
    assert maps == [{1: 41, 2: 40}, {10: 10, 40: 40}, {10: 10}]


@pytest.mark.parametrize("other", [{1: "Wheat"}, {2: "maize "}])
def test_a_clash_names_both_sources(other):
    with pytest.raises(InputError, match=r"north.*south"):
        merge_tables([by_id({1: "Maize"}), by_id(other)], ["north", "south"])


@given(st.lists(st.lists(st.sampled_from("abcABC"), unique_by=str.lower), min_size=1, max_size=4))
def test_cubes_labelled_by_name_agree_in_any_order(cubes):
    tables = [by_name(*names) for names in cubes]
    merged, maps = merge_tables(tables, "wxyz"[: len(tables)])
    assert merged == merge_tables(tables[::-1], "wxyz"[: len(tables)])[0]
    assert len(merged) == len({name.lower() for names in cubes for name in names})
    for table, ids in zip(tables, maps, strict=True):
        assert all(merged[ids[each.id]].name.lower() == each.name.lower() for each in table)
