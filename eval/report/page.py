"""The page that a study's report fills.

A report is a function of a `Page`, and so is each section: it adds sentences, tables and figures
in the order in which they are shown. docs/architecture.md lists the shared sections.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any, TypeVar

from matplotlib.figure import Figure
from matplotlib.text import Text

from eval.core.episodes import world_of
from eval.core.teams import agent_name
from eval.report.charts import saved
from relay_env import WorldSpec
from relay_runs.cells import Number
from relay_runs.folder import NoResultsError, Run
from relay_runs.report import Media, Report, Table

Summary = Mapping[str, Any]
"""Figures by name, as summary.json holds them."""
Results = TypeVar("Results")


class Page(Report):
    """The report of one `run`. `agent` names the agent under study."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"relay {run.config['command']}")
        self.run, self.options, self.agent = run, run.options, agent_name(run)

    @cached_property
    def world(self) -> WorldSpec:
        """The run's world, with its settings."""
        return world_of(self.options)

    def require(self, results: Results) -> Results:
        """Returns `results`. If they are empty, the run has nothing to report yet."""
        if not results:
            raise NoResultsError(self.run)
        return results

    def expect(self, done: int, planned: int, units: str) -> None:
        """Marks the run as unfinished if it has fewer `units`, such as "pairs", than planned."""
        if done < planned and not self.unfinished:
            self.unfinished = f"{done} of {planned} {units}"

    def title_of(self, condition: str) -> str:
        """What the page calls a condition."""
        return self.titles.get(condition, condition)

    def say(self, *sentences: str) -> None:
        """Adds one finding, made of those sentences that are not empty."""
        self.findings.append(" ".join(filter(None, sentences)))

    def warn(self, warning: str) -> None:
        """Adds a reason to doubt the answer, which the page shows right below it."""
        self.warnings.append(warning)

    def headline(self, title: str, figure: Number) -> None:
        """Declares a figure by which grids and comparisons rank and plot runs of this study."""
        self.summary.setdefault("headline", {})[title] = asdict(figure)

    def table(
        self,
        title: str,
        lines: Iterable[Mapping[str, Any]],
        note: str = "",
        headline: bool = False,
        lead: bool = False,
    ) -> None:
        """Adds a table, unless it has no lines. Empty columns are left out.

        Args:
            title: Also names its CSV and LaTeX files.
            lines: Each line's cells, by column.
            note: Says how to read it.
            headline: The terminal prints the first such table.
            lead: Put it before all that the page has so far, beside the answer.
        """
        titled = (
            {
                name: self.title_of(cell) if name == "condition" else cell
                for name, cell in line.items()
            }
            for line in lines
        )
        if (table := Table.of(title, titled, note, headline)).rows:
            self.blocks.insert(0 if lead else len(self.blocks), table)

    def figure(self, name: str, title: str, chart: Figure, note: str, lead: bool = False) -> None:
        """Adds a chart, as figures/`name`.png and .pdf. Its `note` says what the chart does not."""
        words = [text.get_text().replace("\n", " ") for text in chart.findobj(Text)]
        note, path = f"{note} {chart.get_label()}".strip(), saved(chart, self.run.path, name)
        media = Media(title, path, note, list(dict.fromkeys(words)), chart.get_figwidth())
        self.blocks.insert(0 if lead else len(self.blocks), media)
