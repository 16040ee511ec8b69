"""Sections on what a probe set shows, beside its controls."""

from collections import Counter

from eval.report import charts
from eval.report.page import Page, Summary
from eval.report.words import and_
from probes import ProbeSet
from probes.intervals import chance, intervals
from relay_runs.cells import number, percent

_REMEDY = "Record more episodes"
_CUES = {
    "shuffled_labels": "shuffled labels",
    "wording_alone": "the wording alone",
    "pixels": "raw pixels",
}


def label_of(probes: ProbeSet) -> str:
    """What the probes read, in words."""
    label = str(probes.source.get("label", "the label"))
    stated = probes.source.get("contrast") == "statement"
    return f"which statement on {label} is true" if stated else label


def decoding(probes: ProbeSet) -> str:
    """The main held-out accuracies in words, beside those that need no belief."""
    score = {name: percent(estimate) for name, estimate in intervals(probes).items()}
    controls = [f"{cue} {score[name]}" for name, cue in _CUES.items() if name in score]
    text = (
        f"Probes read {label_of(probes)} at {score['top_sites']} on the top sites, where edits go, "
        f"and at {score['reader']} over many sites. The controls: {and_(controls)}."
    )
    if probes.source.get("contrast") == "statement" and "wording_alone" not in score:
        text += " The report of these probes also has the score of the wording alone."
    return text


def probe_scores(page: Page, probes: ProbeSet, note: str, others: Summary | None = None) -> None:
    """The table of held-out accuracies. `note` ends its note, and `others` are further lines."""
    scores, layers = probes.scores, {probes[site].layer for site in probes.reader.sites}
    frames = scores.get("pixel_frames", 1)
    pixels = f"all {frames} frames" if frames > 1 else "the last frame"
    titles = {
        "reader": f"one probe over the first {len(layers)} layers",
        "best_site": f"the site that did best on other families ({probes.top[0]})",
        "top_sites": f"mean of the top {len(probes.top)} sites",
        "all_sites": f"mean of all {len(probes.probes)} sites",
        "nonlinear": "a small network on the top sites",
        "shuffled_labels": "control: top sites, shuffled labels",
        "nonlinear_shuffled": "control: that network, shuffled labels",
        "pixels": f"control: raw pixels of {pixels}",
        "wording_alone": "control: the statement's wording alone",
        "answer": "the model's own answer",
    }
    page.summary["probes"] = {**scores, "top": probes.top, "intervals": intervals(probes)}
    lines = [
        {"probe": titles.get(name, name), "balanced accuracy": percent(estimate)}
        | {"AUROC": number(scores.get(f"{name}_auroc"))}
        for name, estimate in (intervals(probes) | dict(others or {})).items()
    ]
    note = (
        f"{scores['test_samples']} samples ({scores['test_true']} true) from "
        f"{len(probes.source['families']['test'])} families that no fit or choice has seen. "
        "Classes weigh equally, so the majority class scores 50%; by plain accuracy it scores "
        f"{scores['majority_class']:.0%}. The intervals count a family as one sample at most. "
        f"{note}"
    )
    page.table(f"Probes for {label_of(probes)}", lines, note.strip(), headline=True)


def meaning_of(page: Page, probes: ProbeSet) -> str:
    """What the world says that the probes' label means. It is empty if the world does not say."""
    label = page.world.labels.get(probes.source.get("label", ""))
    return f"The label says: {label.meaning}." if label else ""


def probe_map(page: Page, probes: ProbeSet, title: str = "Probes by layer and head") -> None:
    """Each site's held-out accuracy, above the same for shuffled labels."""
    in_layer: Counter[int] = Counter()
    scores, marks = {}, {}
    for site, probe in probes.probes.items():
        place = in_layer[probe.layer], probe.layer
        in_layer[probe.layer] += 1
        scores["true labels", *place] = percent(probe.test)
        scores["shuffled labels", *place] = percent(probe.shuffled)
        marks["true labels", *place] = "●" if site in probes.top else ""
    axes = "layer", "head" if probes.source.get("kind") == "head" else "site"
    chart = charts.heat_map(scores, "held-out balanced\naccuracy (%)", axes, (50, 100), marks)
    note = (
        "Each cell is one site's probe. Dark purple is chance or less, and yellow is perfect. The "
        "lower panel is the control with shuffled labels. Dots mark the top sites. They were "
        "chosen on other families than these scores come from, so other sites may score higher."
    )
    page.figure("probes", title, chart, note)


def repeats(page: Page, probes: ProbeSet, axis: str | None = None) -> str:
    """Counts test samples that the agent was also shown for fitting. Returns the probes' name."""
    name, scores = f"The {axis} probes" if axis else "The probes", probes.scores
    if count := scores.get("test_repeats"):
        total = scores["test_samples"] + scores["test_left_out"]
        met = f"{name} had met {count} of their {total} test samples in fitting."
        if scores["test_left_out"]:
            page.say(met, "Their scores leave those out.")
        else:
            page.warn(f"{met} Too few would remain, so their scores are not held out.")
    return name


def doubt(page: Page, probes: ProbeSet, axis: str | None = None, remedy: str = _REMEDY) -> None:
    """Warns of `repeats`, and if the sites that an edit along `axis` goes to may be at chance."""
    name = repeats(page, probes, axis)
    top = intervals(probes)["top_sites"]
    if top["low"] is None or top["low"] <= chance(probes):
        page.warn(
            f"{name}' top sites may be at chance: they score "
            f"{percent(top)}, from {probes.scores['test_samples']} test samples "
            f"({probes.scores['test_true']} true), and guessing or the wording alone gets "
            f"{chance(probes):.0%}. Edits along them may be no better than random ones. {remedy}."
        )


def probe_set(
    page: Page, probes: ProbeSet, note: str, others: Summary | None = None, remedy: str = _REMEDY
) -> None:
    """The `probe_scores`, the `probe_map` and any `doubt`."""
    probe_scores(page, probes, note, others)
    probe_map(page, probes)
    doubt(page, probes, remedy=remedy)
