"""The code that only a GPU needs, run on the CPU and held against the reference path."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from accelerate.utils import compute_module_sizes, send_to_device
from transformers.vision_utils import get_vision_position_ids

import agents
from agents import Placed, Request
from agents.lm.adapter import Adapter
from agents.lm.devices import share_out
from relay_env import InputError, Question
from tests.agents.lm.test_batched_edits import every_kind
from tests.agents.vlm.kit import (
    OTHER,
    QUESTION,
    Bridge,
    Scale,
    ask,
    clip,
    close,
    differ,
    hook_count,
    make_agent,
    noise,
    shift,
)
from tests.tiny import build
from tests.tiny.families import FAST
from tests.tiny.text import FAST_TEXT

GB = 10**9
SAME_LAYERS = {"smolvlm2", "llava_next_video_mistral", "llama_base", "qwen2_5_vl", "internvl"}
"""Families whose decoder layers are those of another one here."""


def seen(agent, *seeds):
    """Views with words too, for a text model."""
    return clip(agent, *(replace(noise(n), describe=partial(str, f"Door {n}.")) for n in seeds))


def mixed(agent):
    """Requests with shared and unshared prefixes, with short and long leaves."""
    added = Placed(shift(agent, "head.0.1", "residual.2", scale=2.0))
    bridge = Placed(Bridge(("head.0.2",), ("head.3.1",)))
    asked = [
        ((1, 2), QUESTION, ()),
        ((1, 2), QUESTION, (added,)),
        ((1, 2), OTHER, (bridge, added)),
        ((1, 3), QUESTION, (Placed(Scale(("residual.0",), 2.0), "vision"),)),
        ((4,), QUESTION, (added,)),
        ((), OTHER, ()),
    ]
    return [
        Request(seen(agent, *views), question, edits, ("residual.3",))
        for views, question, edits in asked
    ]


def assert_same(decisions, expected):
    assert [one.reply for one in decisions] == [one.reply for one in expected]
    close([one.logits for one in decisions], [one.logits for one in expected])
    close([one.kl for one in decisions], [one.kl for one in expected])
    for one, other in zip(decisions, expected, strict=True):
        close(one.activations["residual.3"], other.activations["residual.3"], atol=1e-3)


@pytest.fixture
def attended(monkeypatch):
    """The shape of the mask of each call to the fused kernel."""
    shapes, kernel = [], torch.nn.functional.scaled_dot_product_attention

    def spy(*tensors, attn_mask=None, **options):
        if attn_mask is not None:
            shapes.append(attn_mask.shape)
        return kernel(*tensors, attn_mask=attn_mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    return shapes


@pytest.mark.parametrize("family", FAST)
def test_attention_in_blocks_matches_the_reference(family, attended):
    fast, reference = (
        make_agent(family, engine=engine, readout="generate", max_new_tokens=3)
        for engine in ("fast", "reference")
    )
    fast.engine.budget, fast.engine.block = 8192, 2
    ask(fast, clip(fast, 1))  # so that some keys come from the cache
    attended.clear()
    decisions = fast.decide(mixed(fast))
    assert attended[-1][0] > 1
    assert_same(decisions, reference.decide(mixed(fast)))


@pytest.mark.parametrize("family", FAST)
def test_many_frames_are_encoded_as_transformers_encodes_each(family):
    size = 192 if family == "qwen2_5_vl" else 64  # for several windows, of uneven sizes
    adapter = make_agent(family, frame_size=size).adapter
    frames = np.random.default_rng(0).integers(256, size=(10, size, size, 3), dtype=np.uint8)
    together = adapter.encode(list(frames))
    for number in (0, 9):
        [alone] = Adapter.encode(adapter, [frames[number]])
        torch.testing.assert_close(together[number], alone, atol=1e-4, rtol=1e-4)


def test_a_long_pass_pays_for_attention_in_proportion(attended):
    def pairs(prompts, block):
        agent = make_agent()
        agent.engine.budget, agent.engine.block = 10**6, block
        agent.decide([Request(clip(agent, seed), QUESTION) for seed in range(prompts)])
        assert agent.engine.counts["passes"] == 1
        return np.prod(attended[-1])

    assert pairs(64, block=64) < 4.5 * pairs(16, block=64)
    assert pairs(64, block=10**6) > 12 * pairs(16, block=10**6)


def test_eager_attention_is_left_as_it_is():
    model, processor = build()
    model.set_attn_implementation("eager")
    agent = make_agent(parts=(model, processor))
    agent.engine.block = 2
    assert_same(agent.decide(mixed(agent)), make_agent(engine="reference").decide(mixed(agent)))
    assert model.config.get_text_config()._attn_implementation == "eager"


def test_a_text_prompt_shares_its_briefing():
    agent = make_agent()
    question = Question("Is it open?", briefing="The gate is open now. " * 10)
    ask(agent, (), question=question)
    whole = agent.engine.counts["tokens"]
    other = Question("Is it shut?", briefing=question.briefing)
    close(*(ask(one, (), question=other).logits for one in (agent, make_agent(engine="reference"))))
    assert agent.engine.counts["tokens"] - whole < whole / 2


def short_of_memory(module, fits):
    def hook(_, args, kwargs):
        if not fits(args[0] if args else kwargs["pixel_values"]):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    return module.register_forward_pre_hook(hook, with_kwargs=True)


@pytest.mark.parametrize("readout", ["score", "generate"])
def test_passes_and_frame_batches_shrink_until_they_fit(readout, caplog):
    agent, roomy = (make_agent(readout=readout, max_new_tokens=3) for _ in range(2))
    engine, requests, hooks = agent.engine, mixed(agent), hook_count(agent.model)
    engine.budget, engine.block, engine.frames_at_once = 8192, 16, 64
    longest = max(len(agent.adapter.tokens(agent.prompt(one)).ids) for one in requests)
    with (
        short_of_memory(agent.adapter.layers[2], lambda x: x.shape[1] <= longest),
        short_of_memory(agent.model.model.vision_model, lambda pixels: len(pixels) <= 2),
    ):
        decisions = agent.decide(requests)
    assert engine.frames_at_once == 2
    assert engine.budget < longest
    assert "Memory ran out" in caplog.text
    assert hook_count(agent.model) == hooks
    assert_same(decisions, roomy.decide(requests))


def test_caches_give_way_before_one_prompt_is_refused():
    agent = make_agent()
    ask(agent, clip(agent, 1))
    with short_of_memory(agent.adapter.layers[2], lambda _: agent.engine.prefixes.cost == 0):
        decision = ask(agent, clip(agent, 2))
    close(decision.logits, ask(make_agent(), clip(agent, 2)).logits)
    for seed, module in enumerate([agent.adapter.layers[2], agent.model.model.vision_model], 3):
        with short_of_memory(module, lambda _: False), pytest.raises(InputError, match="smaller"):
            ask(agent, clip(agent, seed))


def test_another_error_is_not_taken_for_a_lack_of_memory():
    agent = make_agent()
    with (
        short_of_memory(agent.adapter.layers[2], lambda x: x @ x),
        pytest.raises(RuntimeError, match="Expected size"),
    ):
        agent.decide(mixed(agent))
    assert agent.engine.budget == make_agent().engine.budget


def split_by_slicing(x, sizes, dim=0):
    if isinstance(sizes, int):
        sizes = [min(sizes, x.shape[dim] - start) for start in range(0, x.shape[dim], sizes)]
    return [x.narrow(dim, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def unbind_by_selecting(x, dim=0):
    return tuple(x.select(dim, i) for i in range(x.shape[dim]))


@pytest.fixture(scope="module")
def second_device():
    """PyTorch's lazy backend runs on the CPU, but refuses a CPU tensor as a second GPU would."""
    pytest.importorskip("torch._lazy.ts_backend").init()
    with pytest.raises(RuntimeError):
        torch.ones(2, device="lazy") + torch.ones(2)
    with pytest.MonkeyPatch.context() as patch:
        # The backend hands the pieces of a tensor back on the CPU.
        patch.setattr(torch.Tensor, "split", split_by_slicing)
        patch.setattr(torch.Tensor, "chunk", lambda x, n, dim: x.split(x.shape[dim] // n, dim))
        patch.setattr(torch.Tensor, "unbind", unbind_by_selecting)
        yield "lazy"


@pytest.mark.parametrize("family", sorted({*FAST, *FAST_TEXT} - SAME_LAYERS))
def test_layers_on_two_devices(family, second_device):
    agent, reference = make_agent(parts=build(family)), make_agent(family, engine="reference")
    if family.endswith("moe"):  # the backend has no grouped product
        agent.model.set_experts_implementation("batched_mm")
    # As under a device map: a module's inputs go to its device, and its output stays there.
    places = dict.fromkeys(agent.adapter.layers[2:], second_device)
    for module, device in places.items():
        module.to(device).register_forward_pre_hook(
            lambda _, *given, device=device: send_to_device(given, device), with_kwargs=True
        )
    agent.adapter.layers[-1].register_forward_hook(lambda _, __, out: send_to_device(out, "cpu"))
    agent.engine.block = 16
    ask(agent, seen(agent, 1))
    requests = mixed(agent)
    batched = tuple(map(Placed, every_kind(reference)[:-3]))
    requests.append(replace(requests[0], edits=batched, record=("head.0.0", "residual.3")))
    decisions = agent.decide(requests)
    kept = agent.engine.prefixes._items.values()
    assert "cpu" in (devices := {part.device.type for parts, _ in kept for part in parts})
    assert second_device in devices or family.startswith("gemma4")  # its last layers share keys
    assert differ(decisions[0].logits, decisions[1].logits)
    assert_same(decisions, reference.decide(requests))


@pytest.fixture(scope="module")
def large():
    """A model of 32 billion weights that holds no memory."""
    text = {"hidden_size": 5120, "intermediate_size": 27648, "num_hidden_layers": 64}
    config = transformers.Qwen2VLConfig(text_config={**text, "num_attention_heads": 40})
    with torch.device("meta"):
        return transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)


def test_a_model_that_fits_one_gpu_takes_the_roomiest(large):
    assert share_out(large, {0: 40 * GB, 1: 84 * GB}) == {"": 1}


@pytest.mark.parametrize("free", [{0: 48 * GB, 1: 48 * GB}, {1: 24 * GB, 2: 40 * GB, 5: 24 * GB}])
def test_a_larger_model_is_shared_out_by_whole_layers(large, free):
    placed, sizes = share_out(large, free), compute_module_sizes(large)
    loads = {gpu: sum(sizes[name] for name in placed if placed[name] == gpu) for gpu in free}
    assert sum(loads.values()) >= 2 * sum(one.numel() for one in large.parameters()) > 64 * GB
    assert all(0 < loads[gpu] < 0.9 * free[gpu] for gpu in free)
    assert not any("self_attn" in name or "mlp" in name for name in placed)


def test_a_model_that_fits_nowhere_is_refused(large):
    with pytest.raises(InputError, match=r"need 6\d\.\d GB.*room for 42\.2 GB"):
        share_out(large, {0: 24 * GB, 1: 24 * GB})


def test_a_list_of_devices_must_name_gpus(tiny):
    with pytest.raises(InputError, match="numbered GPUs"):
        agents.load(tiny, device="cpu,cpu")


@pytest.mark.parametrize("family", ["qwen2_vl", "qwen3_vl"])
@pytest.mark.parametrize("shape", [(64, 64), (100, 50)])
def test_patches_made_on_the_device_are_those_of_the_processor(family, shape):
    adapter = make_agent(family).adapter
    frames = list(np.random.default_rng(0).integers(256, size=(3, *shape, 3), dtype=np.uint8))
    expected = Adapter.tower_inputs(adapter, frames)
    expected["position_ids"] = get_vision_position_ids(expected["image_grid_thw"], 2)
    torch.testing.assert_close(adapter.tower_inputs(frames), expected, atol=0, rtol=0)
