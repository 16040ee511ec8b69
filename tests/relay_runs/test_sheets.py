import csv
import io

import pytest

from relay_runs.cells import number, percent, points, signed
from relay_runs.report import Table
from relay_runs.sheets import as_csv, as_latex, sheet


def read(table):
    return list(csv.reader(io.StringIO(as_csv(table).decode(), newline="")))


def test_estimates_become_columns_of_numbers():
    change = {"value": -0.42, "low": -0.5, "high": 0.35, "n": 9}
    share, shift = ({"value": v, "low": v / 4, "high": 2 * v, "n": 8} for v in (0.12, 0.02))
    rows = [
        ["007", number(change), percent(share), number(1e-5, ".2g"), points(shift, control=-0.001)],
        ["none", number(0.1), percent(None), 1, None],
    ]
    assert Table("", "abcde", rows).texts == [
        ["007", "-0.42 [-0.50, 0.35]", "12% [3, 24]", "1e-05", "+2.0 [+0.5, +4.0] (-0.1)"],
        ["none", "0.10", "-", "1", "-"],
    ]
    names, cells = sheet(Table("", ["condition", "return", "early", "p", "M"], rows))
    assert dict(zip(names, zip(*cells, strict=True), strict=True)) == {
        "condition": ("007", "none"),
        "return": (-0.42, 0.1),
        "return low": (-0.5, None),
        "return high": (0.35, None),
        "early (%)": (12, None),
        "early low (%)": (3, None),
        "early high (%)": (24, None),
        "return n": (9, None),
        "early n": (8, None),
        "M n": (8, None),
        "p": (1e-05, 1),
        "M": (2.0, None),
        "M low": (0.5, None),
        "M high": (4.0, None),
        "M in brackets": (-0.1, None),
    }


def test_a_column_of_mixed_units_keeps_each_value_true():
    table = Table(
        "", ["value", "value"], [[percent(0.867), "a"], [number(0.5), "b"], ["none", "c"]]
    )
    assert read(table) == [["value", "value-2"], ["0.867", "a"], ["0.5", "b"], ["none", "c"]]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_text_is_never_a_formula_and_negative_numbers_stay_numbers(text):
    assert read(Table("", [text], [[text], [number(-0.5)]])) == [
        [f"'{text}"],
        [f"'{text}"],
        ["-0.5"],
    ]


def test_commas_quotes_and_line_breaks_stay_in_their_cell():
    text = 'é, "b"\n=c'
    assert read(Table("", ["a", "b"], [[text, "x"]]))[1] == [text, "x"]


def test_latex_has_the_cells_of_the_page_and_keeps_text_as_text():
    share = {"value": 0.12, "low": 0.03, "high": 0.24, "n": 8}
    rows = [["[a]_b & \\input{x}\n\n$", percent(share)], ["#2", number({"value": 1, "n": 1})]]
    assert as_latex(Table("T", ["who", "50% won"], rows, "Two\nlines.")).decode().splitlines() == [
        "% T. Two lines. † No interval, since there are too few independent samples.",
        "% Square brackets are 95% intervals.",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"who & 50\% won \\",
        r"\midrule",
        r"{}[a]\_b \& \textbackslash input\{x\} \$ & 12\% [3, 24] \\",
        r"\#2 & 1.00† \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_a_figure_from_one_sample_says_so_and_no_zero_is_negative():
    assert str(number({"value": 8, "low": None, "high": None, "n": 1}, shows_n=True)) == (
        "8.00† (n = 1)"
    )
    assert (str(signed(-0.001)), str(number(-0.001))) == ("+0.00", "0.00")
