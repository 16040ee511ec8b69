"""Dtypes, the noise floor and overflow. Every test names its dtype, so none depends on the CPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import agents
from agents import Condition, Placed, Request
from agents.lm.precision import NATIVE_VARIABLE, full_products, resolve_dtype
from agents.lm.split_products import has_split_kernel
from agents.noise import NoiseFloor, noise_floor
from interventions.steered import Steered
from relay_env import InputError
from tests.agents.vlm.kit import OTHER, QUESTION, ask, clip, close, make_agent, noise, shift
from tests.tiny import build
from tests.tiny.families import FAST


def in_bfloat16(family="smolvlm", **options):
    """An agent in bfloat16, and one in float32 with the same weights."""
    pairs = build(family), build(family)
    for (model, _), dtype in zip(pairs, (torch.bfloat16, torch.float32), strict=True):
        for weight in model.parameters():
            weight.data = weight.data.bfloat16().to(dtype)
    return [make_agent(parts=parts, **options) for parts in pairs]


def requests_for(agent):
    edits = (Placed(shift(agent, "residual.1", scale=0.1)),)
    memories = clip(agent, 1), clip(agent, 1, 2)
    return [Request(m, q, e) for m in memories for q in (QUESTION, OTHER) for e in ((), edits)]


def margins(agent, requests):
    return np.array([decision.margin for decision in agent.decide(requests)])


@pytest.mark.parametrize(("native", "resolved"), [("1", "split"), ("0", "float32")])
def test_auto_keeps_the_activations_in_float32(tiny, monkeypatch, native, resolved):
    monkeypatch.setenv(NATIVE_VARIABLE, native)
    agent = agents.load(tiny, frame_size=64, device="cpu")
    assert (agent.identity["dtype"], agent.model.dtype) == (resolved, torch.float32)
    monkeypatch.setenv(NATIVE_VARIABLE, str(1 - int(native)))
    assert agents.load(tiny, frame_size=64, device="cpu", dtype=resolved).identity == agent.identity


def test_auto_is_split_only_on_gpus_that_have_its_product(monkeypatch, request):
    monkeypatch.delenv(NATIVE_VARIABLE, raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: (7 + gpu.index, 5))
    request.addfinalizer(has_split_kernel.cache_clear)
    expected = {"cpu": "float32", "cuda:0": "float32", "cuda:0,cuda:1": "float32"}
    for names, dtype in {**expected, "cuda:1,cuda:2": "split"}.items():
        assert resolve_dtype("auto", map(torch.device, names.split(","))) == dtype


@pytest.mark.parametrize("family", [*FAST, "llava"])
def test_mixed_narrows_the_tower_and_nothing_else(family):
    agent, products = make_agent(parts=build(family), dtype="mixed"), {}
    for module in agent.model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda m, _, out: products.update({m: out.dtype}))
    found = ask(agent, clip(agent, 1))
    tower = agent.model.get_encoder("image")
    inside = set() if tower is agent.model else set(tower.modules())
    assert {module for module, dtype in products.items() if dtype != torch.float32} == (
        inside & set(products)
    )
    assert agent.identity["dtype"] == ("mixed" if inside else "float32")
    close(found.logits, ask(make_agent(family), clip(agent, 1)).logits, atol=0.05)


def test_one_model_cannot_have_two_dtypes():
    parts = build()
    make_agent(parts=parts, dtype="mixed")
    with pytest.raises(InputError, match="another agent runs this model in mixed"):
        make_agent(parts=parts, dtype="float32")
    with pytest.raises(InputError, match="load it again for split"):
        make_agent(parts=parts, dtype="split")
    with pytest.raises(InputError, match="loaded in float32"):
        make_agent(parts=(build()[0].bfloat16(), parts[1]), dtype="mixed")


@pytest.mark.parametrize("path", ["fast", "reference", "differentiable"])
def test_the_read_out_of_a_bfloat16_model_is_float32(path):
    agent, exact = in_bfloat16(engine="reference" if path == "reference" else "fast")
    request, states = Request(clip(agent, 1), QUESTION), []
    agent.adapter.layers[-1].register_forward_hook(lambda _, __, out: states.append(out[0, -1]))
    if path == "differentiable":
        [found] = agent.log_probabilities([request])
    else:
        found = agent.decide([request])[0].logits
    assert states[0].dtype == agent.model.lm_head.weight.dtype == torch.bfloat16
    logits = exact.model.lm_head.weight @ exact.model.get_decoder().norm(states[0].float())
    ids = agent.adapter.option_ids(QUESTION.options)
    close(found, [logits.log_softmax(0)[spellings].logsumexp(0) for spellings in ids], atol=1e-5)


def test_a_programs_own_tf32_and_autocast_do_not_reach_the_model(request):
    agent, seen = make_agent(parts=build()), set()
    kernels = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
    expected = ask(make_agent(), clip(agent, 1)).logits
    for kernel in kernels:
        request.addfinalizer(partial(setattr, kernel, "fp32_precision", kernel.fp32_precision))
        kernel.fp32_precision = "tf32"
    for module in (agent.model.get_encoder("image"), agent.adapter.layers[0]):
        module.register_forward_hook(lambda *_: seen.update(k.fp32_precision for k in kernels))
    with torch.autocast("cpu", torch.bfloat16):
        close(ask(agent, clip(agent, 1)).logits, expected, atol=1e-5)
    assert seen == {"ieee"}
    assert {kernel.fp32_precision for kernel in kernels} == {"tf32"}


@pytest.mark.parametrize("parent", [torch.backends, torch.backends.cudnn])
def test_an_inherited_tf32_setting_stays_inherited(monkeypatch, parent):
    kernel = torch.backends.cuda.matmul
    monkeypatch.setattr(parent, "fp32_precision", "tf32")
    with full_products(torch.device("cpu")):
        assert kernel.fp32_precision == "ieee"
    assert kernel.fp32_precision == "tf32"
    parent.fp32_precision = "ieee"
    assert kernel.fp32_precision == "ieee"


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl", "gemma4"])
def test_the_noise_floor_is_the_distance_from_float32(family):
    agent, exact = in_bfloat16(family)
    requests = requests_for(agent)
    before = margins(agent, requests)
    error = before - margins(exact, requests)
    counts, weights = agent.engine.counts.copy(), agent.identity
    floor = noise_floor(agent, requests)
    assert (floor.prompts, floor.float32_compared) == (4, True)
    assert 0.5 < floor.margin / np.abs(error).max() < 3
    assert 0.3 < floor.effect / np.abs(error[1::2] - error[::2]).max() < 4
    assert agent.engine.counts == counts
    with agent.afresh(float32=True):
        close(margins(agent, requests), margins(exact, requests))
    agent.forget()
    assert agent.identity == weights
    assert (margins(agent, requests) == before).all()


def test_float32_has_almost_no_noise_and_mixed_is_held_against_it():
    exact, mixed = make_agent(), make_agent(parts=build(), dtype="mixed")
    requests = requests_for(exact)
    floor = noise_floor(exact, requests)
    assert max(floor.margin, floor.effect) < 1e-4
    assert not floor.float32_compared
    steered = Steered(mixed, Condition("none"))
    [memory] = steered.observe([steered.start("holder_0")], [noise(1)])
    error = margins(mixed, requests[:1]) - margins(exact, requests[:1])
    assert noise_floor(steered, [replace(requests[0], memory=memory)]) == NoiseFloor(
        pytest.approx(abs(error[0]), abs=1e-5), None, 1, True
    )
    assert mixed.identity["dtype"] == "mixed"


def test_the_noise_floor_says_when_float32_does_not_fit():
    agent, _ = in_bfloat16()

    def short_of_memory(_, args):
        if args[0].dtype == torch.float32:
            raise torch.OutOfMemoryError

    agent.adapter.layers[1].mlp.register_forward_pre_hook(short_of_memory)
    assert not noise_floor(agent, requests_for(agent)[:2]).float32_compared
    assert {weight.dtype for weight in agent.model.parameters()} == {torch.bfloat16}


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize(
    ("family", "site", "tokens", "scale"),
    [
        ("smolvlm", "residual.3", "last", 1e30),
        ("smolvlm", "head.0.0", "vision", 1e30),
        ("smolvlm", "residual.0", "last", float("nan")),
        ("gemma3", "attn_out.1.0", "last", 1e30),  # a norm follows, so the residual stays small
    ],
)
def test_overflow_is_an_error_and_spoils_no_later_answer(engine, family, site, tokens, scale):
    agent = make_agent(family, engine=engine)
    memory = clip(agent, 1)
    with pytest.raises(InputError, match="overflowed"):
        ask(agent, memory, Placed(shift(agent, site, scale=scale), tokens))
    close(ask(agent, memory).logits, ask(make_agent(family), memory).logits)


@pytest.mark.parametrize("readout", ["score", "generate"])
def test_a_model_that_gives_nan_unedited_is_refused(readout):
    agent = make_agent(parts=build(), readout=readout, max_new_tokens=1)
    agent.adapter.layers[0].mlp.up_proj.weight[0, 0] = torch.inf
    with pytest.raises(InputError, match="NaN"):
        ask(agent, clip(agent, 1))
