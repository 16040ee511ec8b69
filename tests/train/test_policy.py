"""What SFT and GRPO learn from, against play and against plain forward passes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import agents
import relay_env
from agents import VLMOptions
from agents.lm.agent import LanguageAgent
from agents.lm.wording import Wording
from agents.reworded import Reworded
from agents.scaffolds import Scaffolded
from relay_env.stories import generated
from relay_env.worlds import spec_of
from tests.tiny import build
from train.examples import decisions, questions_about
from train.grpo import grpo, rolled_out
from train.lora import Tuner
from train.policy import Policy
from train.sft import sft

ROLE = "holder_0"
WORDING = "question: 'Now then. {original}'\n"
PAIR = questions_about(generated(1, "fit")[0], ["belief"], False)[0][::2]


def learner(family="llama", steps=1, rate=0.01, **changed):
    options = VLMOptions(frame_size=64, reasoning_tokens=3, max_new_tokens=3, **changed)
    agent = model = LanguageAgent(*build(family), options)
    agent = Scaffolded(agent, options) if options.scaffolded else agent
    agent = Reworded(agent, Wording.read(options.prompts)) if options.prompts else agent
    return agent, Policy(agent), Tuner(model, steps, 4, rate, 0, slow_share=1)


def watching(model, monkeypatch):
    """The tokens and the frames of each prompt that the model is run on."""
    seen, forward = set(), model.engine.forward

    def watched(pack, *arguments):
        for job in pack.jobs:
            frames = tuple(picture.key for picture in job.prompt.pictures)
            seen.add((model.adapter.tokens(replace(job.prompt, stem=())).ids, frames))
        return forward(pack, *arguments)

    monkeypatch.setattr(model.engine, "forward", watched)
    return seen


@pytest.mark.parametrize(
    ("family", "changed"),
    [
        ("llama", {"memory": "all", "prompts": WORDING}),
        ("llama", {"frames": 1, "readout": "generate"}),
        ("smolvlm", {"obs": "both"}),
    ],
)
def test_training_runs_the_very_prompts_of_play(family, changed, monkeypatch):
    agent, policy, tuner = learner(family, **changed)
    twins, seen = spec_of("witness").episodes(2, "fit"), watching(policy.agent, monkeypatch)
    agents.run({ROLE: agent}, twins)
    played = set(seen)
    seen.clear()
    [examples] = decisions(twins, ROLE, "decision")
    sft(tuner, policy, examples, lambda _: None)
    assert played and seen == played


def test_a_chain_is_trained_in_the_two_turns_of_play(monkeypatch):
    agent, policy, _ = learner(reasoning="chain", prompts=WORDING, reply_temperature=1.0)
    request, seen = replace(PAIR[0].request(agent), seed=5), watching(policy.agent, monkeypatch)
    agent.decide([request])
    _, second_turn = sorted(seen, key=lambda prompt: len(prompt[0]))
    [sampled] = policy.sampled([request])
    seen.clear()
    policy.scores([sampled], among_options=True)
    assert seen == {second_turn}
    taught = policy.taught(request, 0, "So it is.").request
    assert replace(taught.thought, tokens=()) == replace(sampled.request.thought, tokens=())


def plain_scores(model, answer):
    """Each part's log-probability, from whole forward passes of transformers."""
    adapter, request = model.adapter, answer.request
    prompt, stops = model.prompt(request), sorted(adapter.stop_ids)

    def along(prompt):
        return model.model(**adapter.inputs(prompt)).logits[0].log_softmax(-1)

    rows, parts = along(replace(prompt, stem=answer.reply or ())), []
    for start, tokens, ended in (
        (prompt.first_turn, request.thought.tokens, answer.thought_ended),
        (prompt, answer.reply or (), answer.reply_ended),
    ):
        first = adapter.inputs(start)["input_ids"].shape[1] - 1
        parts += [rows[first + k, token] for k, token in enumerate(tokens)]
        parts += [rows[first + len(tokens), stops].logsumexp(0)] if ended else []
    if answer.reply is None:
        spelled = model.spellings(request.question.options)
        after = torch.stack([along(replace(prompt, stem=stem))[-1] for stem in spelled.stems])
        parts.append(spelled.scores(after).log_softmax(0)[answer.choice])
    return torch.stack(parts)


@pytest.mark.parametrize(
    ("family", "readout"), [("llama", "score"), ("qwen3_vl", "score"), ("gemma3", "generate")]
)
def test_scores_and_their_gradients_equal_those_of_plain_passes(family, readout):
    agent, policy, tuner = learner(family, reasoning="chain", readout=readout, frames=1)
    examples = PAIR if family == "llama" else decisions(relay_env.episodes(1), ROLE, "decision")[0]
    request = examples[0].request(agent)
    answers = [*policy.sampled([replace(request, seed=k) for k in range(2)])]
    answers.append(policy.taught(request, 1, "It was seen."))
    ours = [scores.log_probabilities for scores in policy.scores(answers, among_options=True)]
    assert list(map(len, ours)) == [answer.length for answer in answers]
    ours, plain = torch.cat(ours), torch.cat([plain_scores(policy.agent, a) for a in answers])
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=0)
    slopes = [torch.autograd.grad(one.sum(), tuner.weights[1])[0] for one in (ours, plain)]
    assert slopes[0].any()
    torch.testing.assert_close(*slopes, atol=1e-3, rtol=1e-3)


def test_options_are_drawn_by_their_chances_and_never_an_illegal_one():
    agent, policy, _ = learner()
    request = PAIR[0].request(agent)
    request = replace(request, question=replace(request.question, options=("A", "B", "C")))
    masked = replace(request, allowed=(True, False, True))
    chances = np.exp(agent.decide([masked])[0].logits) * [1, 0, 1]
    answers = policy.sampled([replace(masked, seed=k) for k in range(400)], one_pass=True)
    counts = np.bincount([answer.choice for answer in answers], minlength=3)
    assert counts[1] == 0
    assert counts / 400 == pytest.approx(chances / chances.sum(), abs=0.07)
    [(chosen, entropy)] = policy.scores(answers[:1], among_options=True)
    legal = chances[[0, 2]] / chances.sum()
    assert chosen.exp().item() == pytest.approx(
        chances[answers[0].choice] / chances.sum(), abs=1e-4
    )
    assert entropy.item() == pytest.approx(-legal @ np.log(legal), abs=1e-4)


def chance_of_right(agent):
    decided = agent.decide([example.request(agent) for example in PAIR])
    chances = [torch.tensor(decision.logits).softmax(0) for decision in decided]
    return min(float(chance[one.right]) for chance, one in zip(chances, PAIR, strict=True))


@pytest.mark.parametrize("method", ["sft", "grpo", "shuffled"])
def test_twins_are_learned_unless_the_rewards_are_shuffled(method):
    agent, policy, tuner = learner(steps=25)
    assert chance_of_right(agent) < 0.5
    if method == "sft":
        sft(tuner, policy, PAIR * 25, lambda _: None)
    else:
        settings = {"group": 32, "entropy": 0.5, "shuffle_rewards": method == "shuffled"}
        grpo(tuner, policy, PAIR * 25, lambda _: None, role="", seed=0, **settings)
    assert (chance_of_right(agent) > 0.8) == (method != "shuffled")


def test_a_rollout_earns_the_return_of_its_own_answers():
    _, policy, _ = learner(frames=1)
    [episode] = spec_of("witness").episodes(1, "fit")
    [[example]] = decisions([episode], ROLE, "decision")
    rollouts = rolled_out(policy, [(episode, (k,)) for k in range(24)], ROLE)
    paid = {(one.answers[0].choice == example.right, one.reward) for one in rollouts}
    assert paid == {(True, 1), (False, -1)}
