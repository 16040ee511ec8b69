"""Sublayer sites, spans of tokens and attention patterns, on both paths, against plain runs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from agents import Placed, Request
from relay_env import InputError, View
from tests.agents.vlm.kit import (
    OTHER,
    QUESTION,
    ask,
    at,
    clip,
    close,
    differ,
    inputs_of,
    make_agent,
    plain_scores,
    shift,
)
from tests.tiny import build
from tests.tiny.families import FAST
from tests.tiny.text import FAST_TEXT

STORY = tuple(map(View.of_text, ("The star is in the red room. Zoë leaves.", "It moves.")))


@pytest.mark.parametrize("family", [*FAST, *FAST_TEXT, "qwen3_5_text"])
def test_sublayers_add_up_and_both_paths_give_the_plain_models_patterns(family):
    model, processor = build(family)
    fast, reference = (
        make_agent(parts=(model, processor), engine=e) for e in ("fast", "reference")
    )
    memory = clip(fast, *((1, 2) if fast.adapter.sees else STORY))
    span = "frame:1" if fast.adapter.sees else "passage:1"
    sites = ("residual.0", "attention.1", "mlp.1", "residual.1")
    edits = (Placed(shift(fast, "attention.1"), span), Placed(shift(fast, "mlp.1"), "token:-3"))
    plain = Request(memory, QUESTION, (), sites, "all", attention=("head.2.1",))
    late = Request(memory, OTHER, record_at="token:-2", attention=("head.1.3", "head.2.1"))
    requests = [plain, replace(plain, edits=edits), late]
    packed, alone = fast.decide(requests), reference.decide(requests)
    for first, second in zip(packed, alone, strict=True):
        close(first.logits, second.logits)
        for field in ("activations", "attention"):
            for name, values in getattr(second, field).items():
                close(getattr(first, field)[name], values, atol=1e-3)
    assert differ(packed[0].activations["residual.1"], packed[1].activations["residual.1"])
    if not family.startswith("gemma4"):  # its layers add more, and scale the sum
        for decision in packed[:2]:
            # Qwen3-VL adds deep features to the images' tokens, so take the question's.
            *parts, whole = (decision.activations[site][-8:] for site in sites)
            close(sum(parts), whole, atol=1e-3)

    model.set_attn_implementation("eager")
    weights = model(**inputs_of(fast, memory, OTHER), output_attentions=True).attentions
    layer = 1 if family == "qwen3_5_text" else 2  # it lists only its layers with softmax attention
    close(packed[2].attention["head.2.1"], weights[layer][0, 1, -2])


def test_an_edit_at_a_span_equals_a_hook_at_its_rows():
    agent = make_agent(frame_size=128)
    memory = clip(agent, 1, 2)
    inputs = inputs_of(agent, memory)
    images = (inputs["input_ids"][0] == agent.model.config.image_token_id).nonzero()[:, 0].tolist()
    edit = shift(agent, "residual.0", scale=5.0)
    spans = {
        "frame:0": images[:4],
        "frame:-1": images[4:],
        "token:3": [3],
        "token:-4:": [-4, -3, -2, -1],
    }
    for tokens, rows in spans.items():
        expected = plain_scores(
            agent, inputs, ("residual.0", at(rows, edit.shifts["residual.0"].add))
        )
        close(ask(agent, memory, Placed(edit, tokens)).logits, expected)
        assert differ(expected, ask(agent, memory).logits)


def test_a_sentence_is_found_by_its_words():
    agent = make_agent("llama")
    tokens = agent.adapter.tokens(agent.prompt(Request(clip(agent, *STORY), QUESTION)))
    for choice, words in (("text:Zoë leaves.", "Zoë leaves."), ("passage:-1", "It moves.")):
        ids = np.take(tokens.ids, tokens.at(choice))
        assert agent.adapter.tokenizer.decode(torch.tensor(ids)).strip() == words


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"record_at": "frame:2"}, "no frame:2; its number of frames is 2"),
        ({"record_at": "token:5:5"}, "no token:5:5"),
        ({"record_at": "token:0:9999"}, "no token:0:9999"),
        ({"record_at": "text:unicorn"}, "does not hold the words"),
        ({"record_at": "frame:first"}, "or a span such as"),
        ({"attention": ("mlp.0",)}, "only heads have attention patterns"),
    ],
)
def test_tokens_that_a_prompt_lacks_are_refused(fields, message):
    agent = make_agent()
    with pytest.raises(InputError, match=message):
        ask(agent, clip(agent, 1, 2), **fields)
