"""Each family from frames to answer, on both paths, against the plain transformers model."""

import re
from pathlib import Path

import pytest
import torch

from agents import Placed, Request
from agents.lm import families
from agents.replies import Reply
from relay_env import InputError, Question
from tests.agents.vlm.kit import (
    OTHER,
    QUESTION,
    Bridge,
    Scale,
    ask,
    at,
    clip,
    close,
    differ,
    hooked,
    inputs_of,
    make_agent,
    noise,
    plain_scores,
    rows_of,
    shift,
    vector,
)
from tests.tiny import build
from tests.tiny.families import FAST, WINDOW

TOKENS = ("last", "vision_end", "vision_end+last", "vision", "all")
SITES = ("head.0.1", "attn_out.1.2", "residual.1", "head.2.3", "head.3.0", "residual.3")
VIDEO = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "llava_next_video", "internvl", "gemma4_large")

every_family = pytest.mark.parametrize("family", FAST)


def both_paths(family, **options):
    fast = make_agent(family, **options)
    assert fast.engine is not None
    return fast, make_agent(family, engine="reference", **options)


def edit_cases(agent, inputs):
    """Pairs of edits and the hand-written hooks that do the same."""
    yield (), ()
    for number, tokens in enumerate(TOKENS):
        rows = rows_of(agent, inputs, tokens)
        edit = shift(agent, *SITES, seed=number)
        added = [(site, at(rows, edit.shifts[site].add)) for site in SITES]
        yield (Placed(edit, tokens),), added

        kept = []
        yield (
            (
                Placed(Scale(SITES[:3], -2.0), tokens),
                Placed(Bridge(("head.0.2",), ("residual.0", "head.3.1")), tokens),
            ),
            [
                *((site, at(rows, lambda z: -2 * z)) for site in SITES[:3]),
                ("head.0.2", at(rows, lambda z, kept=kept: kept.append(z) or z)),
                ("residual.0", at(rows, lambda z, kept=kept: z + kept[0][:, :1])),
                ("head.3.1", at(rows, lambda z, kept=kept: z + kept[0][:, :1])),
            ],
        )


@every_family
def test_edits_at_every_token_choice_match_hand_written_hooks(family):
    fast, reference = both_paths(family)
    memory = clip(fast, 1, 2)
    inputs = inputs_of(fast, memory)
    assert inputs["input_ids"].shape[1] > 2 * WINDOW
    edits, hooks = zip(*edit_cases(fast, inputs), strict=True)
    expected = [plain_scores(fast, inputs, *changes) for changes in hooks]
    assert sum(differ(scores, expected[0]) for scores in expected) >= 9
    for agent in (fast, reference):
        decisions = agent.decide([Request(memory, QUESTION, one) for one in edits])
        close([decision.logits for decision in decisions], torch.stack(expected))


@every_family
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_clips_of_any_length_and_shape_match_the_plain_model(family, attention):
    model, processor = build(family)
    model.set_attn_implementation(attention)
    assert model.config.get_text_config()._attn_implementation == attention
    agent = make_agent(parts=(model, processor))
    wide = noise(4, shape=(2, 4))
    # The second call continues from prefixes that the first one cached.
    for clips in ([(), (1,), (2, wide)], [(1, 2, 3), (1, 3)]):
        requests = [Request(clip(agent, *views), QUESTION) for views in clips]
        requests.append(Request(requests[-1].memory, OTHER))
        expected = [plain_scores(agent, inputs_of(agent, r.memory, r.question)) for r in requests]
        close([decision.logits for decision in agent.decide(requests)], torch.stack(expected))
        assert differ(expected[0], expected[1])


@every_family
def test_records_are_taken_after_the_edits(family):
    fast, reference = both_paths(family)
    memory = clip(fast, 1, 2)
    inputs = inputs_of(fast, memory)
    edit = shift(fast, "head.0.1")
    seen = {}
    plain_scores(
        fast,
        inputs,
        ("head.0.1", at(rows_of(fast, inputs, "vision_end+last"), edit.shifts["head.0.1"].add)),
        *((site, lambda z, site=site: seen.setdefault(site, z)) for site in SITES),
    )
    places = ("last", "vision_end")
    edits = (Placed(edit, "vision_end+last"),)
    for agent in (fast, reference):
        decisions = agent.decide([Request(memory, QUESTION, edits, SITES, p) for p in places])
        for place, decision in zip(places, decisions, strict=True):
            [row] = rows_of(agent, inputs, place)
            for site in SITES:
                close(decision.activations[site], seen[site][row], atol=1e-3)


@every_family
def test_gradients_match_autograd_on_the_plain_model(family):
    agent = make_agent(family)
    memory = clip(agent, 1)
    zeros = {site: torch.zeros(agent.sites[site].width, requires_grad=True) for site in SITES}
    nudges = [(site, at([-1], zero.add)) for site, zero in zeros.items()]
    scale = ("head.1.0", at([-1], lambda z: 3 * z))
    no, yes = plain_scores(agent, inputs_of(agent, memory), scale, *nudges)
    (yes - no).backward()
    decision = ask(agent, memory, Placed(Scale(("head.1.0",), 3.0)), gradients=SITES)
    for site, zero in zeros.items():
        assert zero.grad.abs().max() > 1e-3
        close(decision.gradients[site], zero.grad, atol=1e-3)


def generated(agent, inputs, *changes, **options):
    with hooked(agent.model, *changes):
        ids = agent.model.generate(
            **inputs,
            max_new_tokens=agent.options.max_new_tokens,
            do_sample=False,
            eos_token_id=sorted(agent.adapter.stop_ids),
            **options,
        )
    return agent.adapter.reply(ids[0, inputs["input_ids"].shape[1] :].tolist())


@every_family
def test_replies_match_generate_with_every_step_steered(family):
    fast, reference = both_paths(family, readout="generate", max_new_tokens=5)
    edit = shift(fast, "residual.1", "head.3.2", scale=2.0)
    hooks = [(site, at([-1], added.add)) for site, added in edit.shifts.items()]
    long, short = clip(fast, 1, 2), clip(fast, 3)
    cases = [(long, (), ()), (long, (Placed(edit),), hooks), (short, (Placed(edit),), hooks)]
    expected = [generated(fast, inputs_of(fast, memory), *changes) for memory, _, changes in cases]
    assert expected[0] != expected[1]
    for agent in (fast, reference):
        decisions = agent.decide([Request(memory, QUESTION, edits) for memory, edits, _ in cases])
        assert [decision.reply for decision in decisions] == expected


@every_family
def test_small_packs_and_evictions_change_nothing(family):
    roomy, tight = make_agent(family), make_agent(family)
    ask(tight, clip(tight, 1, 2))
    engine = tight.engine
    engine.budget, engine.features.budget = 2, engine.features.cost // 2
    engine.prefixes.budget = engine.prefixes.cost * 2 // 3
    edits = [(Placed(shift(roomy, "head.1.1", seed=seed)),) for seed in range(2)]
    for views in [(1, 3), (1, 2), (3, 1, 2)]:
        requests = [Request(clip(roomy, *views), QUESTION, one) for one in edits]
        close(*([d.logits for d in agent.decide(requests)] for agent in (tight, roomy)))
        assert engine.prefixes.cost <= engine.prefixes.budget
    assert engine.counts["frames"] > roomy.engine.counts["frames"] == 3


@every_family
def test_a_zeroed_head_equals_zeroed_columns_of_the_projection(family):
    agent = make_agent(family)
    memory = clip(agent, 1)
    model, processor = build(family)
    weight = model.get_decoder().layers[1].self_attn.o_proj.weight
    weight.view(len(weight), 4, -1)[:, 2] = 0
    expected = plain_scores(make_agent(parts=(model, processor)), inputs_of(agent, memory))
    close(ask(agent, memory, Placed(Scale(("head.1.2",), 0.0), "all")).logits, expected)
    assert differ(ask(agent, memory).logits, expected)


@pytest.mark.parametrize(
    ("family", "start", "end", "tokens_a_frame"),
    [
        ("smolvlm", "<|im_start|>", "<end_of_utterance>", 4),
        ("smolvlm2", "<|im_start|>", "<end_of_utterance>", 4),
        ("qwen2_vl", "<|im_start|>user", "<|im_end|>", 25),
        ("qwen3_vl", "<|im_start|>user", "<|im_end|>", 16),
        ("llava_next_video", "<s>", "</s>", 4 + 16 + 4),  # the whole, four tiles, row ends
        ("internvl", "<|im_start|>user", "<|im_end|>", 4),
        ("gemma3", "<bos>", "<end_of_turn>", 16),
        ("gemma4", "<bos>", "<turn|>", 256),
    ],
)
def test_the_prompt_has_one_start_and_whole_frames(family, start, end, tokens_a_frame):
    agent = make_agent(family, frame_size=128)
    tokenizer = agent.adapter.processor.tokenizer
    tokens = agent.adapter.tokens(agent.prompt(Request(clip(agent, 1, 2), QUESTION)))
    text = tokenizer.decode(tokens.ids)
    assert text.startswith(start)
    assert text.count(start) == text.count(QUESTION.briefing) == text.count(QUESTION.text) == 1
    assert [stop - first for first, stop in tokens.spans] == [tokens_a_frame] * 2
    assert tokenizer.convert_tokens_to_ids(end) in agent.adapter.stop_ids


@pytest.mark.parametrize("family", VIDEO)
def test_a_video_keeps_every_frame_and_takes_edits(family):
    agent = make_agent(family, video=True, frames=8)
    assert agent.engine is None
    views = [1, 2, 3, 4, 5]
    memory = clip(agent, *views)
    inputs = inputs_of(agent, memory)
    rows = rows_of(agent, inputs, "vision")
    added = vector(agent.sites["residual.0"].width)
    edited = ask(agent, memory, Placed(shift(agent, "residual.0"), "vision"))
    close(edited.logits, plain_scores(agent, inputs, ("residual.0", at(rows, added.add))))
    assert differ(edited.logits, ask(agent, memory).logits)

    name = "pixel_values" if family == "internvl" else "pixel_values_videos"
    for index in range(5):
        changed = clip(agent, *views[:index], 9, *views[index + 1 :])
        assert not torch.equal(inputs_of(agent, changed)[name], inputs[name])
    for short in ((), (1,)):
        one = clip(agent, *short)
        close(ask(agent, one).logits, plain_scores(agent, inputs_of(agent, one)))


def test_video_frames_get_different_times():
    agent = make_agent("qwen2_5_vl", video=True)
    tokens = agent.adapter.tokens(agent.prompt(Request(clip(agent, 1, 2, 3, 4), QUESTION)))
    assert len(tokens.positions[0, 0, tokens.at("vision")].unique()) == 2


@pytest.mark.parametrize("family", ["smolvlm", "gemma3", "llava"])
def test_video_is_refused_where_it_is_not_offered(family):
    with pytest.raises(InputError, match="video input is not offered"):
        make_agent(family, video=True)


@pytest.mark.parametrize("size", [100, 576])
def test_smolvlm_refuses_a_frame_size_it_cannot_cut_into_tokens(size):
    with pytest.raises(InputError, match="multiple of 64, up to 512"):
        make_agent(frame_size=size)


def test_gemma4_heads_have_their_layers_width():
    sites = make_agent("gemma4").sites
    assert [sites[f"head.{layer}.3"].width for layer in range(4)] == [16, 32, 16, 32]


@pytest.mark.parametrize(
    ("written", "reply"),
    [
        ("Yes", "Yes"),
        ('<|channel>thought\n{"answer": "No"}<channel|>Yes', "Yes"),
        ('<|channel>thought\n{"answer": "Yes"}', ""),
    ],
)
def test_a_gemma4_thought_is_not_part_of_the_reply(written, reply):
    adapter = make_agent("gemma4").adapter
    assert Reply(adapter.reply(adapter.processor.tokenizer.encode(written))).answer == reply


def test_a_template_that_opens_a_thought_is_refused():
    model, processor = build("qwen3_vl")
    processor.chat_template += "{{ '<think>\\n' }}"
    agent = make_agent(parts=(model, processor))
    with pytest.raises(InputError, match="Instruct checkpoint"):
        ask(agent, clip(agent, 1))


def test_a_template_that_runs_frames_together_is_refused():
    model, processor = build("llava_next_video")
    processor.chat_template = processor.chat_template.replace(">\\n", ">")
    agent = make_agent(parts=(model, processor))
    with pytest.raises(InputError, match="2 frames into 1 runs"):
        ask(agent, clip(agent, 1, 2))


@every_family
def test_a_frames_placeholder_in_a_question_is_refused(family):
    agent = make_agent(family)
    token = agent.adapter.processor.tokenizer.decode([agent.model.config.image_token_id])
    for question in (Question(f"Is {token} open?"), Question("Open?", briefing=token)):
        with pytest.raises(InputError, match="control token"):
            ask(agent, clip(agent, 1), question=question)


def test_a_family_with_no_adapter_takes_the_reference_path():
    agent = make_agent("llava")
    assert agent.identity["engine"] == "reference"
    memory = clip(agent, 1, 2)
    inputs = inputs_of(agent, memory)
    for edits, hooks in edit_cases(agent, inputs):
        close(ask(agent, memory, *edits).logits, plain_scores(agent, inputs, *hooks))


def test_the_documented_adapter_opens_the_fast_path(monkeypatch):
    monkeypatch.setattr(families, "FAMILIES", list(families.FAMILIES))
    page = (Path(__file__).parents[3] / "docs" / "models.md").read_text()
    [snippet] = [c for c in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "@register" in c]
    exec(snippet, {})
    agent = make_agent("llava")
    memory = clip(agent, 1, 2)
    close(ask(agent, memory).logits, plain_scores(agent, inputs_of(agent, memory)))
    assert agent.engine.counts["frames"] == 2


@pytest.mark.parametrize(
    "family",
    ["llava", dict, families.Adapter, type("Bare", (families.Adapter,), {"model_types": "llava"})],
)
def test_register_refuses_what_is_not_an_adapter_with_model_types(family):
    with pytest.raises(InputError, match=r"subclass of Adapter|must be a tuple"):
        families.register(family)
