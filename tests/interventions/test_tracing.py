"""Tracing against hand-written hooks, and on agents whose wiring is known."""

from dataclasses import replace

import numpy as np
import pytest

from agents import Request
from eval.studies.routing.planted import Planted
from interventions import route
from interventions.interchange import Twins, follows_written
from interventions.learning import class_means
from interventions.recording import sites_of
from interventions.tracing import Counterfactual, Patcher, attributions
from relay_env import Question, View
from relay_env.worlds import spec_of
from tests.agents.vlm.kit import QUESTION, at, clip, close, inputs_of, make_agent, plain_scores

ROLE = "holder_0"
WORLD = spec_of("chain")
QUIZ = WORLD.questions(ROLE)
PAIRS = WORLD.pairs(WORLD.episodes(32, "fit"), ROLE)


@pytest.fixture(scope="module")
def model():
    agent = make_agent()
    base, source = (Request(clip(agent, seed), QUESTION) for seed in (1, 2))
    return agent, Counterfactual(base, source), sites_of(agent, "head")


def test_patches_and_paths_equal_hand_written_hooks(model):
    agent, case, heads = model
    patcher = Patcher(agent, case, heads)
    rows = list(range(-len(patcher.base[heads[0]]), 0))

    def run(request, values):
        """The margin, and every head's values, with these heads set."""
        seen = {}
        hooks = [(head, at(rows, lambda _, z=z: z)) for head, z in values.items()]
        hooks += [(h, at(rows, lambda z, h=h: seen.setdefault(h, z))) for h in heads]
        no, yes = plain_scores(agent, inputs_of(agent, request.memory), *hooks)
        return float(yes - no), seen

    (plain, base), (other, source) = run(case.base, {}), run(case.source, {})
    sender, receiver = "head.0.1", "head.2.3"
    held = base | {sender: source[sender]}
    _, received = run(case.base, {head: held[head] for head in heads if head != receiver})
    expected = [{sender: source[sender]}, held, {receiver: received[receiver]}]
    expected = [run(case.base, values)[0] - plain for values in expected]
    measured = [*patcher.patched([[sender]]), *patcher.paths([(sender, None), (sender, receiver)])]
    close(measured, expected, atol=2e-5)
    assert min(np.abs(np.diff([0, *expected, 0]))) > 1e-4
    close([patcher.total, *patcher.patched([heads])], [other - plain] * 2)


def test_attributions_add_up_to_the_whole_effect_and_rank_as_patches_do(model):
    agent, case, heads = model
    wanted = {"vision": ["residual.0"], "question": ["residual.0", *heads]}
    scores, patcher = attributions(agent, case, wanted, points=8), Patcher(agent, case, heads)
    whole = sum(score.by_token("residual.0").sum() for score in scores.values())
    assert whole == pytest.approx(patcher.total, rel=0.03)
    estimated = [scores["question"].by_token(head).sum() for head in heads]
    assert np.corrcoef(estimated, patcher.patched([head] for head in heads))[0, 1] > 0.9


def test_endings_of_different_lengths_and_long_options_are_patched_in_place():
    agent, story = make_agent("llama"), View.of_text("The star is in the red room. " * 3)
    question = Question("Where is it?", options=("the red room", "the blue room"))
    assert len(agent.spellings(question.options).stems) > 1
    base, source = (
        Request(clip(agent, story, View.of_text(ending)), question)
        for ending in ("Zoë stays.", "Zoë walks on and on to the gate.")
    )
    views = Patcher(agent, Counterfactual(base, source), ["residual.1"], "vision")
    shared = len(
        agent.decide([replace(base, record=("mlp.0",), record_at="passage:0")])[0].activations[
            "mlp.0"
        ]
    )
    close(views.source["residual.1"][:shared], views.base["residual.1"][:shared])
    itself = Patcher(agent, Counterfactual(base, base), ["residual.1"])
    close(itself.patched([["residual.1"]]), 0)


class OnRequest:
    """An agent that has gradients, and no `log_probabilities`."""

    def __init__(self, agent):
        for name in ("abilities", "identity", "sites", "start", "observe", "decide"):
            setattr(self, name, getattr(agent, name))


@pytest.mark.parametrize("wrapped", [lambda agent: agent, OnRequest])
def test_the_planted_carriers_are_found_and_a_write_there_sets_the_belief(wrapped):
    agent = Planted("routed", QUIZ, 3)
    fit = Twins(wrapped(agent), ROLE, QUIZ, PAIRS[:8])
    ranking = route.survey(fit.of(PAIRS[:2])).ranking
    sites = route.faithful_sites(validation := fit.of(PAIRS[8:12]), ranking, [1, 2, 4, 8])
    assert set(sites) == {list(agent.sites)[row] for row in agent._carriers}
    write = route.tuned_write(fit, validation, sites)
    assert follows_written(fit.of(PAIRS[12:]).margins(class_means(write, fit))).mean() > 0.9


@pytest.mark.parametrize("wiring", ["means Yes", "action plan", "past the sites"])
def test_a_site_that_carries_the_answer_has_an_effect_and_no_belief(wiring):
    surveyed = route.survey(Twins(Planted(wiring, QUIZ, 3), ROLE, QUIZ, PAIRS[:2]))
    strongest = max(surveyed.effect, key=surveyed.effect.get)
    assert surveyed.effect[strongest] > 0.5
    assert surveyed.belief[strongest] < -0.5


def test_the_search_starts_where_the_belief_leaves_the_views(model):
    def starts(vision, question, **choice):
        groups = {"vision": vision, "question": question}
        streams = {g: {f"residual.{k}": x for k, x in enumerate(xs)} for g, xs in groups.items()}
        where = route.search_starts(model[0], route.Survey({}, {}, streams, {}, {}), **choice)
        return [(location.tokens, location.layer) for location in where]

    handed_over = [1, 0.95, 0, 0], [0, 0.05, 1, 0.97]
    assert starts(*handed_over) == [("vision", 1), ("question", 2), ("question", 3)]
    assert starts(*handed_over, tokens=["vision"]) == [("vision", 1)]
    assert len(starts([0.1] * 4, [-1] * 4)) == 8
