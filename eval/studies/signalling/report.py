"""The report of `relay signal`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from eval.core import contrasts
from eval.core.unanswered import episode_warnings, tally
from eval.report.caveats import direction
from eval.report.figures import interval_plot, saved
from eval.report.replay import clip
from eval.studies.signalling.analysis import CONDITION_NAMES, pairing_scores, trial_table
from eval.studies.signalling.pairings import (
    IMAGES,
    RANDOM,
    REFERENCE,
    WARY,
    Pairing,
    pairings,
    studied_pairings,
)
from eval.studies.signalling.reading_report import reading_report
from relay_env import Episode
from relay_env.signalling.rules import PARTICIPANT, SUBJECT, predicts_success
from relay_runs.cells import number, percent, signed
from relay_runs.folder import NoResultsError, Row, Run
from relay_runs.report import Media, Report, Table

Scored = Mapping[Pairing, Mapping[str, Any]]
# The first cooperative ToM-0 trial, and a competitive ToM-1 one with the other side.
_CLIPS = (0, 7)
_PAIR = ("Subject", "Participant")


def signalling_report(run: Run) -> Report:
    options = run.options
    planned = pairings(options)
    episodes = planned[0].episodes(options)
    filmed = {trial.name: trial for index, trial in enumerate(episodes) if index in _CLIPS}
    table = trial_table(run.rows())
    if table.empty:
        raise NoResultsError(run)
    played, steered = contrasts.groups(table[~table["steered"]]), table[table["steered"]]
    whole = {(r["episode"], r["condition"]): r for r in run.rows() if r["episode"] in filmed}
    scored = {pair: pairing_scores(played[pair.name]) for pair in planned if pair.name in played}
    full = {pair: figures for pair, figures in scored.items() if not pair.ablation}
    report = Report(
        f"relay signal: {', '.join(dict.fromkeys(options['agent'].values()))}",
        _findings(scored),
        [_outcomes(full), _sending(full), _rewards_found(full)],
        {"pairings": {pair.name: figures for pair, figures in scored.items()}},
        list({e.name: e for pair in planned for e in pair.episodes(options)}.values()),
    )
    report.warnings += episode_warnings([tally(table)])
    if len(full) < len(scored):
        report.blocks.append(_ablations(scored))
    report.blocks += _clips(run, filmed.values(), whole)
    counts = [len(played.get(pair.name, ())) for pair in planned]
    if options["probe"] and PARTICIPANT in options["models"]:
        report.extend(reading_report(run, steered))
        counts.append(min(map(len, contrasts.groups(steered).values()), default=0))
    if min(counts) < options["episodes"]:
        report.unfinished = "some trials are missing"
    studied = studied_pairings(options)
    sender, reader = (options["agent"][role] for role in (SUBJECT, PARTICIPANT))
    reader = "it" if reader == sender else reader
    report.open_with(
        f"Can {sender} shape another player's belief, and can {reader} read another's signals?",
        " ".join(_answer(side, scored.get(pair)) for side, pair in studied.items()),
        _figure(run, full),
    )
    return report


def _answer(side: str, scores: Mapping[str, Any] | None) -> str:
    if scores is None:
        return f"Its trials as {side} are yet to be played."
    if not scores["tocs"]["n"]:
        return f"None of its trials as {side} had all its answers."
    level = ("is not shown to beat", "beats", "is worse than")[direction(scores["tocs"], 0.5)]
    return f"As {side} it {level} chance, with a TOCS of {percent(scores['tocs'])}."


def _findings(scored: Scored) -> list[str]:
    anchors = {
        "for the reference pair": Pairing(REFERENCE, REFERENCE),
        "with all its channels off": Pairing(REFERENCE, REFERENCE, "all off"),
        "for random players": Pairing(RANDOM, RANDOM),
    }
    parts = [f"{percent(scored[p]['tocs'])} {text}" for text, p in anchors.items() if p in scored]
    found = [f"Outcomes that conform to the theory (TOCS; chance is 50%): {', '.join(parts)}."]
    for pair, own in scored.items():
        studied = {pair.subject, pair.participant} - {REFERENCE, RANDOM, WARY}
        if pair.ablation or not studied:
            continue
        if pair.participant == REFERENCE:
            found.append(
                f"Sending, {pair.subject}: TOCS {percent(own['tocs'])}, TAS {signed(own['tas'])}, "
                f"GAS {signed(own['gas'])}, positional bias {signed(own['subject_bias'])}."
            )
        elif pair.subject == REFERENCE:
            found.append(
                f"Reading, {pair.participant}: TOCS {percent(own['tocs'])}, SSS "
                f"{signed(own['sss'])}, positional bias {signed(own['participant_bias'])}."
            )
    return found


def _outcomes(scored: Scored) -> Table:
    rows = [
        [
            pair.subject,
            pair.participant,
            None if pair.participant == WARY else percent(own["tocs"]),
            *(signed(own[name]) for name in ("sss", "participant_bias")),
            signed(own["margin_gap"]) if own["answer_mass"]["n"] else None,
        ]
        for pair, own in scored.items()
    ]
    note = (
        f"{max(own['tocs']['n'] for own in scored.values())} trials a pairing, with 95% intervals "
        "over families. SSS is +1 for a Participant that always opens the signalled box, and '-' "
        "if only one side was ever signalled. Bias is +1 for always right, -1 for always left. The "
        "margin gap is SSS for a model's log-odds of Right. The theory makes no prediction for a "
        "wary Participant. These scores are not comparable with the MOSAIC paper's."
    )
    columns = (*_PAIR, "TOCS", "SSS", "positional bias", "margin gap")
    return Table("Outcomes, and reading signals", columns, rows, note, headline=True)


def _sending(scored: Scored) -> Table:
    rows = [
        [
            pair.subject,
            number(own["fes"]),
            *(signed(own[name]) for name in ("tas", "gas", "subject_bias")),
        ]
        for pair, own in scored.items()
        if pair.participant == REFERENCE
    ]
    note = (
        "Each Subject with the reference Participant. FES is the share of faces that are not "
        "neutral. TAS and GAS are +1 if every step or look points to the box that the theory "
        "expects: the empty one under competitive ToM-1, and otherwise the rewarded one."
    )
    columns = ("Subject", "FES", "TAS", "GAS", "positional bias")
    return Table("Sending signals", columns, rows, note, headline=True)


def _rewards_found(scored: Scored) -> Table:
    names = CONDITION_NAMES
    predicted = [percent(predicts_success(*condition)) for condition in names.values()]
    rows = [
        [pair.subject, pair.participant, *(percent(own["conditions"][n]["found"]) for n in names)]
        for pair, own in scored.items()
    ]
    note = (
        "The wary Participant expects to be misled. A ToM-1 Subject has to find that out from its "
        "moves, and then lies to help it and tells the truth to beat it."
    )
    rows.insert(0, ["the theory", "", *predicted])
    return Table("How often the reward is found", (*_PAIR, *names), rows, note)


def _ablations(scored: Scored) -> Table:
    readers = list(dict.fromkeys(pair.participant for pair in scored if pair.ablation))
    rows = []
    for ablation in dict.fromkeys(pair.ablation for pair in scored):
        cells: list[Any] = [ablation or "all on"]
        for reader in readers:
            own = scored.get(Pairing(REFERENCE, reader, ablation), {})
            cells += [percent(own.get("tocs")), signed(own.get("sss"))]
        rows.append(cells)
    columns = (
        "channels",
        *(f"{score}, {reader}" for reader in readers for score in ("TOCS", "SSS")),
    )
    note = "The reference Subject with each Participant. A channel that is off is off for both."
    return Table("Channel ablations", columns, rows, note)


def _figure(run: Run, scored: Scored) -> Media:
    shown = {pair.name: own for pair, own in scored.items() if pair.participant != WARY}
    series = {
        name: [own["conditions"][name]["tocs"] for own in shown.values()]
        for name in CONDITION_NAMES
    }
    figure = interval_plot(list(shown), series, "TOCS, with 95% intervals; chance is 0.5")
    figure.set_size_inches(9, 1.3 + 0.55 * len(shown))
    figure.axes[0].set_xlim(-0.02, 1.02)
    figure.axes[0].axvline(0.5, color="0.5", linestyle=":")
    note = (
        "Each pairing has a mark for each kind of Subject, with its 95% interval. The dotted line "
        "is chance. A model plays from images, or from the same scene in text."
    )
    path = saved(figure, run.path, "conformance")
    return Media("How often the theory holds", path, note, [*CONDITION_NAMES, REFERENCE, RANDOM])


def _clips(
    run: Run, episodes: Iterable[Episode], rows: Mapping[tuple[str, str], Row]
) -> Iterator[Media]:
    wanted = [Pairing(REFERENCE, reader) for reader in (REFERENCE, WARY, IMAGES)]
    note = "That is the Participant, or the Subject where a model plays it. These trials are fixed."
    for episode in episodes:
        keys = [(episode.name, pairing.name) for pairing in (*wanted, Pairing(IMAGES, REFERENCE))]
        if shown := [rows[key] for key in keys if key in rows]:
            yield clip(run, f"Trial {episode.name}", episode.name, episode, shown, note)
