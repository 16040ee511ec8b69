"""The slot-and-router part of the report of `relay stories`."""

from collections.abc import Mapping
from typing import Any

from eval.report.figures import saved
from eval.studies.stories.analysis import ABLE, FRAMES, SIGNATURES, best_layer, swap_table
from eval.studies.stories.folder import SLOTS
from eval.studies.stories.plots import swap_bars
from relay_runs.cells import percent
from relay_runs.files import read_json
from relay_runs.folder import Run
from relay_runs.report import Media, Report, Table

_NOTE = (
    "Each story holds a false belief. Its donor has two other places, and is asked the other "
    "question. A slot gives the donor's value and keeps the frame; a router gives the other frame "
    "and brings no value. The slot is swapped at the story's tokens and fitted on the belief "
    "question alone; the router is swapped at the question's tokens. Wrong position is the same "
    "subspace at the other tokens, and random an equal change in a random subspace."
)


def slots_report(run: Run) -> Report:
    if not (table := swap_table(run.rows(SLOTS))):
        return Report()
    searches = [read_json(file) for file in (run.path / SLOTS).glob("*.json")]
    tried = [{name: own[name] for name in ("part", "layer", "validation")} for own in searches]
    tried.sort(key=lambda own: (own["part"] != "slot", own["layer"]))
    layers = {
        p: best_layer([own for own in tried if own["part"] == p])["layer"] for p in SIGNATURES
    }
    lines = [
        {"belief": route, "swap": condition}
        | {
            f"asked {frame}: {outcome}": percent(shares[frame][outcome])
            for outcome in SIGNATURES.values()
            for frame in FRAMES
        }
        for route, own in table.items()
        for condition, shares in own["shares"].items()
    ]
    search = [
        {"part": own["part"], "layer": own["layer"], "follows the swap": percent(own["validation"])}
        | {"chosen": "yes" if layers[own["part"]] == own["layer"] else "no"}
        for own in tried
    ]
    note = "On validation stories. The search goes from late to early, until a layer works."
    blocks: list[Table | Media] = [
        Media("What each swap does", saved(swap_bars(table), run.path, "slots"), _NOTE),
        Table.of("Slot and router", lines, "Shares of held-out answers, with 95% intervals."),
        Table.of("The search for slot and router", search, note),
    ]
    findings = [_finding(route, own, layers) for route, own in table.items()]
    summary = {"slot_and_router": {"routes": table, "layers": layers, "search": tried}}
    return Report(findings=findings, blocks=blocks, summary=summary)


def _finding(route: str, own: Mapping[str, Any], layers: Mapping[str, int]) -> str:
    def both(condition: str, outcome: str) -> str:
        shares = (own["shares"][condition][frame][outcome]["value"] for frame in FRAMES)
        return "{:.0%} of the answers about the belief and {:.0%} about reality".format(*shares)

    if own["found"] is None:
        return (
            f"For {route} beliefs the slot-and-router test says nothing: with no swap, only "
            f"{both('none', 'unchanged')} are right, and it takes {ABLE:.0%} of each."
        )
    said = [
        f"{'a' if own['found'][part] else 'no'} {part} is found (at layer {layers[part]}, the "
        f"{outcome} in {both(part, outcome)})"
        for part, outcome in SIGNATURES.items()
    ]
    return f"For {route} beliefs {', and '.join(said)}."
