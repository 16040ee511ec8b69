"""Sections on what can make a figure mislead: rounding, damage, and missing answers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eval.core.unanswered import counted, sentence
from eval.report.page import Page
from eval.report.words import listed
from probes import ProbeSet
from relay_runs.files import read_json
from relay_runs.folder import Row, Run

TOO_SMALL = "too small to measure in this dtype"
_STORED_DIGITS = 1e-6  # rows keep margins to six places
_TOO_LONG = 3.0  # times the length of the activations that an edit is added to
_DISORDER = 1.0  # nats of KL under a random edit
_LOST_MASS = 0.5  # of the probability that the unedited model puts on the answers


def noise_of(run: Run) -> dict[str, Any]:
    """The run's noise floor, which is empty if it has none. No floor is finer than the rows are."""
    if not (file := run.path / "noise.json").exists():
        return {}
    stored = read_json(file)
    effect = stored["margin"] if stored["effect"] is None else stored["effect"]
    floors = {"margin": stored["margin"], "effect": effect}
    return stored | {name: max(floor, _STORED_DIGITS) for name, floor in floors.items()}


def noise(page: Page, effects: Mapping[str, float], leads: ArrayLike) -> None:
    """The noise floor, the effects below it, and the ties.

    Args:
        effects: The size of each edit's effect on the margin.
        leads: For each answer, by how many logits the option taken led the next.
    """
    sizes = np.abs(np.asarray(leads, float))
    if not (sizes := sizes[np.isfinite(sizes)]).size:
        page.say("The answers have no margins, so no noise floor can be measured.")
        return
    if not (floor := noise_of(page.run)):
        page.say("This run has no noise floor. Its command, run again, adds one.")
        return
    ties = int((sizes <= floor["margin"]).sum())
    small = [name for name, effect in effects.items() if abs(effect) <= floor["effect"]]
    page.summary["noise"] = floor | {"ties": ties, "answers": sizes.size, "too_small": small}
    ways = "two ways and against float32" if floor["float32_compared"] else "two ways"
    page.say(
        f"Noise floor in {floor['dtype']}: rounding alone moves a margin by up to "
        f"{floor['margin']:.1g} logits, and an edit's effect by up to {floor['effect']:.1g} (on "
        f"{floor['prompts']} prompts, packed in {ways}). Ties within it: {ties} of {sizes.size} "
        "answers."
    )
    remedy = "" if floor["dtype"] == "float32" else " --dtype float32 has a lower floor."
    if small:
        page.warn(f"The effect of {listed(small)} is {TOO_SMALL}.{remedy}")
    if ties > 0.01 * sizes.size:
        page.warn(f"Rounding could have decided {ties} of the {sizes.size} answers.{remedy}")


def damage(
    page: Page, probes: ProbeSet, alpha: float, kl: float, mass: float | None, axis: str | None
) -> None:
    """Warns if an edit of strength `alpha` along the `axis` of `probes` may only be damage.

    Args:
        kl: How far random directions of the same norm move the output, in nats.
        mass: The probability on the answers, as a share of the unedited model's.
    """
    sites = [probes[site] for site in probes.top]
    natural = np.sqrt(sum(float(site.centre @ site.centre) + site.scale**2 for site in sites))
    times = abs(alpha) * np.linalg.norm([site.scale for site in sites]) / (natural or 1)
    times = 0 if probes.outside else times  # a user's vectors come without activations
    signs = {
        f"the edit is {times:.2g} times as long as the activations": times > _TOO_LONG,
        f"random edits move the output by {kl:.2g} nats": kl > _DISORDER,
        "the model no longer gives one of the answers": mass is not None and mass < _LOST_MASS,
    }
    if seen := "; ".join(sign for sign, holds in signs.items() if holds):
        along = f"Along {axis}: " if axis else ""
        page.warn(f"{along}At alpha {alpha:g} the effect may be damage, and not a belief: {seen}.")


def unanswered(page: Page, rows: Sequence[Row], consequence: str) -> Mapping[str, int]:
    """Warns of the questions in `rows` that got no answer, and returns their counts by cause."""
    if faults := counted(rows):
        page.warn(f"{sentence(faults, len(rows))} {consequence}")
    return faults
