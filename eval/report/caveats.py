"""What can make a figure mislead: rounding, edits that wreck the agent, and probes at chance."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eval.core.statistics import direction as direction
from probes import ProbeSet
from probes.intervals import chance, intervals
from relay_runs.cells import percent
from relay_runs.files import read_json
from relay_runs.folder import Run
from relay_runs.report import Report

TOO_SMALL = "too small to measure in this dtype"
_STORED_DIGITS = 1e-6  # rows keep margins to six places
_TOO_LONG = 3.0  # times the length of the activations that an edit is added to
_DISORDER = 1.0  # nats of KL under a random edit
_LOST_MASS = 0.5  # of the probability that the unedited model puts on the answers


def noise_of(run: Run) -> dict[str, Any] | None:
    """The run's noise floor, if it has one. No floor is finer than the rows are."""
    if not (file := run.path / "noise.json").exists():
        return None
    noise = read_json(file)
    effect = noise["margin"] if noise["effect"] is None else noise["effect"]
    floors = {"margin": noise["margin"], "effect": effect}
    return noise | {name: max(floor, _STORED_DIGITS) for name, floor in floors.items()}


def listed(names: Sequence[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"'{name}'" for name in names[:most]) + more


def noise_report(run: Run, effects: Mapping[str, float], leads: ArrayLike) -> Report:
    """The noise floor, the effects below it, and the ties.

    Args:
        effects: The size of each edit's effect on the margin.
        leads: For each answer, by how many logits the option taken led the next.
    """
    sizes = np.abs(np.asarray(leads, float))
    if not (sizes := sizes[np.isfinite(sizes)]).size:
        return Report(findings=["The answers have no margins, so no noise floor can be measured."])
    if (noise := noise_of(run)) is None:
        return Report(warnings=["This run has no noise floor. Its command, run again, adds one."])
    ties = int((sizes <= noise["margin"]).sum())
    small = [name for name, effect in effects.items() if abs(effect) <= noise["effect"]]
    finding = (
        f"Noise floor in {noise['dtype']}: rounding alone moves a margin by up to "
        f"{noise['margin']:.1g} logits, and an edit's effect by up to {noise['effect']:.1g} (on "
        f"{noise['prompts']} prompts, packed in two ways"
        f"{' and against float32' * noise['float32_compared']}). Ties within it: {ties} of "
        f"{sizes.size} answers."
    )
    remedy = "" if noise["dtype"] == "float32" else " --dtype float32 has a lower floor."
    warnings = [f"The effect of {listed(small)} is {TOO_SMALL}.{remedy}"] * bool(small)
    if ties > 0.01 * sizes.size:
        warnings.append(f"Rounding could have decided {ties} of the {sizes.size} answers.{remedy}")
    counts = {"ties": ties, "answers": sizes.size, "too_small": small}
    return Report(findings=[finding], summary={"noise": noise | counts}, warnings=warnings)


def damage(
    probes: ProbeSet, alpha: float, random_kl: float | None, kept_mass: float | None
) -> str | None:
    """Why an edit of this strength cannot be told from damage, if so.

    Args:
        random_kl: How far random directions of the same norm move the output, in nats.
        kept_mass: The probability on the answers, as a share of the unedited model's.
    """
    sites = [probes[site] for site in probes.top]
    natural = np.sqrt(sum(float(site.centre @ site.centre) + site.scale**2 for site in sites))
    times = abs(alpha) * np.linalg.norm([site.scale for site in sites]) / (natural or 1)
    signs = {
        f"the edit is {times:.2g} times as long as the activations": times > _TOO_LONG,
        f"random edits move the output by {random_kl or 0:.2g} nats": (random_kl or 0) > _DISORDER,
        "the model no longer gives one of the answers": kept_mass is not None
        and kept_mass < _LOST_MASS,
    }
    if not (seen := [sign for sign, holds in signs.items() if holds]):
        return None
    return f"At alpha {alpha:g} the effect may be damage, and not a belief: {'; '.join(seen)}."


def probe_warnings(
    probes: ProbeSet, name: str = "The", remedy: str = "Record more episodes"
) -> Iterator[str]:
    """`name` begins the sentence, as in "The belief"."""
    top = intervals(probes)["top_sites"]
    if top["low"] is None or top["low"] <= chance(probes):
        yield (
            f"{name} probes may be at chance: their top sites score {percent(top)}, from "
            f"{probes.scores['test_samples']} test samples ({probes.scores['test_true']} true), "
            f"and {chance(probes):.0%} needs no knowledge of the label. Edits along them may be no "
            f"better than random ones. {remedy}."
        )
