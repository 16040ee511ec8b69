"""What a probe set shows, beside its controls."""

from eval.core.episodes import world_of
from eval.report.caveats import direction, probe_warnings
from eval.report.figures import PROBE_MAP_KEY, probe_map, saved
from eval.studies.probing.apart_report import add_along, add_apart
from probes import ProbeSet
from probes.intervals import chance, intervals
from probes.probe_set import LEARNED
from relay_runs.cells import number, percent
from relay_runs.folder import Run
from relay_runs.report import Media, Report, Table


def probe_report(run: Run, headline: bool = True) -> Report:
    if run.options.get("method") == LEARNED:
        from eval.studies.probing.learned_report import learned_report  # it brings torch with it

        return learned_report(run)
    probes = ProbeSet.load(run.path)
    scores, source = probes.scores, probes.source
    layers = len({probes[site].layer for site in probes.reader.sites})
    titles = {
        "reader": f"one probe over the first {layers} layers",
        "best_site": f"the site that did best on other layouts ({probes.top[0]})",
        "top_sites": f"mean of the top {len(probes.top)} sites",
        "all_sites": f"mean of all {len(probes.probes)} sites",
        "nonlinear": "a small network on the top sites",
        "shuffled_labels": "control: top sites, shuffled labels",
        "nonlinear_shuffled": "control: that network, shuffled labels",
        "pixels": "control: raw pixels of "
        + (
            f"all {frames} frames"
            if (frames := scores.get("pixel_frames", 1)) > 1
            else "the last frame"
        ),
        "wording_alone": "control: the statement's wording alone",
        "answer": "the model's own answer",
    }
    estimates = intervals(probes)
    accuracy = {name: percent(estimate) for name, estimate in estimates.items()}
    lines = [
        {"probe": titles[n], "balanced accuracy": cell, "AUROC": number(scores.get(f"{n}_auroc"))}
        for n, cell in accuracy.items()
    ]
    label, known = _label(probes), world_of(run.options).labels.get(source.get("label", ""))
    note = (
        f"{scores['test_samples']} samples ({scores['test_true']} true) from "
        f"{len(source['families']['test'])} layout families that no fit or choice has seen. "
        "Classes weigh equally, so the majority class scores 50%; by plain accuracy it scores "
        f"{scores['majority_class']:.0%}. The 95% intervals count a family as one sample at most."
        + (f" The label says: {known.meaning}." if known else "")
    )
    findings = [
        f"Decoding {label} on held-out layouts: {accuracy['reader']} with one probe over many "
        f"sites, {accuracy['best_site']} at the site that did best on other layouts, "
        f"{accuracy['shuffled_labels']} with shuffled labels."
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
        PROBE_MAP_KEY,
    )
    report = Report(
        f"Probes: {source.get('name', 'an agent')}",
        findings,
        [Table.of(f"Probes for {label}", lines, note, headline), figure],
        {"probes": {**scores, "top": probes.top, "intervals": estimates}},
        warnings=list(probe_warnings(probes)),
    )
    above = direction(estimates["reader"], chance(probes)) > 0
    report.setting = world_of(run.options).briefing
    report.open_with(
        f"Can a probe read '{label}' from inside {source.get('name', 'the agent')}?",
        f"{'Yes' if above else 'Not clearly'}: one probe over many sites is right on "
        f"{accuracy['reader']} of held-out samples, where {chance(probes):.0%} needs no knowledge."
        + " That does not show that the agent uses it." * above
        + (f" The label says: {known.meaning}." if known else ""),
        figure if headline else None,
    )
    if run.options.get("along"):
        add_along(run, report)
    if run.options.get("apart"):
        add_apart(run, report)
    return report


def _label(probes: ProbeSet) -> str:
    label = probes.source.get("label", "the label")
    return f"which statement on {label} is true" if _is_stated(probes) else str(label)


def _is_stated(probes: ProbeSet) -> bool:
    return probes.source.get("contrast") == "statement"


def steered_sites(probes: ProbeSet) -> str:
    """How good the sites are that an edit goes to, beside what needs no belief."""
    accuracy = {name: percent(estimate) for name, estimate in intervals(probes).items()}
    cues = {
        "shuffled_labels": "shuffled labels",
        "wording_alone": "the wording alone",
        "pixels": "raw pixels",
    }
    baselines = ", ".join(
        f"{cue} {accuracy[name]}" for name, cue in cues.items() if name in accuracy
    )
    unknown = _is_stated(probes) and "wording_alone" not in accuracy
    return (
        f"The {len(probes.top)} steered sites decode {_label(probes)} at {accuracy['top_sites']} "
        f"on held-out layouts. Beside that: {baselines}."
        + " The wording alone may score above 50%; the report of these probes has that figure."
        * unknown
    )
