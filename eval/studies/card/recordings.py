"""What is recorded on the probe half: the matrix's probes, and those of the controls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents import Agent, Request
from agents.protocol import watched
from eval.studies.card.items import Item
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
_LEXICAL = {f"lexical-{arm}": arm for arm in LEXICAL_ARMS}
_TIMED = {f"time-{axis}-{share:g}": (share, axis) for share in FRACTIONS for axis in AXES}

Recordings = dict[str, list[Moment]]


def recording_names(item: Item, options: Mapping[str, Any]) -> list[str]:
    """What `case_recordings` records, in its order, without drawing a frame."""
    names, controls = list(item.questions), options["controls"]
    if "tokens" in controls:
        names.append("vision_end")
    if item.controlled and "lexical" in controls:
        is_fb = item.fields["access"] == "FB"
        names += [name for name, arm in _LEXICAL.items() if not (arm == "C" and is_fb)]
    if item.controlled and "time" in controls:
        names += _TIMED
    return names


def case_recordings(agent: Agent, item: Item, options: Mapping[str, Any]) -> Recordings:
    """The moments to record on a case, for its axes and for the run's controls."""
    views, names = item.clip(), recording_names(item, options)
    recordings = axis_recordings(agent, item, options)
    if options["captions"] == "paper" and options["contrast"] == "statement":
        recordings["belief"] = _lexical(agent, item, "paper")
    if "vision_end" in names:
        moment = _moment(agent, item, views, item.questions["belief"])
        request = replace(moment.request, record_at="vision_end")
        recordings["vision_end"] = [replace(moment, request=request)]
    recordings |= {
        name: _lexical(agent, item, arm) for name, arm in _LEXICAL.items() if name in names
    }
    for name, (fraction, axis) in _TIMED.items():
        if name in names:
            early = views[: max(1, round(fraction * len(views)))]
            recordings[name] = _contrasted(
                _moment(agent, item, early, item.questions[axis]), options
            )
    return recordings


def axis_recordings(agent: Agent, item: Item, options: Mapping[str, Any]) -> Recordings:
    """The moments to record for each of the item's questions."""
    views = item.clip()
    return {
        axis: _contrasted(_moment(agent, item, views, question), options)
        for axis, question in item.questions.items()
    }


def _moment(agent: Agent, item: Item, views: Sequence[View], question: Question) -> Moment:
    request = Request(watched(agent, item.role, views), question)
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
        return [statement(True, in_view=False), replace(statement(True), label=False)]
    if arm == "B" or not is_fb:
        return [statement(True), statement(False)]
    false_in_view = True if arm == "A" else None
    return [statement(True, "ego", in_view=False), statement(False, in_view=false_in_view)]


class Recorder:
    """Records items into a folder, one file for each recording and item."""

    def __init__(self, agent: Agent, folder: Path, options: Mapping[str, Any], cases: bool) -> None:
        """Scenes, unlike `cases`, are recorded for their axes alone."""
        self._agent = agent
        self._folder = folder
        self._options = options
        self._cases = cases
        self._plan = case_recordings if cases else axis_recordings
        self._sites = sites_of(agent, options["kind"])

    def _file(self, recording: str, item: Item) -> Path:
        return self._folder / recording / f"{item.name}.safetensors"

    def names(self, item: Item) -> list[str]:
        return recording_names(item, self._options) if self._cases else list(item.questions)

    def files(self, item: Item) -> list[Path]:
        """In the order in which they are written."""
        return [self._file(name, item) for name in self.names(item)]

    def record(self, items: Sequence[Item]) -> None:
        plans = [
            (item, name, moments)
            for item in items
            for name, moments in self._plan(self._agent, item, self._options).items()
        ]
        requests = [
            replace(moment.request, record=self._sites)
            for *_, moments in plans
            for moment in moments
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
            answers = [next(decisions) for _ in moments]
            activations = gathered(
                self._agent, self._sites, moments, answers, source, controls=False
            )
            activations.save(self._file(name, item))

    def load(self, recording: str, items: Sequence[Item]) -> Activations:
        files = (self._file(recording, item) for item in items if recording in self.names(item))
        return Activations.join([Activations.load(file) for file in files])
