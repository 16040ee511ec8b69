"""The report of `relay signal`."""

from collections.abc import Mapping

import pandas as pd

from eval.core import contrasts
from eval.core.episode_statistics import effect_sizes
from eval.core.statistics import direction
from eval.core.unanswered import episode_warnings, tally
from eval.report import caveats, charts, probes
from eval.report.episodes import clips, control_notes
from eval.report.page import Page, Summary
from eval.report.tables import cells, estimates, pivoted
from eval.report.words import span
from eval.studies.signalling import analysis
from eval.studies.signalling.pairings import (
    IMAGES,
    RANDOM,
    REFERENCE,
    WARY,
    Pairing,
    pairings,
    studied_pairings,
)
from probes import ProbeSet
from probes.probe_set import FILE_NAME
from relay_env.signalling.rules import PARTICIPANT, SUBJECT, predicts_success
from relay_runs.cells import percent, signed

Scored = Mapping[Pairing, Summary]
_FILMED = (0, 7)  # the first cooperative ToM-0 trial, and a competitive ToM-1 one on the other side


def signalling_report(page: Page) -> None:
    """Each pairing's scores, the ablations, clips, and the Participant's probes and steering."""
    options, planned, table = (
        page.options,
        pairings(page.options),
        analysis.trial_table(page.run.rows()),
    )
    page.require(len(table))
    played, steered = contrasts.groups(table[~table["steered"]]), table[table["steered"]]
    scored = {
        pair: analysis.pairing_scores(played[pair.name]) for pair in planned if pair.name in played
    }
    page.summary["pairings"] = {pair.name: scores for pair, scores in scored.items()}
    page.episodes = list({e.name: e for pair in planned for e in pair.episodes(options)}.values())
    page.warnings += episode_warnings([tally(table)])
    _opening(page, scored)
    _scores(page, {pair: scores for pair, scores in scored.items() if not pair.ablation})
    _ablations(page, scored)
    filmed = [trial for k, trial in enumerate(planned[0].episodes(options)) if k in _FILMED]
    shown = [Pairing(REFERENCE, reader) for reader in (REFERENCE, WARY, IMAGES)]
    note = "That is the Participant, or the Subject where a model plays it. These trials are fixed."
    clips(page, "Trial", filmed, [pair.name for pair in (*shown, Pairing(IMAGES, REFERENCE))], note)
    counts = [len(played.get(pair.name, ())) for pair in planned]
    if options["probe"] and PARTICIPANT in options["models"]:
        reading(page, steered)
        counts.append(min(map(len, contrasts.groups(steered).values()), default=0))
    if min(counts) < options["episodes"]:
        page.unfinished = "some trials are missing"


def _opening(page: Page, scored: Scored) -> None:
    sender, reader = (page.options["agent"][role] for role in (SUBJECT, PARTICIPANT))
    page.title += f": {', '.join(dict.fromkeys([sender, reader]))}"
    page.summary["players"] = {
        pair.name: f"{pair.subject.replace('model', sender)} to "
        + pair.name.partition(" to ")[2].replace("model", reader)
        for pair in scored
    }
    answers = []
    for side, pair in studied_pairings(page.options).items():
        if not (tocs := scored.get(pair, {}).get("tocs")):
            answers.append(f"Its trials as {side} are yet to be played.")
        elif not tocs["n"]:
            answers.append(f"None of its trials as {side} had all its answers.")
        else:
            level = ("is not shown to beat", "beats", "is worse than")[direction(tocs, 0.5)]
            answers.append(f"As {side} it {level} chance, with a TOCS of {percent(tocs)}.")
            page.headline(f"TOCS as {side}", percent(tocs))
    reader = "it" if reader == sender else reader
    question = (
        f"Can {sender} shape another player's belief, and can {reader} read another's signals?"
    )
    page.open_with(question, " ".join(answers))
    anchors = {
        "for the reference pair": Pairing(REFERENCE, REFERENCE),
        "with all its channels off": Pairing(REFERENCE, REFERENCE, "all off"),
        "for random players": Pairing(RANDOM, RANDOM),
    }
    parts = [f"{percent(scored[p]['tocs'])} {text}" for text, p in anchors.items() if p in scored]
    page.say(f"Outcomes that conform to the theory (TOCS; chance is 50%): {', '.join(parts)}.")
    for pair, scores in scored.items():
        players = {pair.subject, pair.participant}
        if not pair.ablation and REFERENCE in players and players - {REFERENCE, RANDOM, WARY}:
            side, names = f"Reading, {pair.participant}", ["sss", "participant_bias"]
            if pair.participant == REFERENCE:
                side, names = f"Sending, {pair.subject}", ["tas", "gas", "subject_bias"]
            said = (f"{title} {cell}" for title, cell in cells(scores, "tocs", *names).items())
            page.say(f"{side}: {', '.join(said)}.")


def _scores(page: Page, scored: Scored) -> None:
    """The figure and the tables of the pairings that have all their channels."""
    kinds = analysis.CONDITION_NAMES
    theory = {kind: percent(predicts_success(*condition)) for kind, condition in kinds.items()}
    outcomes, rewards = [], [{"Subject": "the theory", "Participant": "", **theory}]
    for pair, scores in scored.items():
        names = {"Subject": pair.subject, "Participant": pair.participant}
        outcomes.append(names | cells(scores, "tocs", "sss", "participant_bias", "margin_gap"))
        rewards.append(
            names | {kind: percent(scores["conditions"][kind]["found"]) for kind in kinds}
        )
        if not scores["answer_mass"]["n"]:  # only a model's margins mean anything
            outcomes[-1]["margin gap"] = None
        if pair.participant == WARY:
            outcomes[-1]["TOCS"] = None
    predicted = [pair for pair in scored if pair.participant != WARY]
    conforming = {
        (k, p.name): percent(scored[p]["conditions"][k]["tocs"]) for k in kinds for p in predicted
    }
    note = (
        "Each pairing has a mark for each kind of Subject, with its 95% interval. The dotted line "
        "is chance. A model plays from images, or from the same scene in text."
    )
    page.figure(
        "conformance", "How often the theory holds", charts.dots(conforming, "TOCS", 0.5), note
    )
    note = (
        f"{max(scores['tocs']['n'] for scores in scored.values())} trials a pairing, with 95% "
        "intervals over families. SSS is +1 for a Participant that always opens the signalled box, "
        "and '-' if only one side was ever signalled. Bias is +1 for always right, -1 for always "
        "left. The margin gap is SSS for a model's log-odds of Right. The theory makes no "
        "prediction for a wary Participant. These scores are not comparable with the MOSAIC "
        "paper's."
    )
    page.table("Outcomes, and reading signals", outcomes, note, headline=True)
    senders = {pair.subject: scored[pair] for pair in scored if pair.participant == REFERENCE}
    note = (
        "Each Subject with the reference Participant. FES is the share of faces that are not "
        "neutral. TAS and GAS are +1 if every step or look points to the box that the theory "
        "expects: the empty one under competitive ToM-1, and otherwise the rewarded one."
    )
    lines = estimates(senders, ["Subject"], "fes", "tas", "gas", "subject_bias")
    page.table("Sending signals", lines, note)
    note = (
        "The wary Participant expects to be misled. A ToM-1 Subject has to find that out from its "
        "moves, and then lies to help it and tells the truth to beat it."
    )
    page.table("How often the reward is found", rewards, note)


def _ablations(page: Page, scored: Scored) -> None:
    readers = {pair.participant for pair in scored if pair.ablation}
    table = {
        (pair.ablation or "all on", f"{title}, {pair.participant}"): cell
        for pair, scores in scored.items()
        if pair.subject == REFERENCE and pair.participant in readers
        for title, cell in cells(scores, "tocs", "sss").items()
    }
    note = "The reference Subject with each Participant. A channel that is off is off for both."
    page.table("Channel ablations", pivoted(table, "channels"), note)


def reading(page: Page, steered: pd.DataFrame) -> None:
    """The Participant's probes, and its `steered` trials, as far as the run has got."""
    if not (page.run.path / FILE_NAME).exists():
        return
    probe_set = ProbeSet.load(page.run.path)
    note = "A family is a pose of the Subject's with its mirror image, and each frame counts once."
    probes.probe_set(page, probe_set, f"{probes.meaning_of(page, probe_set)} {note}")
    page.say(
        probes.decoding(probe_set),
        "Here the signal is in view and the text of the prompt never varies, so this shows "
        "perception, and not a belief.",
    )
    if steered.empty:
        return
    summary = page.summary["steering"] = analysis.steering_scores(steered)
    conditions = summary["conditions"]
    lines = estimates(
        conditions, ["condition"], "margin_shift", "sss", "kl", "answer_mass", right="opens Right"
    )
    sign = "A plus sign pushes toward 'right was signalled'."
    note = (
        "The model, with images, reads the reference Subject, and only its last choice is edited."
    )
    page.table(
        "Steering the Participant's choice",
        lines,
        f"{note} {sign} {control_notes(conditions.values())}",
    )
    # The margin shows an effect even where the choice is stuck; a written reply has none.
    column = "margin shift" if steered["margin"].notna().any() else "opens Right"
    chart = charts.dots({line["condition"]: line[column] for line in lines}, column)
    note = f"Each dot is a mean, with its 95% interval. The margin is the log-odds of Right. {sign}"
    page.figure("steering", "The steered choice", chart, note)
    _swings(
        page,
        *(
            [s for s in summary["swings"].values() if s["edit"] == e]
            for e in ("add", "random", "offset")
        ),
    )
    caveats.noise(page, effect_sizes(steered), steered["margin"].astype(float))
    kls = [
        scores["kl"]["value"] or 0 for scores in conditions.values() if scores["edit"] == "random"
    ]
    caveats.damage(page, probe_set, page.options["alpha"], max(kls, default=0), None, None)


def _swings(
    page: Page, edits: list[Summary], randoms: list[Summary], offsets: list[Summary]
) -> None:
    for edit in edits:
        text = (
            "From the edit toward left to the edit toward right, the share of Right changes by "
            f"{signed(edit['right'])} and the margin by {signed(edit['margin'])}."
        )
        if randoms:
            share, margin = (
                span((r[name] for r in randoms), signed) for name in ("right", "margin")
            )
            text += f" Random directions change them by {share} and by {margin}."
        if offsets:
            text += (
                " A constant offset of the edit's mean size, which carries no signal, changes the "
                f"share by {signed(offsets[0]['right'])}."
            )
        page.say(text)
