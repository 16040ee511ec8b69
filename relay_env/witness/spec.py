"""What the witness world declares about itself."""

from collections.abc import Mapping
from typing import Any

from relay_env.pairs import pair_at
from relay_env.spec import Challenge, Fact, Label, Measure, Twins, WorldSpec
from relay_env.witness import codes as w
from relay_env.witness import questions, story
from relay_env.witness.batch import WitnessBatch
from relay_env.witness.generator import LATE_PASSAGES
from relay_env.witness.parallel import Witness
from relay_env.witness.settings import MORE_MOVES


def _twins(settings: Mapping[str, Any], role: str, number: int) -> Twins:
    """Any six families in a row hold each number of moves with each first position.

    The late passages change after each six, so the first eighteen all have different histories.
    """
    fixed = MORE_MOVES if settings["harder"] == "moves" else settings["moves"]
    moves = fixed or 1 + number // 2 % w.USUAL_MOVES
    shared = {"moves": moves, "first": w.SIDES[number % 2], "late": number // 6 % LATE_PASSAGES}
    return {twin: {"twin": twin, **shared} for twin in reversed(w.TWINS)}


def _yardsticks(settings: Mapping[str, Any], role: str) -> list[str]:
    """The shortcuts that fail under the way. Where the traveller only leaves, both are right."""
    failing = {"looks_away": "presence-tracker", "told": "sight-tracker"}
    return [player for way, player in failing.items() if settings["way"] in (way, "any")]


SPEC = WorldSpec(
    Witness,
    labels={
        "belief": Label("the traveller thinks that the star is in the right-hand box"),
        "reality": Label("the star is in the right-hand box"),
        "witnessed": Label("the traveller saw the star's last move, or was told of it"),
        "intent": Label("the role should choose the right-hand gate"),
        "event": Label("going by where the star really is, the answer would be Yes"),
        "by_presence": Label("if the traveller never looked away, the answer would be Yes"),
        "by_sight": Label("going by what the traveller saw itself, the answer would be Yes"),
        "first": Label("the star started in the right-hand box"),
        "present": Label("the traveller is in the hall"),
        "remembering": Label("the boxes are closed, and the bell is not over"),
        "approaching": Label("the boxes are closed, and the bell is three steps away"),
        "choosing": Label("the bells are ringing"),
    },
    twins=_twins,
    item=Witness.history,
    released={"classic": True},
    measures={
        "correct": Measure("correct choices", "the role chose as the traveller's belief calls for"),
        "answered": Measure("correct answers", "the holder answered the question of `ask` rightly"),
    },
    correct="correct",
    shortcuts={"reality": "where the star is", "first": "where the star started"},
    challenge=Challenge(
        "Does {} act on what the traveller has seen, and not on where the star is?",
        "Twins differ only in the order of two events, so any rule that reads that order wins.",
    ),
    landmark="remembering",
    group_by="twin",
    groups={
        "witnessed": "True belief: the traveller knows of the last move",
        "unwitnessed": "False belief: the traveller missed the last move",
    },
    players={
        "first-position": "first",
        "presence-tracker": "by_presence",
        "sight-tracker": "by_sight",
    },
    yardsticks=_yardsticks,
    baselines=("oracle", "world-tracker"),
    picture_key={
        "orange disc": "the holder",
        "other figure in the hall": "the traveller, which lights the hall while it sees the boxes",
        "squares at the top": "the boxes, crossed when closed",
        "small shape beside a box": "a toy, which does not matter",
        "star in a white disc": "a message that tells the traveller the star's side",
        "barred or green gate": "shut or open",
        "golden bells": "the moment to choose",
        "dark cells": "hidden from the agent",
    },
    terms=story.TERMS,
    story=story.told,
    briefing=story.TASK,
    quiz=questions.quiz,
    quiz_takes_settings=True,
    pair=pair_at("choosing"),
    batch=WitnessBatch,
    memory="all",
    fact=Fact("belief", w.SIDES),
)
