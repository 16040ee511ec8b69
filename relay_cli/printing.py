"""Results in the terminal. Nothing that is printed is read as markup."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import rich.box
import rich.table
from rich.console import Console

from relay_runs.report import Report, Table

if TYPE_CHECKING:
    from eval.check import Finding


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 132
    return console


def _print_table(table: Table) -> None:
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in table.columns:
        drawn.add_column(column, overflow="fold")
    for row in table.rows:
        drawn.add_row(*row)
    console = _console()
    console.print(f"\n{table.title}", style="bold")
    console.print(drawn)
    if table.note:
        console.print(table.note, style="dim")


def print_report(report: Report, folder: Path) -> None:
    for block in report.blocks:
        if isinstance(block, Table) and block.headline:
            _print_table(block)
    console = _console()
    for finding in report.findings:
        console.print(f"\n{finding}")
    console.print(f"\nReport: {folder / 'report.html'}", soft_wrap=True)


def print_findings(findings: "Sequence[Finding]") -> None:
    rows = [
        [one.claim, "-", "-", "does not apply: reference path only"]
        if one.difference is None
        else [
            one.claim,
            f"{one.difference:.1e}",
            f"{'above' if one.must_differ else 'at most'} {one.bound:.1e}",
            "passed" if one.passed else "FAILED",
        ]
        for one in findings
    ]
    _print_table(Table("Checks", ("claim", "largest logit difference", "must be", "result"), rows))
