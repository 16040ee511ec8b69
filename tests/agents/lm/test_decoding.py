"""The decode loop: its slots, its sampling, and answers on a thought's own cache."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import TopPLogitsWarper

from agents import Placed, Request, Sampling
from agents.lm import decoding
from agents.lm.prompts import Job
from agents.lm.sampling import Sampler, nucleus
from relay_env import InputError, Question
from tests.agents.lm.test_batched_edits import every_kind
from tests.agents.vlm.kit import (
    OTHER,
    QUESTION,
    Scale,
    at,
    close,
    differ,
    hooked,
    make_agent,
    shift,
)
from tests.agents.vlm.test_accelerators import seen, short_of_memory
from tests.tiny import build
from tests.tiny.text import FAST_TEXT, _model

HOT = Sampling(temperature=1.5, top_p=0.9)


def jobs_for(agent):
    """Shared and unshared prefixes, short and long leaves, limits that differ, some sampled."""
    edits = [
        (),
        (Placed(shift(agent, "head.0.1", "residual.2", scale=2.0)),),
        (Placed(shift(agent, "residual.1", seed=1), "all"),),
        (Placed(Scale(("residual.0",), -2.0), "vision"),),
    ]
    prompts = [agent.prompt(Request(seen(agent, *views), OTHER)) for views in [(1, 2), (3,)]]
    pairs = [(prompt, some) for prompt in prompts for some in edits]
    return [
        Job(
            prompt,
            some,
            new_tokens=(7, 2, 1, 5, 4)[n % 5],
            sampling=HOT if n % 3 else Sampling(),
            seed=n,
        )
        for n, (prompt, some) in enumerate(pairs)
    ]


def written(path, jobs):
    return [result.written for result in path.run(jobs)]


@pytest.mark.parametrize("family", [*FAST_TEXT, "qwen2_vl", "qwen3_vl", "gemma3", "gemma4"])
def test_replies_that_take_turns_in_few_slots_equal_the_reference(family, monkeypatch):
    monkeypatch.setattr(decoding, "_FIRST_LENGTH", 2)
    agent = make_agent(family)
    agent.engine.slots, agent.engine.look_every = 3, 3
    jobs = jobs_for(agent)
    assert written(agent.engine, jobs) == written(agent.reference, jobs)


def test_every_kind_of_edit_holds_at_every_step():
    agent = make_agent("llama")
    prompt = agent.prompt(Request(seen(agent, 1), QUESTION))
    jobs = [Job(prompt, (Placed(edit),), new_tokens=6) for edit in every_kind(agent)]
    replies = written(agent.engine, jobs)
    assert replies == written(agent.reference, jobs) and len(set(map(tuple, replies))) > 3


@pytest.mark.parametrize("family", ["qwen3_5", "llava", "gemma2"])
def test_the_references_cache_gives_what_whole_passes_give(family):
    agent = make_agent(family, engine="reference")
    for views in [(1, 2), ()]:
        prompt = agent.prompt(Request(seen(agent, *views), QUESTION))
        [reply] = written(agent.reference, [Job(prompt, new_tokens=4)])
        stems = [Job(replace(prompt, stem=tuple(reply[:n]))) for n in range(4)]
        assert reply == [int(agent.reference.logits(job).argmax()) for job in stems]


def test_a_sampled_reply_depends_on_its_seed_and_not_on_its_batch():
    agent = make_agent("llama")
    edits = (Placed(shift(agent, "residual.1")),)
    requests = [
        Request(seen(agent, view), QUESTION, some, sampling=HOT, seed=seed)
        for view in (1, 2)
        for some in ((), edits)
        for seed in range(3)
    ]
    together = agent.write(requests, 8)
    unedited = {reply for reply, asked in zip(together, requests, strict=True) if not asked.edits}
    assert len(unedited) == 6 < len(set(together))
    assert together == [make_agent("llama").write([request], 8)[0] for request in requests]
    narrow = make_agent("llama")
    narrow.engine.slots, narrow.engine.look_every = 5, 3
    assert together == narrow.write(requests[::-1], 8)[::-1]


def test_tokens_are_drawn_as_often_as_their_probability_says():
    logits, draws = torch.randn(11, generator=torch.Generator().manual_seed(0)), 4000
    streams = [np.random.default_rng(seed) for seed in range(draws)]
    tokens = Sampler([HOT] * draws, streams, logits.device)(logits.expand(draws, -1))
    scores = TopPLogitsWarper(HOT.top_p)(None, logits[None] / HOT.temperature)[0]
    counts, allowed = tokens.bincount(minlength=11), scores.isfinite()
    assert counts[allowed].sum() == draws and not allowed.all()
    assert chisquare(counts[allowed], draws * scores[allowed].double().softmax(0)).pvalue > 0.01


@pytest.mark.parametrize("top_p", [1e-6, 0.3, 0.95])
def test_top_p_keeps_the_tokens_that_transformers_keeps(top_p):
    scores = 3 * torch.randn(20, 50, generator=torch.Generator().manual_seed(0))
    assert torch.equal(
        nucleus(scores, torch.tensor([[top_p]])), TopPLogitsWarper(top_p)(None, scores)
    )


@pytest.mark.parametrize(
    "values", [(-1, 1), (float("nan"), 1), (float("inf"), 1), (1, 0), (1, 1.5), (0, 0.9)]
)
def test_sampling_that_means_nothing_is_refused(values):
    with pytest.raises(InputError, match="a reply's"):
        Sampling(*values)


def test_a_group_shares_its_prompt_and_the_host_seldom_looks(monkeypatch):
    agent, looks, hooks = make_agent("llama"), [], []
    agent.adapter.stop_ids, agent.engine.look_every = set(), 8
    request = Request(seen(agent, 1), QUESTION, (Placed(shift(agent, "head.1.0")),), sampling=HOT)
    prompt = len(agent.adapter.tokens(agent._writing(request, 1).prompt).ids)
    for owner, name, calls in [
        *((torch.Tensor, name, looks) for name in ("tolist", "item", "__bool__", "__int__")),
        (agent.taps, "_hook", hooks),
    ]:
        usual = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=usual, calls=calls: calls.append(1) or f(*a))
    agent.write([replace(request, seed=seed) for seed in range(6)], 33)
    assert agent.engine.counts["tokens"] == prompt - 1 + 6 * 33
    assert agent.engine.counts["passes"] == 33 and len(hooks) == 1
    assert len(looks) <= 1 + 32 // 8 + 2  # the first tokens, the steps, and the overflow's check


def test_a_finished_reply_gives_its_slot_to_a_waiting_one():
    agent = make_agent("llama")
    agent.adapter.stop_ids, agent.engine.slots = set(), 2
    prompt = agent.prompt(Request((), QUESTION))
    written(agent.engine, [Job(prompt, new_tokens=limit) for limit in (10, 4, 4, 4)])
    assert agent.engine.counts["passes"] == 1 + 9


def test_slots_are_halved_until_a_step_fits(caplog):
    agent = make_agent("llama")
    jobs = [replace(job, new_tokens=4) for job in jobs_for(agent)]
    with short_of_memory(agent.adapter.layers[2], lambda x: not 2 < x.shape[1] <= len(jobs)):
        replies = written(agent.engine, jobs)
    assert "slots is now 2" in caplog.text and replies == written(agent.reference, jobs)


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen2_vl", "gemma3"])
@pytest.mark.parametrize("tokens", [None, "last", "vision"])
def test_an_answer_runs_on_its_thoughts_cache_and_equals_a_whole_pass(family, tokens):
    agent = make_agent(family)
    agent.engine.prefixes.budget = 0
    edits = (Placed(shift(agent, "residual.1", scale=2.0), tokens),) if tokens else ()
    request = Request(seen(agent, 1, 2), Question("Think.", briefing="Hold."), edits)
    for wave in agent.think([request], 5):
        for _, thought in wave.values():
            answer = replace(request, question=replace(QUESTION, briefing="Hold."), thought=thought)
            before = agent.engine.counts["tokens"]
            [decision] = agent.decide([answer])
            paid = agent.engine.counts["tokens"] - before
    prompt = agent.prompt(answer)
    whole, first = agent.adapter.tokens(prompt), agent.adapter.tokens(prompt.first_turn)
    end = len(first.ids) + len(thought.tokens)
    assert whole.ids[len(first.ids) : end] == thought.tokens and len(thought.tokens) == 5
    assert paid == (len(whole.ids) - end + 1) * (1 + len(edits))  # an edit needs a yardstick

    rows = {None: [], "last": [*range(first.last, end), -1], "vision": first.at("vision")}[tokens]
    added = shift(agent, "residual.1", scale=2.0).shifts["residual.1"]
    if family != "gpt2":  # whose layers the hand-written hooks do not find
        with hooked(agent.model, ("residual.1", at(rows, added.add))):
            logits = agent.model(**agent.adapter.inputs(prompt)).logits[0, -1:]
        close(decision.logits, agent.spellings(QUESTION.options).scores(logits.log_softmax(-1)))
    for other in (make_agent(family), make_agent(family, engine="reference")):
        close(other.decide([answer])[0].logits, decision.logits)


def test_a_second_turn_is_laid_out_by_the_chat_template():
    model, tokenizer = build("llama")
    tokenizer.chat_template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
        "<|im_start|>assistant{{ '\\n' }}"
    )
    agent = make_agent(parts=(model, tokenizer))
    [(reply, thought)] = [
        one for wave in agent.think([Request((), Question("Think."))], 3) for one in wave.values()
    ]
    [decision] = agent.decide([Request((), Question("Open?"), thought=thought)])
    said = [("user", "Think."), ("assistant", reply.text), ("user", "Open? Answer Yes or No.")]
    messages = [{"role": role, "content": content} for role, content in said]
    assert decision.prompt == tokenizer.apply_chat_template(messages, tokenize=False) + "Answer:"


def test_longrope_equals_transformers_on_both_sides_of_its_original_context():
    short, long = Question("Open?"), Question("Open? " * 12)
    plain = make_agent("llama")
    switch = len(plain.adapter.tokens(plain.prompt(Request((), short))).ids) + 2
    factors = {"short_factor": [1.0] * 8, "long_factor": [9.0] * 8, "factor": 4.0}
    rope = {"rope_type": "longrope", "original_max_position_embeddings": switch, **factors}
    model, tokenizer = _model("llama", plain.adapter.tokenizer.chat_template, rope_parameters=rope)
    model.load_state_dict(plain.model.state_dict())
    agent = make_agent(parts=(model.requires_grad_(False), tokenizer))
    requests = [Request((), question) for question in (short, long)]

    def logits(request, stem=()):
        return model(**agent.adapter.inputs(replace(agent.prompt(request), stem=stem))).logits[
            0, -1:
        ]

    expected = [agent.spellings(short.options).scores(logits(r).log_softmax(-1)) for r in requests]
    close([decision.logits for decision in agent.decide(requests)], torch.stack(expected))
    close(agent.log_probabilities(requests), torch.stack(expected))
    assert differ(expected[1], plain.decide(requests[1:])[0].logits)
    assert agent.engine.counts["answers"] == 1
    [reply] = written(agent.engine, [Job(agent.prompt(requests[0]), new_tokens=8)])
    assert reply == [int(logits(requests[0], tuple(reply[:n])).argmax()) for n in range(8)]
