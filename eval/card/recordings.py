"""What is recorded on the probe half: the matrix's probes, and those of the controls."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents import Agent, Request
from eval.card.items import Item, watched
from interventions.recording import Moment, gathered, sites_of
from probes import Activations
from relay_env import Question, View
from relay_env.chain.case_questions import AXES, sight_clause

FRACTIONS = (0.25, 0.5, 0.75, 1.0)
LEXICAL_ARMS = {
    "paper": "in FB cases the true statement has the fogged view and an out-of-sight clause",
    "A": "as the paper's, and the false FB statement has a within-sight clause",
    "B": "one view and no clause",
    "C": "TB cases only: the true statement with the clause, against the same without it",
}

Recordings = dict[str, list[Moment]]


def case_recordings(agent: Agent, item: Item, options: Mapping[str, Any]) -> Recordings:
    views, controls = item.clip(), options["controls"]
    found = axis_recordings(agent, item, options)
    if options["captions"] == "paper" and options["contrast"] == "statement":
        found["belief"] = _lexical(agent, item, "paper")
    if "tokens" in controls:
        moment = _moment(agent, item, views, item.questions["belief"])
        found["vision_end"] = [
            replace(moment, request=replace(moment.request, record_at="vision_end"))
        ]
    if item.controlled and "lexical" in controls:
        found |= {f"lexical-{arm}": _lexical(agent, item, arm) for arm in LEXICAL_ARMS}
    if item.controlled and "time" in controls:
        for fraction in FRACTIONS:
            early = views[: max(1, round(fraction * len(views)))]
            for axis in AXES:
                moment = _moment(agent, item, early, item.questions[axis])
                found[f"time-{axis}-{fraction:g}"] = _contrasted(moment, options)
    return {name: moments for name, moments in found.items() if moments}


def axis_recordings(agent: Agent, item: Item, options: Mapping[str, Any]) -> Recordings:
    views = item.clip()
    return {
        axis: _contrasted(_moment(agent, item, views, question), options)
        for axis, question in item.questions.items()
    }


def _moment(agent: Agent, item: Item, views: Sequence[View], question: Question) -> Moment:
    request = Request(watched(agent, item, views), question)
    return Moment(request, item.truth[question.label], item.family, views[-1])


def _contrasted(moment: Moment, options: Mapping[str, Any]) -> list[Moment]:
    stated = options["contrast"] == "statement" and moment.request.question.statements
    return list(moment.as_statements()) if stated else [moment]


def _lexical(agent: Agent, item: Item, arm: str) -> list[Moment]:
    question, is_fb = item.questions["belief"], item.fields["access"] == "FB"

    def statement(true: bool, view: str = "observer", in_view: bool | None = None) -> Moment:
        moment = _moment(agent, item, item.clip(view), question)
        asked = question.statement(moment.label == true)
        if in_view is not None:
            asked = replace(asked, text=f"{sight_clause(item.role, in_view)} {asked.text}")
        return replace(moment, request=replace(moment.request, question=asked), label=true)

    if arm == "C":
        return (
            [] if is_fb else [statement(True, in_view=False), replace(statement(True), label=False)]
        )
    if arm == "B" or not is_fb:
        return [statement(True), statement(False)]
    return [
        statement(True, "ego", in_view=False),
        statement(False, in_view=True if arm == "A" else None),
    ]


class Recorder:
    """Records items into a folder, one file for each recording and item."""

    def __init__(
        self,
        agent: Agent,
        folder: Path,
        options: Mapping[str, Any],
        plan: Callable[[Agent, Item, Mapping[str, Any]], Recordings],
    ) -> None:
        self._agent = agent
        self._folder = folder
        self._options = options
        self._plan = plan
        self._sites = sites_of(agent, options["kind"])

    def _file(self, recording: str, item: Item) -> Path:
        return self._folder / recording / f"{item.name}.safetensors"

    def pending(self, items: Sequence[Item]) -> list[Item]:
        return [
            item
            for item in items
            if not all(
                self._file(name, item).exists()
                for name in self._plan(self._agent, item, self._options)
            )
        ]

    def record(self, items: Sequence[Item]) -> None:
        plans = [
            (item, name, moments)
            for item in items
            for name, moments in self._plan(self._agent, item, self._options).items()
        ]
        requests = [
            replace(one.request, record=self._sites) for *_, moments in plans for one in moments
        ]
        decisions = iter(self._agent.decide(requests))
        for item, name, moments in plans:
            request = moments[0].request
            source = {
                "label": name,
                "contrast": "state" if len(moments) == 1 else "statement",
                "token": request.record_at,
                "briefing": request.question.briefing,
                "question": request.question.text,
            }
            found = gathered(
                self._agent, self._sites, moments, [next(decisions) for _ in moments], source
            )
            replace(found, extras={}).save(self._file(name, item))

    def names(self) -> list[str]:
        return sorted(one.name for one in self._folder.iterdir() if one.is_dir())

    def load(self, recording: str, items: Sequence[Item]) -> Activations:
        files = (self._file(recording, item) for item in items)
        return Activations.join([Activations.load(file) for file in files if file.exists()])
