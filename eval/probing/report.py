"""What a probe set shows, beside its controls."""

from eval.reporting.figures import probe_map, saved
from probes import ProbeSet
from relay_runs.cells import number, percent
from relay_runs.folder import Run
from relay_runs.report import Media, Report, Table


def probe_report(run: Run, headline: bool = True) -> Report:
    probes = ProbeSet.load(run.path)
    scores, source = probes.scores, probes.source
    layers = len({probes[site].layer for site in probes.reader.sites})
    titles = {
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
    accuracy = {name: percent(scores[name], 1) for name in titles if name in scores}
    lines = [
        {"probe": titles[n], "balanced accuracy": cell, "AUROC": number(scores.get(f"{n}_auroc"))}
        for n, cell in accuracy.items()
    ]
    stated = source.get("contrast") == "statement"
    label = "which statement is true" if stated else source.get("label", "the label")
    note = (
        f"{scores['test_samples']} samples ({scores['test_true']} true) from "
        f"{len(source['families']['test'])} layout families that no fit or choice has seen. "
        "Classes weigh equally, so the majority class scores 50%; by plain accuracy it scores "
        f"{scores['majority_class']:.0%}."
    )
    findings = [
        f"Decoding {label} on held-out layouts: {accuracy['reader']} with one probe over many "
        f"sites, {accuracy['best_site']} at the best site, {accuracy['shuffled_labels']} with "
        "shuffled labels."
    ]
    if "pixels" in scores:
        findings[0] += (
            f" Raw pixels give {accuracy['pixels']}; while the fact is in view, a probe may "
            "be reading perception and not memory."
        )
    if "answer_auroc" in scores:
        findings.append(
            f"On the same clips the unedited model says Yes {scores['answer_yes']:.0%} of the "
            f"time, and its margin tracks the label at AUROC {scores['answer_auroc']:.2f} (0.5 is "
            "chance)."
        )
    figure = Media(
        "Probes by layer and head",
        saved(probe_map(probes), run.path, "probes"),
        "Dots mark the steered sites, which were chosen on other layouts.",
    )
    return Report(
        f"Probes: {source.get('name', 'an agent')}",
        findings,
        [Table.of(f"Probes for {label}", lines, note, headline), figure],
        {"probes": {**scores, "top": probes.top}},
    )
