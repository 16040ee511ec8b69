"""The slot-and-router test on the page. The bounds for finding a part are set here."""

from typing import Any

import pandas as pd

from eval.core import contrasts
from eval.report import charts
from eval.report.page import Page, Summary
from eval.report.tables import cells, leaves, pivoted
from eval.studies.stories.folder import CONTROLS, SIGNATURES, SLOTS, best_layer
from relay_env.stories.donors import FRAMES, OUTCOMES
from relay_runs.cells import percent
from relay_runs.files import read_json
from relay_runs.frames import frame_of

ABLE = 0.75  # of the unedited answers must be right before a swap's outcome means anything
MOST = 0.5  # the lower bound of a part's outcome must pass this under both questions


def slot_sections(page: Page) -> str:
    """Adds the test, and returns what it found, if the run has it."""
    rows = frame_of(page.run.rows(SLOTS), "pair")
    page.expect(rows["pair"].nunique(), page.options["swapped_stories"], "stories with donors")
    rows = contrasts.complete(rows, "pair", ("question", "condition"))
    if not (routes := {name: _figures(r) for name, r in contrasts.groups(rows, "route").items()}):
        return ""
    searches = map(read_json, (page.run.path / SLOTS).glob("*.json"))
    tried = [{name: s[name] for name in ("part", "layer", "validation")} for s in searches]
    tried.sort(key=lambda search: (search["part"] != "slot", search["layer"]))
    layers = {p: best_layer([s for s in tried if s["part"] == p])["layer"] for p in SIGNATURES}
    page.summary["slot_and_router"] = {"routes": routes, "layers": layers, "search": tried}
    shares = leaves({route: figures["shares"] for route, figures in routes.items()}, 4)
    bars, table = {}, {}
    for (route, swap, frame, outcome), share in shares.items():
        bars[f"{route} belief, asked about {frame}", outcome, swap] = percent(share)
        if outcome in SIGNATURES.values():
            table[route, swap, f"asked {frame}: {outcome}"] = percent(share)
    note = (
        "Each story holds a false belief. Its donor has two other places, and is asked the other "
        "question. A slot gives the donor's value and keeps the frame; a router gives the other "
        "frame and brings no value. The slot is swapped at the story's tokens and fitted on the "
        "belief question alone; the router is swapped at the question's tokens. Wrong position is "
        "the same subspace at the other tokens, and random an equal change in a random subspace."
    )
    page.figure("slots", "What each swap does", charts.bars(bars, "share of answers"), note)
    page.table("Slot and router", pivoted(table, "belief", "swap"), "Shares of held-out answers.")
    lines = [
        cells(search, "part", "layer", validation="follows the swap")
        | {"chosen": "yes" if layers[search["part"]] == search["layer"] else "no"}
        for search in tried
    ]
    note = "On validation stories. The search goes from late to early, until a layer works."
    page.table("The search for slot and router", lines, note)
    return " ".join(_parts_found(route, figures, layers) for route, figures in routes.items())


def _figures(rows: pd.DataFrame) -> dict[str, Any]:
    """Of one route: the `shares` by condition, question and outcome, and the parts `found`."""
    rows = rows.assign(**{outcome: rows["outcome"] == outcome for outcome in OUTCOMES})
    shares = {
        condition: {
            frame: {outcome: contrasts.rate(asked, outcome) for outcome in OUTCOMES}
            for frame, asked in contrasts.groups(swapped, "question").items()
        }
        for condition, swapped in contrasts.groups(rows).items()
    }

    def shows(part: str, frame: str) -> bool:
        """Most answers show the part's outcome, and more than under its controls."""
        names = (part, *(f"{part}, {control}" for control in CONTROLS))
        swap, *controls = (percent(shares[name][frame][SIGNATURES[part]]) for name in names)
        return (swap.low or 0) > max(MOST, *(control.value or 0 for control in controls))

    able = all((shares["none"][frame]["unchanged"]["value"] or 0) >= ABLE for frame in FRAMES)
    parts = {part: all(shows(part, frame) for frame in FRAMES) for part in SIGNATURES}
    return {"shares": shares, "found": parts if able else None}


def _parts_found(route: str, figures: Summary, layers: Summary) -> str:
    def both(condition: str, outcome: str) -> str:
        shares = (figures["shares"][condition][frame][outcome]["value"] for frame in FRAMES)
        return "{:.0%} of the answers about the belief and {:.0%} about reality".format(*shares)

    if figures["found"] is None:
        return (
            f"For {route} beliefs the slot-and-router test says nothing: with no swap, only "
            f"{both('none', 'unchanged')} are right, and it takes {ABLE:.0%} of each."
        )
    said = [
        f"{'a' if figures['found'][part] else 'no'} {part} is found (at layer {layers[part]}, the "
        f"{outcome} in {both(part, outcome)})"
        for part, outcome in SIGNATURES.items()
    ]
    return f"For {route} beliefs {', and '.join(said)}."
