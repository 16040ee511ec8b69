"""The behavioural half of the routing verdict, on agents whose answers are known."""

import itertools

import numpy as np
import pytest

from agents import Abilities, Decision
from eval.core.methods.behaviour import summarise
from eval.core.methods.options import RoutingOptions
from eval.core.options import RunOptions
from eval.studies.routing.options import Routing
from eval.studies.routing.study import routing
from relay_env.worlds import spec_of

QUIZ = spec_of("chain").questions("holder_0")
RIGHT = {QUIZ.belief: 1, **dict(zip(QUIZ.cells, (1, -1, -1, 1), strict=True))}
"""The sign of the right margin once the crossing was seen."""


class Answerer:
    """Its memory is whether the clip is the seen one: the study shows that one first."""

    abilities = Abilities("decision", margins=False)

    def __init__(self, margin, graded):
        self.sites, self.identity = {}, {"name": "answerer"}
        self._margin, self._graded, self._clips = margin, graded, itertools.cycle((1, -1))

    def start(self, role):
        return next(self._clips)

    def observe(self, memories, views):
        return memories

    def decide(self, requests):
        return [self._decision(request.memory, request.question) for request in requests]

    def _decision(self, seen, question):
        if (margin := self._margin(seen, question)) is None:
            return Decision.certain(0, question, fault="refused")
        if self._graded:
            return Decision(np.array([0.0, margin]))
        return Decision.certain(int(margin > 0), question)


def acts(seen, question):
    return 1.5 * seen * RIGHT[question]


def only_states(seen, question):
    return seen if question == QUIZ.belief else -1


def ignores_the_rule(seen, question):
    return seen


def refuses_in_place_of_no(seen, question):
    return 1 if acts(seen, question) > 0 else None


def leans_without_acting(seen, question):
    return acts(seen, question) - 9


@pytest.mark.parametrize(
    ("margin", "graded", "verdict", "t", "right"),
    [
        (acts, True, "used", 3, (1, 1)),
        (acts, False, "used", 1, (1, 1)),
        (only_states, False, "stated, but unused", 0, (1, 0)),
        (ignores_the_rule, False, "inconclusive", 0, (1, 1)),
        (leans_without_acting, True, "used", 3, (0, 0)),
        (refuses_in_place_of_no, False, "inconclusive", None, (0, 0)),
    ],
)
def test_the_verdict(margin, graded, verdict, t, right, tmp_path):
    options = Routing(("answerer",), test=RoutingOptions(pairs=8), run=RunOptions(tmp_path))
    found = summarise(routing(options, Answerer(margin, graded)).rows())
    assert found["verdict"] == verdict
    assert found["swap" if graded else "answer_swap"]["routing"]["value"] == t
    assert tuple(found["twin_accuracy"][name]["value"] for name in ("belief", "cell 1")) == right
