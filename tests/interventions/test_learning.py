"""Learned subspaces, on networks whose wiring is known and on tiny VLMs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors import safe_open

import agents
import interventions
import relay_env
from agents import Placed, Request, VLMOptions
from agents.lm.agent import LanguageAgent
from agents.recurrent import Architecture, Policy
from interventions import Swap
from interventions.interchange import Location, Twins, follows_written, locations
from interventions.learning import class_means, interchange, learn, search
from probes import ProbeSet
from relay_env import InputError, worlds
from tests.planted import Planted
from tests.tiny import build
from tests.wired import TURNED, USED, Wired

ROLE = "holder_0"
QUIZ = worlds.quiz("chain", ROLE)
PAIRS = {
    split: worlds.spec_of("chain").pairs(relay_env.episodes(16, split=split), ROLE)
    for split in ("fit", "validation", "test")
}


def twins_of(agent, count=8):
    return [Twins(agent, ROLE, QUIZ, pairs[:count]) for pairs in PAIRS.values()]


def accuracy(probes, twins):
    margins = twins.margins(interchange(probes, twins), probes.source["token"])
    return follows_written(margins).mean(axis=(0, 1)).tolist()


@pytest.fixture(scope="module")
def learned():
    return search(*twins_of(Wired())[:2])


def test_the_search_finds_a_direction_that_sets_the_answer_in_all_cells(learned):
    test = twins_of(Wired())[2]
    assert follows_written(test.margins()).mean() == 0
    assert accuracy(learned, test) == [1, 1, 1, 1]
    assert [row["rank"] for row in learned.scores["map"]] == [1]


def test_a_search_tells_of_its_progress_through_validation_too(monkeypatch):
    agent, asked, told = Wired(), [0], []
    fit = twins_of(agent)[0]
    validation = Twins(agent, ROLE, QUIZ, (PAIRS["validation"] * 3)[:23])
    where, decide = [Location(("z",))], agent.decide

    def counting(requests):
        asked[-1] += sum(bool(request.edits) for request in requests)
        return decide(requests)

    def advance(count):
        told.append(count)
        asked.append(0)

    monkeypatch.setattr(agent, "decide", counting)
    found = search(fit, validation, where, ranks=(1,), steps=2, advance=advance)
    assert (sum(told), asked[-1]) == (2 + 23, 0)
    assert 0 < max(asked) < sum(asked) / 3
    assert found.scores["validation"] == accuracy(found, validation)


def test_learning_leaves_the_loud_direction_for_the_one_that_is_read():
    fit = twins_of(Wired())[0]
    start, end = (learn(fit, Location(("z",)), steps=steps)["z"].direction for steps in (0, 24))
    assert start @ USED.numpy() < 0.4 < 0.7 < end @ USED.numpy()


@pytest.mark.parametrize("rank", [1, 2, 3, 5])
def test_learning_starts_from_the_directions_in_which_the_tokens_differ(rank, monkeypatch):
    fit, axes = twins_of(Wired())[0], TURNED.numpy()
    gaps = np.array([[1, 3, 0], [1, -3, 0], [1, 0, 2], [1, 0, -2]], np.float32) @ axes[:3]
    unseen = np.random.default_rng(0).standard_normal((len(fit.pairs), 4, 8), np.float32)
    monkeypatch.setattr(fit, "donors", lambda *_: {"z": np.stack([unseen, unseen + gaps], axis=1)})
    basis = learn(fit, Location(("z",)), rank, steps=0)["z"].subspace.basis
    np.testing.assert_allclose(basis @ basis.T, np.eye(rank), atol=1e-5)
    inside = np.linalg.norm(axes[:3] @ basis.T, axis=1)
    np.testing.assert_allclose(inside, np.arange(3) < rank, atol=1e-5)


def test_a_direction_that_holds_the_plan_fails_under_the_reversed_rule():
    fit, validation, test = twins_of(Wired(signs=(1, -1, 1, -1)))
    found = search(fit, validation, ranks=(1, 2))
    assert accuracy(found, test) == [1, 1, 0, 0]
    assert [row["rank"] for row in found.scores["map"]] == [1, 2]


def test_a_rank_that_only_just_works_does_not_end_the_search(monkeypatch):
    fit = twins_of(Wired())[0]
    validation = Twins(fit.agent, ROLE, QUIZ, (PAIRS["validation"] * 3)[:20])
    right = np.tile(np.outer((1, -1), (1, -1, -1, 1)), (20, 1, 1))
    one_wrong = right.copy()
    one_wrong[0, 0, 3] *= -1
    answers = iter([*one_wrong, *right])
    monkeypatch.setattr(
        validation, "margins", lambda edit, tokens, pairs: np.stack([next(answers) for _ in pairs])
    )
    found = search(fit, validation, ranks=(1, 2, 3), steps=0)
    assert [min(row["validation"]) for row in found.scores["map"]] == [39 / 40, 1]
    assert found.source["rank"] == 2


def test_fitting_never_asks_under_the_reversed_rule():
    agent, asked = Wired(), set()
    act = agent._act
    agent._act = lambda state, questions: asked.update(questions) or act(state, questions)
    learn(twins_of(agent)[0], Location(("z",)), steps=2)
    assert asked == set(QUIZ.cells[:2])


def test_shuffled_labels_write_no_belief():
    fit, _, test = twins_of(Wired())
    null = learn(fit, Location(("z",)), shuffled=True)
    margins = test.margins(class_means(null, fit))
    assert follows_written(margins).mean() <= 0.7


def test_a_stored_subspace_writes_both_ways_in_closed_loop(learned, tmp_path):
    learned.save(tmp_path / "probes.safetensors")
    with safe_open(tmp_path / "probes.safetensors", "numpy") as file:
        assert '"format_version": 3' in file.metadata()["relay_chain"]
    loaded = ProbeSet.load(tmp_path)
    conditions = [agents.NO_EDIT, *(interventions.write(loaded, b) for b in (True, False))]
    rows = agents.run({ROLE: Wired()}, relay_env.episodes(1), conditions)
    choices = {row["condition"]: [entry["choice"] for entry in row["decisions"]] for row in rows}
    assert choices["none"][0] == 0 and choices["none"][-1] == 1
    assert choices["write True"] == [1]
    assert set(choices["write False"]) == {0}


def test_a_recurrent_network_has_one_cell_and_keeps_its_own_weights_free_of_gradients():
    world = relay_env.episodes(1)[0].make()
    policy = Policy(Architecture.for_world("lstm", world, ROLE))
    fit, validation, _ = twins_of(policy.agent(), 2)
    found = search(fit, validation, ranks=(3,), steps=3)
    assert found.top == ("h", "c") and len(found.scores["validation"]) == 1
    basis = found["h"].subspace.basis
    np.testing.assert_allclose(basis @ basis.T, np.eye(3), atol=1e-5)
    assert all(weight.grad is None for weight in policy.parameters())


def test_an_agent_without_the_differentiable_method_is_refused():
    agent = Planted()
    with pytest.raises(InputError, match="gives no gradients"):
        learn(twins_of(agent, 2)[0], locations(agent)[0])


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl", "gemma3"])
@pytest.mark.parametrize("tokens", ["vision", "question"])
def test_gradients_through_edits_equal_those_of_a_plain_hook(family, tokens):
    model, processor = build(family)
    agent = LanguageAgent(
        model.requires_grad_(False), processor, VLMOptions(frames=1, frame_size=64)
    )
    twins, site = twins_of(agent, 1)[0], "residual.0"
    twins.margins()  # fills the cache of prefixes
    width = agent.sites[site].width
    basis = torch.randn(1, width, generator=torch.Generator().manual_seed(0)) / width**0.5
    basis, target = basis.requires_grad_(), torch.ones(width)
    placed = Placed(Swap({site: basis}, {site: target}, {site: basis}), tokens)
    requests = [twins.request(0, belief, cell, placed) for belief, cell in ((0, 0), (1, 2), (1, 1))]
    yes = agent.adapter.option_ids(("No", "Yes"))[1]

    def plain(request):
        inputs = agent.adapter.inputs(agent.prompt(request))
        in_frame = inputs["input_ids"][0] == model.config.image_token_id
        after = torch.arange(len(in_frame)) > in_frame.nonzero().max()
        chosen = (in_frame if tokens == "vision" else after)[:, None]
        with agent.adapter.layers[0].register_forward_hook(
            lambda _, args, z: z + chosen * ((target - z) @ basis.T @ basis)
        ):
            return model(**inputs).logits[0, -1].log_softmax(-1)[yes].logsumexp(0)

    expected = torch.stack([plain(request) for request in requests])
    slope = torch.autograd.grad(expected.sum(), basis)[0]
    options = replace(agent.options, engine="reference")
    for path in (agent, LanguageAgent(model, processor, options)):
        found = path.log_probabilities(requests)[:, 1]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
        ours = torch.autograd.grad(found.sum(), basis)[0]
        torch.testing.assert_close(ours, slope, atol=1e-4, rtol=1e-3)
    decided = [decision.logits[1] for decision in agent.decide(requests)]
    assert decided == pytest.approx(expected.tolist(), abs=1e-4)


def test_the_question_is_recorded_token_by_token():
    agent = LanguageAgent(*build(), VLMOptions(frames=1, frame_size=64))
    request = replace(twins_of(agent, 1)[0].request(0, 1, 0), record=("residual.1",))
    question, last = agent.decide([replace(request, record_at="question"), request])
    tokens = agent.adapter.tokens(agent.prompt(Request(request.memory, request.question)))
    recorded = question.activations["residual.1"]
    assert len(recorded) == len(tokens.ids) - tokens.spans[-1][1]
    np.testing.assert_allclose(recorded[-1], last.activations["residual.1"], atol=1e-5)


def test_logit_slopes_is_found_under_each_documented_name():
    from interventions.swap import logit_slopes

    assert interventions.swap.logit_slopes is interventions.logit_slopes is logit_slopes
