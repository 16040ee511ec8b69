"""The tables of a surgery report."""

from collections.abc import Mapping, Sequence
from typing import Any

from eval.studies.surgery.analysis import Results, across_seeds, grouped
from eval.studies.surgery.criteria import CRITERIA, verdicts
from eval.studies.surgery.plots import DOUBT_NAMES
from relay_runs.cells import number, signed
from relay_runs.report import Table

_SEEDS = "Means over training seeds, with 95% intervals across them."
_DECODING = {
    "twin_accuracy": "twin accuracy",
    "memoryless_twin_accuracy": "control: twin accuracy without memory",
    "task": "held-out episodes solved",
    "twin": "control: by the memoryless twin",
    "auroc": "AUROC at the choice",
    "calibration_error": "calibration error",
    "untrained_auroc": "control: AUROC in the untrained network",
    "clock_auroc": "control: AUROC from time and position",
    "pixels_auroc": "control: AUROC from the frame's pixels",
    "shuffled_accuracy": "control: mean accuracy with shuffled labels",
    "removed_accuracy": "accuracy with the subspace removed",
    "removed_nonlinear_accuracy": "the same, by a small network",
}
_FLIPS = {
    "late swap": "swap at the choice",
    "late swap h": "... in h alone",
    "late swap c": "... in c alone",
    "late one direction": "... along one direction",
    "late donor": "... to a donor's values",
    "late random": "control: random, same norm and rank",
    "late random disturbs": "... changes any action",
    "late motor": "control: motor push, same norm",
    "early swap": "early swap",
    "early swap h": "... in h alone",
    "early swap c": "... in c alone",
    "early random": "control: early random",
    "early motor": "control: early motor push",
    "clamped swap": "clamped swap",
    "clamped random": "control: random on the same steps",
    "locality": "same-fact donor: actions unchanged",
    "equivalence": "swapped: actions of the paired world",
}
_DOUBTS = {
    f"{timing} {edit}{suffix}": f"{when}{name}" if not suffix else text
    for timing, when in (("late", ""), ("early", "early, "))
    for edit, name in DOUBT_NAMES.items()
    for suffix, text in (
        ("", ""),
        (" errs", "... takes a wrong arm")
        if edit == "midpoint"
        else (" rho", "... Spearman's rho"),
    )
}
_EVIDENCE = {
    "obeys": "required: guesses wrong, reverts and succeeds",
    "late recovers": "edited: reverts and succeeds",
    "early recovers": "edited early: reverts and succeeds",
    "misled recovers": "unedited, false cue: reverts and succeeds",
    "late turns informative": "edited: turns at an informative re-cue",
    "late turns confirming": "control: at one that agrees with the edit",
    "late turns neutral": "control: at a neutral marker",
    "late turns absent": "control: with no re-cue",
}
_TABLES = {
    "Decoding the belief": (
        _DECODING,
        "Probes are fitted on other layouts than they are scored on.",
    ),
    "Flipping the choice": (
        _FLIPS,
        "The share of edits toward another class after which the agent chooses that class. Early "
        "is three steps before the choice. A random edit on many steps adds up, and a swap does "
        "not.",
    ),
    "U: from uncertainty to scouting": (
        _DOUBTS,
        "The share of cued episodes with scouting, at full strength; rho is against the strength, "
        "and 0 for a flat curve.",
    ),
    "E: from evidence to reversion": (_EVIDENCE, "Of the episodes that went down a wrong arm."),
}


def certificate_tables(results: Results) -> list[Table]:
    groups = grouped(results, "world", "core")
    columns = [" ".join(key) for key in groups]
    marks = [[verdicts(found) for found in group.values()] for group in groups.values()]

    def met(own: Sequence[Mapping[str, bool]], name: str) -> str:
        return (
            f"{sum(seed[name] for seed in own)}/{len(own)}" if all(name in o for o in own) else "-"
        )

    rows = [
        [f"{criterion.title} {criterion.rule}", *(met(own, criterion.measure) for own in marks)]
        for criterion in CRITERIA
    ]
    rows = [row for row in rows if set(row[1:]) != {"-"}]
    note = "How many training seeds meet each criterion."
    tables = [Table("The certificate", ("criterion", *columns), rows, note, headline=True)]
    for title, (lines, note) in _TABLES.items():
        measured = [
            [text, *(number(across_seeds(group.values(), name)) for group in groups.values())]
            for name, text in lines.items()
            if any(name in found for found in results.values())
        ]
        if measured:
            tables.append(Table(title, ("measure", *columns), measured, f"{note} {_SEEDS}"))
    return tables


def contrast_table(contrasts: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        [row["measure"], row["against"], signed(row["change"]), number(row["p"], ".2g")]
        for row in contrasts
    ]
    note = (
        "Paired by trained model; late is at the choice. The first is the primary contrast, and "
        "the other p-values are corrected by Holm's method."
    )
    return Table("Contrasts", ("measure", "against", "difference", "p (Wilcoxon)"), rows, note)


def sweep_table(results: Results) -> Table:
    arms = next(iter(results)).fact.classes

    def by_arm(group: Results, name: str) -> str:
        shares = (
            [found[f"{name} recovers from {arm}"] for arm in arms] for found in group.values()
        )
        return "  ".join(
            "/".join("-" if s is None else f"{100 * s:.0f}" for s in own) for own in shares
        )

    rows = [
        [
            f"{core} {100 * fraction:g}%",
            " ".join(str(found["overrides"]) for found in group.values()),
            by_arm(group, "late"),
            by_arm(group, "misled"),
            *(
                round(100 * pick(found[name] or 0 for found in group.values()))
                for name, pick in (("late worst control", max), ("obeys", min), ("task", min))
            ),
        ]
        for (core, fraction), group in sorted(grouped(results, "core", "override").items())
    ]
    columns = ("models", "override episodes", "edited", "false cue", "control", "obeys", "task")
    note = (
        f"Percent of episodes that revert and succeed, seed by seed, as {'/'.join(arms)} arm; '-' "
        "where none went down that arm. The last three columns give the worst seed: turning at a "
        "control, obeying the re-cue after a guess, and the task at the model's own fraction."
    )
    return Table("The override-fraction sweep", columns, rows, note, headline=True)
