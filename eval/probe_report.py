"""What a probe set shows, beside its controls."""

from pathlib import Path

from eval.figures import probe_map, saved
from probes import ProbeSet
from relay_runs.report import Media, Report, Table


def probe_report(folder: Path, headline: bool = True) -> Report:
    probes = ProbeSet.load(folder)
    scores, source = probes.scores, probes.source
    layers = len({probes[site].layer for site in probes.reader.sites})
    lines = {
        "reader": f"one probe over the first {layers} layers",
        "best_site": f"best site ({probes.top[0]})",
        "top_sites": f"mean of the top {len(probes.top)} sites",
        "all_sites": f"mean of all {len(probes.probes)} sites",
        "nonlinear": "a small network on the top sites",
        "shuffled_labels": "control: top sites, shuffled labels",
        "nonlinear_shuffled": "control: that network, shuffled labels",
        "pixels": "control: raw pixels of the last frame",
        "answer": "the model's own answer",
    }
    rows = [
        [
            text,
            f"{scores[name]:.1%}",
            f"{scores[f'{name}_auroc']:.2f}" if f"{name}_auroc" in scores else "-",
        ]
        for name, text in lines.items()
        if name in scores
    ]
    rows.append(["control: majority class", "50.0%", "-"])
    label = (
        "which statement is true"
        if source.get("contrast") == "statement"
        else source.get("label", "the label")
    )
    note = (
        f"{scores['test_samples']} samples ({scores['test_true']} true) from "
        f"{len(source['families']['test'])} layout families that no fit or choice has seen. "
        "Classes weigh equally; by plain accuracy the majority class scores "
        f"{scores['majority_class']:.0%}."
    )
    findings = [
        f"Decoding {label} on held-out layouts: {scores['reader']:.1%} with one probe over many "
        f"sites, {scores['best_site']:.1%} at the best site, {scores['shuffled_labels']:.1%} with "
        "shuffled labels."
    ]
    if "pixels" in scores:
        findings[0] += (
            f" Raw pixels give {scores['pixels']:.1%}; while the fact is in view, a probe may "
            "be reading perception and not memory."
        )
    if "answer_auroc" in scores:
        findings.append(
            f"On the same clips the unedited model says Yes {scores['answer_yes']:.0%} of the "
            f"time, and its margin tracks the label at AUROC {scores['answer_auroc']:.2f} (0.5 is "
            "chance)."
        )
    table = Table(
        f"Probes for {label}", ("probe", "balanced accuracy", "AUROC"), rows, note, headline
    )
    figure = Media(
        "Probes by layer and head",
        saved(probe_map(probes), folder, "probes"),
        "Dots mark the steered sites, which were chosen on other layouts.",
    )
    return Report(
        f"Probes: {source.get('name', 'an agent')}",
        findings,
        [table, figure],
        {"probes": {**scores, "top": probes.top}},
    )
