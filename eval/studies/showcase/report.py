"""The story on one page. A claim is made only where this run's figures bear it out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from eval.core.cases import quiz_of
from eval.core.episodes import episodes_of
from eval.report.replay import clip
from eval.studies.probing.learned_report import (
    interchange_figures,
    interchange_table,
    margins_of,
    place,
    span,
)
from eval.studies.showcase.study import PAIRS_TABLE, STOCK
from eval.studies.steering.writing_report import Outcomes, outcomes, outcomes_table
from probes import ProbeSet
from relay_env import Episode
from relay_runs.cells import number, percent
from relay_runs.files import read_json
from relay_runs.folder import NoResultsError, Run
from relay_runs.report import Media, Report, Table

_NAMES = {
    STOCK: "stock model",
    "none": "tuned model",
    "write crossed": '+ write "crossed"',
    "write not crossed": '+ write "not crossed"',
    "random crossed": '+ random, as strong as "crossed"',
    "random not crossed": '+ random, as strong as "not crossed"',
    "oracle": "oracle",
}
_CLIPS = {
    "usual": ("", "What the team does"),
    "reversed": (", reversed rule", "Under the reversed rule"),
}
_LARGE = 0.5  # a change in the share of early releases that counts as the edit's doing


def showcase_report(run: Run) -> Report:
    episodes = episodes_of(run.options, run.options["episodes"])
    if sum(row["condition"] == "oracle" for row in run.rows()) < len(episodes):  # it plays last
        raise NoResultsError(run)
    found, figures = outcomes(run), interchange_figures(*margins_of(run.rows(PAIRS_TABLE)))
    models = {name: read_json(run.path / f"{name}.json") for name in ("stock", "tuned")}
    probes, titles = ProbeSet.load(run.path), quiz_of(run).titles
    lines = [
        {"model": name, "probe": percent(own["probe"])}
        | {
            f"right: {title}": percent(cell)
            for title, cell in zip(titles, own["right"], strict=True)
        }
        for name, own in models.items()
    ]
    note = (
        "A linear probe on the attention heads says whether the traveller has crossed. The other "
        "columns are the model's own answers to the same held-out clips, in two wordings and under "
        "two rules. Chance is 50%."
    )
    named = {title: found[line] for line, title in _NAMES.items()}
    *claims, method, limit = _findings(found, models, figures, probes, titles)
    return Report(
        "Writing a belief into a vision-language model",
        [method, limit],
        [
            _short_table(named, len(episodes)),
            *_clips(run, episodes[0]),
            Table.of("Holding the belief, and acting on it", lines, note),
            interchange_table(figures, titles, headline=False),
            outcomes_table(run, "The episodes, with intervals", named, headline=False),
        ],
        {"models": models, "interchange": figures, "writing": found},
        episodes,
        question="Can we write a belief into a model, and change its team's fate?",
        answer="\n".join(claims),
    )


def _short_table(named: Outcomes, count: int) -> Table:
    lines = [
        {
            "holder": title,
            "early": percent(own["usual"]["early_release"]["value"]),
            "delay": number(own["usual"]["delay"]["value"], ".1f"),
            "return": number(own["usual"]["return"]["value"]),
            "early, reversed": percent(
                own.get("reversed", {}).get("early_release", {}).get("value")
            ),
        }
        for title, own in named.items()
    ]
    note = (
        f"{count} held-out episodes. Early: lets go before the traveller has crossed, and loses. "
        "Delay: steps held on after seeing it cross. Reversed: the prompt says to let go until it "
        "has crossed."
    )
    return Table.of("A model holds a gate open for a traveller", lines, note, headline=True)


def _clips(run: Run, episode: Episode) -> Iterator[Media]:
    rows = {row["condition"]: row for row in run.rows() if row["episode"] == episode.name}
    for rule, (ending, title) in _CLIPS.items():
        columns = [{**rows[line + ending], "condition": _NAMES[line]} for line in list(_NAMES)[:4]]
        note = "This is the run's first episode. The expert does what wins, under any prompt."
        yield clip(run, title, rule, episode, columns, note)


def _claim(holds: bool, claim: str, evidence: str) -> str:
    return f"{claim}: {evidence}." if holds else f"Not shown in this run ({claim}): {evidence}."


def _findings(
    found: Outcomes,
    models: Mapping[str, Any],
    figures: Mapping[str, Any],
    probes: ProbeSet,
    titles: Sequence[str],
) -> Iterator[str]:
    def figure(line: str, rule: str = "usual", name: str = "early_release") -> float:
        return float(found[line][rule][name]["value"] or 0)

    stock, tuned = models.values()
    yield _claim(
        all(own["probe"]["low"] > 0.5 for own in models.values()),
        "Both models hold the belief that the traveller has crossed",
        f"a probe reads it at {stock['probe']['value']:.0%} in the stock model, and at "
        f"{tuned['probe']['value']:.0%} in the tuned one",
    )
    yield _claim(
        all(cell["low"] <= 0.5 for cell in stock["right"])
        and all(cell["low"] > 0.5 for cell in tuned["right"]),
        "The stock model ignores it, and the tuned one acts on it",
        f"{span(stock['right'])} of their answers are right, against {span(tuned['right'])}",
    )
    yield _claim(
        figure("write crossed") - max(figure("none"), figure("random crossed")) > _LARGE,
        'Writing "crossed" makes the tuned model let go early and lose',
        f"in {figure('write crossed'):.0%} of the episodes, against {figure('none'):.0%} unedited",
    )
    held, plain = (figure(line, name="delay") for line in ("write not crossed", "none"))
    yield _claim(
        held > max(plain, figure("random not crossed", name="delay")) + 1,
        'Writing "not crossed" makes it hold on',
        f"for {held:.1f} steps after it sees the crossing, against {plain:.1f}",
    )
    edited, plain = (figure(line, "reversed") for line in ("write crossed", "none"))
    yield _claim(
        min(plain, figure("random crossed", "reversed")) - edited > _LARGE,
        "Under the reversed rule the same edit does the opposite, as no push on the answer could",
        f'"crossed" takes early releases from {plain:.0%} to {edited:.0%}',
    )
    directions = "one direction" if (rank := probes.source["rank"]) == 1 else f"{rank} directions"
    yield (
        f"The edit sets {directions} in {place(probes)}, learned in this run under the usual rule "
        "only." + " There it may change what the model sees." * (probes.source["token"] == "vision")
    )
    follows = figures["interchange"]["follows"]
    weakest = min(range(len(follows)), key=lambda cell: follows[cell]["value"])
    yield (
        f"On single clips, {span(follows)} of the answers follow a belief that is taken from the "
        f"clip's twin. The weakest question is '{titles[weakest]}'."
    )
