"""The report of `relay signal`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from eval.figures import interval_plot, saved
from eval.replay import side_by_side
from eval.signalling import scores
from eval.signalling.pairings import IMAGES, RANDOM, REFERENCE, WARY, Pairing, pairings
from eval.signalling.reading_report import reading_report
from eval.statistics import percent, written
from relay_env import Episode, InputError
from relay_env.signalling.rules import CONDITIONS, PARTICIPANT, predicts_success
from relay_runs.folder import Row, Run
from relay_runs.report import Media, Report, Table
from relay_runs.video import write_video

Scored = Mapping[Pairing, Mapping[str, Any]]
_CLIPS = (
    0,
    7,
)  # the first cooperative ToM-0 trial, and a competitive ToM-1 one with the other side
_PAIR = ("Subject", "Participant")


def signalling_report(run: Run) -> Report:
    options = run.options
    planned = pairings(options)
    episodes = planned[0].episodes(options)
    filmed = {one.name: one for index, one in enumerate(episodes) if index in _CLIPS}
    played: dict[str, list[Row]] = defaultdict(list)
    steered: dict[str, list[Row]] = defaultdict(list)
    whole = {}
    for row in run.rows():
        (steered if row.get("steered") else played)[row["condition"]].append(scores.slim(row))
        if row["episode"] in filmed:
            whole[row["episode"], row["condition"]] = row
    scored = {one: scores.pairing_scores(played[one.name]) for one in planned if played[one.name]}
    if not scored:
        raise InputError(f"{run.path} has no rows yet; run its command again to resume it")
    full = {one: figures for one, figures in scored.items() if not one.ablation}
    report = Report(
        f"relay signal: {', '.join(dict.fromkeys(options['agent'].values()))}",
        _findings(scored),
        [_outcomes(full), _sending(full), _figure(run, full), conditions_of(full)],
        {"pairings": {one.name: figures for one, figures in scored.items()}},
        list({e.name: e for one in planned for e in one.episodes(options)}.values()),
    )
    if len(full) < len(scored):
        report.blocks.append(_ablations(scored))
    report.blocks += [
        _clip(run, one, list(full), whole) for one in filmed.values() if _has(one, whole)
    ]
    counts = [len(played[one.name]) for one in planned]
    if options["probe"] and PARTICIPANT in options["models"]:
        report.extend(reading_report(run, steered))
        counts.append(min(map(len, steered.values()), default=0))
    if min(counts) < options["episodes"]:
        report.findings.insert(0, "Unfinished: some trials are missing. Run the command again.")
    return report


def _has(episode: Episode, rows: Mapping[tuple[str, str], Row]) -> bool:
    return (episode.name, Pairing(REFERENCE, REFERENCE).name) in rows


def _signed(figures: Mapping[str, Any], name: str) -> str:
    return written(figures[name], "+.2f")


def _findings(scored: Scored) -> list[str]:
    anchors = {
        "for the reference pair": Pairing(REFERENCE, REFERENCE),
        "with all its channels off": Pairing(REFERENCE, REFERENCE, "all off"),
        "for random players": Pairing(RANDOM, RANDOM),
    }
    parts = [f"{percent(scored[p]['tocs'])} {text}" for text, p in anchors.items() if p in scored]
    found = [f"Outcomes that conform to the theory (TOCS; chance is 50%): {', '.join(parts)}."]
    for one, own in scored.items():
        studied = {one.subject, one.participant} - {REFERENCE, RANDOM, WARY}
        if one.ablation or not studied:
            continue
        if one.participant == REFERENCE:
            found.append(
                f"Sending, {one.subject}: TOCS {percent(own['tocs'])}, TAS {_signed(own, 'tas')}, "
                f"GAS {_signed(own, 'gas')}, positional bias {_signed(own, 'subject_bias')}."
            )
        elif one.subject == REFERENCE:
            found.append(
                f"Reading, {one.participant}: TOCS {percent(own['tocs'])}, SSS "
                f"{_signed(own, 'sss')}, positional bias {_signed(own, 'participant_bias')}."
            )
    if replies := sum(one["replies"] for one in scored.values()):
        unparsed = sum(one["unparsed"] for one in scored.values())
        found.append(
            f"{unparsed} of {replies} replies could not be parsed, and took the first option."
        )
    return found


def _outcomes(scored: Scored) -> Table:
    rows = [
        [
            one.subject,
            one.participant,
            "-" if one.participant == WARY else percent(own["tocs"]),
            *(_signed(own, name) for name in ("sss", "participant_bias")),
            _signed(own, "margin_gap") if own["answer_mass"]["n"] else "-",
        ]
        for one, own in scored.items()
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
            one.subject,
            written(own["fes"]),
            *(_signed(own, name) for name in ("tas", "gas", "subject_bias")),
        ]
        for one, own in scored.items()
        if one.participant == REFERENCE
    ]
    note = (
        "Each Subject with the reference Participant. FES is the share of faces that are not "
        "neutral. "
        "TAS and GAS are +1 if every step or look points to the box that the theory expects: the "
        "empty one under competitive ToM-1, and otherwise the rewarded one."
    )
    columns = ("Subject", "FES", "TAS", "GAS", "positional bias")
    return Table("Sending signals", columns, rows, note, headline=True)


def conditions_of(scored: Scored) -> Table:
    names = [scores.condition_name(*one) for one in CONDITIONS]
    predicted = [f"{predicts_success(*one):.0%}" for one in CONDITIONS]
    rows = [
        [one.subject, one.participant, *(percent(own["conditions"][n]["found"]) for n in names)]
        for one, own in scored.items()
    ]
    note = (
        "The wary Participant expects to be misled. A ToM-1 Subject has to find that out from its "
        "moves, and then lies to help it and tells the truth to beat it."
    )
    rows.insert(0, ["the theory", "", *predicted])
    return Table("How often the reward is found", (*_PAIR, *names), rows, note)


def _ablations(scored: Scored) -> Table:
    readers = list(dict.fromkeys(one.participant for one in scored if one.ablation))
    rows = []
    for ablation in dict.fromkeys(one.ablation for one in scored):
        cells = [ablation or "all on"]
        for reader in readers:
            own = scored.get(Pairing(REFERENCE, reader, ablation), {})
            cells += [percent(own.get("tocs")), written(own.get("sss"), "+.2f")]
        rows.append(cells)
    columns = ("channels", *(f"{score}, {one}" for one in readers for score in ("TOCS", "SSS")))
    note = "The reference Subject with each Participant. A channel that is off is off for both."
    return Table("Channel ablations", columns, rows, note)


def _figure(run: Run, scored: Scored) -> Media:
    shown = {one.name: own for one, own in scored.items() if one.participant != WARY}
    series = {
        name: [own["conditions"][name]["tocs"] for own in shown.values()]
        for name in (scores.condition_name(*one) for one in CONDITIONS)
    }
    figure = interval_plot(list(shown), series, "TOCS, with 95% intervals; chance is 0.5")
    figure.set_size_inches(9, 1.3 + 0.55 * len(shown))
    figure.axes[0].set_xlim(-0.02, 1.02)
    return Media("Conformance by condition", saved(figure, run.path, "conformance"))


def _clip(
    run: Run, episode: Episode, played: Sequence[Pairing], rows: Mapping[tuple[str, str], Row]
) -> Media:
    wanted = [Pairing(REFERENCE, one) for one in (REFERENCE, WARY, IMAGES)]
    wanted.append(Pairing(IMAGES, REFERENCE))
    keys = [(episode.name, one.name) for one in wanted if one in played]
    path = run.path / "clips" / f"{episode.name}.mp4"
    write_video(path, side_by_side(episode, [rows[key] for key in keys if key in rows]))
    note = (
        "Above, the whole game. Below, what the Participant saw, or the Subject where a model "
        "plays it. Clips are always of the same trials, whatever their outcome."
    )
    return Media(f"Trial {episode.name}", path, note)
