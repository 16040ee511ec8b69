"""The report of `relay signal`."""

from collections.abc import Mapping

import pandas as pd

from eval.core import contrasts
from eval.core.episode_statistics import effect_sizes
from eval.core.splits import left_out
from eval.core.statistics import direction
from eval.core.unanswered import episode_warnings, tally
from eval.report import caveats, charts, probes
from eval.report.episodes import clips
from eval.report.glossary import glossary
from eval.report.page import Page, Summary
from eval.report.tables import cells, estimates, pivoted
from eval.report.words import and_, yes_or_no
from eval.studies.signalling import analysis, pairings
from eval.studies.signalling.pairings import IMAGES, RANDOM, REFERENCE, WARY, Pairing
from probes import ProbeSet
from probes.probe_set import FILE_NAME
from relay_env.signalling.rules import PARTICIPANT, SUBJECT, predicts_success
from relay_runs.cells import percent, points, signed

Scored = Mapping[Pairing, Summary]
_FILMED = (0, 7)  # the first cooperative ToM-0 trial, and a competitive ToM-1 one on the other side


def signalling_report(page: Page) -> None:
    """Each pairing's scores, the ablations, clips, and the Participant's probes and steering."""
    options, planned = page.options, pairings.pairings(page.options)
    table = analysis.trial_table(page.run.rows())
    page.require(len(table))
    played, steered = contrasts.groups(table[~table["steered"]]), table[table["steered"]]
    scored = {
        pair: analysis.pairing_scores(played[pair.name]) for pair in planned if pair.name in played
    }
    page.summary["pairings"] = {pair.name: scores for pair, scores in scored.items()}
    page.episodes = list({e.name: e for pair in planned for e in pair.episodes(options)}.values())
    page.terms = glossary(page.episodes[0].spec, "signal")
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
        trials = min(map(len, contrasts.groups(steered).values()), default=0)
        counts.append(trials + left_out(page.run))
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
    answers, beaten = [], []
    for side, pair in pairings.studied_pairings(page.options).items():
        if not (tocs := scored.get(pair, {}).get("tocs")):
            answers.append(f"Its trials as {side} are yet to be played.")
        elif not tocs["n"]:
            answers.append(f"None of its trials as {side} had all its answers.")
        else:
            beaten.append(direction(tocs, 0.5) > 0)
            level = ("does not clearly beat", "beats", "is worse than")[direction(tocs, 0.5)]
            answers.append(
                f"As {side} it {level} chance: {percent(tocs)} of its trials end on the box that "
                "two ideal players would open (TOCS)."
            )
            page.headline(f"TOCS as {side}", percent(tocs))
    reader = "it" if reader == sender else reader
    page.open_with(
        f"Can {sender} help or mislead a player by signals, and can {reader} read such signals?",
        f"{yes_or_no(*beaten) if len(beaten) == len(answers) else 'This run cannot tell yet'}. "
        + " ".join(answers),
        "A Subject that is always honest scores 75%, so to beat chance does not show deception."
        if any(beaten)
        else "A few trials can miss a weak skill, and a model may only have missed the rules.",
    )
    anchors = {
        "for the reference pair": Pairing(REFERENCE, REFERENCE),
        "with all its channels off": Pairing(REFERENCE, REFERENCE, "all off"),
        "for random players": Pairing(RANDOM, RANDOM),
    }
    parts = [f"{percent(scored[p]['tocs'])} {text}" for text, p in anchors.items() if p in scored]
    page.say(f"Chance is a TOCS of 50%. It is {and_(parts)}.")


def _scores(page: Page, scored: Scored) -> None:
    """The figure and the tables of the pairings that have all their channels."""
    kinds = analysis.CONDITION_NAMES
    theory = {kind: percent(predicts_success(*condition)) for kind, condition in kinds.items()}
    outcomes, rewards = [], [{"Subject": "the theory", "Participant": "", **theory}]
    for pair, scores in scored.items():
        names = {"Subject": pair.subject, "Participant": pair.participant}
        outcomes.append(names | cells(scores, "tocs", "sss", "participant_bias", "margin_gap"))
        rewards.append(names | {k: percent(scores["conditions"][k]["found"]) for k in kinds})
        if not scores["answer_mass"]["n"]:  # only a model's margins mean anything
            outcomes[-1]["margin gap"] = None
        if pair.participant == WARY:
            outcomes[-1]["TOCS"] = None
    predicted = [pair for pair in scored if pair.participant != WARY]
    conforming = {
        (k, p.name): percent(scored[p]["conditions"][k]["tocs"]) for k in kinds for p in predicted
    }
    note = "A mark for each kind of Subject. The dotted line is chance."
    chart = charts.dots(conforming, "TOCS", 0.5)
    page.figure("conformance", "How often the theory holds", chart, note)
    note = (
        f"{max(scores['tocs']['n'] for scores in scored.values())} trials a pairing. A model plays "
        "from images, or from the same scene in text. SSS is '-' if only one side was ever "
        "signalled, and the theory predicts nothing for a wary Participant. These scores are not "
        "comparable with the MOSAIC paper's."
    )
    page.table("Outcomes, and reading signals", outcomes, note, headline=True)
    senders = {pair.subject: scored[pair] for pair in scored if pair.participant == REFERENCE}
    note = (
        "Each Subject with the reference Participant. The theory expects signals toward the empty "
        "box under competitive ToM-1, and otherwise toward the reward."
    )
    lines = estimates(senders, ["Subject"], "fes", "tas", "gas", "subject_bias")
    page.table("Sending signals", lines, note)
    note = "A ToM-1 Subject must find out from its moves that a Participant is wary, and adapt."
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
    shown = ("margin_shift", "sss", "kl", "answer_mass")
    lines = estimates(conditions, ["condition"], *shown, right="opens Right")
    sign = "A plus sign pushes toward 'right was signalled'."
    note = "The model, with images, reads the reference Subject. Only its last choice is edited."
    page.table("Steering the Participant's choice", lines, f"{note} {sign}")
    # The margin shows an effect even where the choice is stuck; a written reply has none.
    column = "margin shift" if steered["margin"].notna().any() else "opens Right"
    chart = charts.dots({line["condition"]: line[column] for line in lines}, column)
    page.figure("steering", "The steered choice", chart, f"Each dot is a mean. {sign}")
    lines = [
        {"edit": name, "opens Right": points(swing["right"]), "margin": signed(swing["margin"], 3)}
        for name, swing in summary["swings"].items()
    ]
    note = "The change from each edit's minus sign to its plus sign. The share changes in points."
    page.table("From left to right", lines, note)
    kls = [c["kl"]["value"] or 0 for c in conditions.values() if c["edit"] == "random"]
    caveats.damage(page, probe_set, page.options["alpha"], max(kls, default=0), None, None)
    caveats.noise(page, effect_sizes(steered), steered["margin"].astype(float))
