"""The report of `relay dissociate`."""

from eval.core.episodes import episodes_of
from eval.core.splits import left_out
from eval.report.dissociation import dissociation
from eval.report.page import Page
from eval.report.tables import leaves, pivoted
from relay_runs.cells import percent


def dissociation_report(page: Page) -> None:
    """The writes' table and clip, and the episodes."""
    played = page.require({row["episode"] for row in page.run.rows()})  # they come last
    page.episodes = episodes_of(page.options, page.options["episodes"])
    page.expect(len(played), len(page.episodes) - left_out(page.run), "episodes")
    page.title = f"Two writes: {page.agent}"
    page.summary |= (figures := dissociation(page, page.run))
    page.headline("twin accuracy", percent(figures["twin_accuracy"]))
    right = {key: percent(share) for key, share in leaves(figures["right"], 2).items()}
    page.table("Right answers with no edit", pivoted(right, "rule"), "On the same held-out pairs.")
    lines = [{"condition": name, "wins": percent(share)} for name, share in figures["won"].items()]
    page.table("The team in closed loop", lines, "Each edit holds at every question of an episode.")
