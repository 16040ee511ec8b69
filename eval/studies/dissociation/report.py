"""The report of `relay dissociate`."""

from eval.core.episodes import episodes_of
from eval.core.splits import left_out
from eval.report import charts
from eval.report.dissociation import WRITES_FILE, dissociation
from eval.report.page import Page
from eval.report.tables import leaves, pivoted
from relay_runs.cells import number, percent
from relay_runs.files import read_json


def dissociation_report(page: Page) -> None:
    """The writes' table and clip, the episodes, and the places that were tried."""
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
    writes = read_json(page.run.path / WRITES_FILE)
    labels, page.summary["tried"] = list(writes["vectors"]), writes["tried"]
    points = {
        (f"write {written}", f"{asked}, at '{place['tokens']}'", place["layer"]): number(share)
        for place in writes["tried"]
        for written, shares in zip(labels, place["moved"], strict=True)
        for asked, share in zip(labels, shares, strict=True)
    }
    note = (
        "On validation pairs, how far the difference of a label's class means moves the answers "
        "that go by each label: 1 is all the way to the other answer. The place is chosen where "
        "each moves its own most and the other least. The vectors are turned only there."
    )
    if points:
        chart = charts.curves(points, "layer", "share of the way")
        page.figure("places", "Where each label can be written", chart, note)
