import csv
import io

import pytest

from hsiscale.analysis.spreadsheet import write_csv


def cells(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-A1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_text_is_never_a_formula(text):
    assert cells(write_csv([{text: text}], [text])) == [[f"'{text}"], [f"'{text}"]]


def test_other_values_come_back_as_they_were():
    rows = [{"a": 'Maïs, "early"\nsown', "b": -0.5, "unasked": 1}, {"a": None}]
    expected = [["a", "b"], ['Maïs, "early"\nsown', "-0.5"], ["", ""]]
    assert cells(write_csv(rows, ["a", "b"])) == expected
