import csv
import io

import pytest

from relay_runs.report import Table
from relay_runs.sheets import as_csv, sheet


def read(table):
    return list(csv.reader(io.StringIO(as_csv(table).decode(), newline="")))


def test_estimates_become_columns_of_numbers():
    rows = [
        ["add -10", "-0.42 [-0.50, +0.35]", "12% [3, 20]", "1e-05", "+1.5 [+1.0, +2.0] (-0.1)"],
        ["none", "0.10", "-", "1", "-"],
    ]
    names, cells = sheet(Table("", ["condition", "return", "early", "p", "M"], rows))
    assert dict(zip(names, zip(*cells, strict=True), strict=True)) == {
        "condition": ("add -10", "none"),
        "return": (-0.42, 0.1),
        "return low": (-0.5, None),
        "return high": (0.35, None),
        "early (%)": (12, None),
        "early low (%)": (3, None),
        "early high (%)": (20, None),
        "p": (1e-05, 1),
        "M": (1.5, None),
        "M low": (1.0, None),
        "M high": (2.0, None),
        "M in brackets": (-0.1, None),
    }


def test_a_column_of_mixed_units_keeps_each_value_true():
    table = Table("", ["value", "value"], [["86.7%", "a"], ["0.5", "b"], ["none", "c"]])
    assert read(table) == [["value", "value-2"], ["0.867", "a"], ["0.5", "b"], ["none", "c"]]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_text_is_never_a_formula_and_negative_numbers_stay_numbers(text):
    assert read(Table("", [text], [[text], ["-0.5"]])) == [[f"'{text}"], [f"'{text}"], ["-0.5"]]


def test_commas_quotes_and_line_breaks_stay_in_their_cell():
    text = 'é, "b"\n=c'
    assert read(Table("", ["a", "b"], [[text, "x"]]))[1] == [text, "x"]
