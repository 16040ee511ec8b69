"""Checkpoints and machines as people bring them."""

import json
import shutil
import socket
from types import SimpleNamespace

import huggingface_hub
import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

import agents
from agents import Placed, Request
from agents.lm.families.gemma import Gemma3
from eval.studies.check import verify
from interventions import Shift
from relay_cli.main import main
from relay_env import InputError
from tests.agents.vlm.kit import QUESTION, ask, clip, close, make_agent, noise, shift
from tests.agents.vlm.test_accelerators import short_of_memory
from tests.tiny import build
from tests.tiny.families import llava_next_video


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


def test_fp8_weights_are_not_read_without_their_scales(folder):
    tensors = load_file(folder / "model.safetensors")
    name = next(name for name in tensors if name.endswith("up_proj.weight"))
    tensors[name] = (100 * tensors[name]).to(torch.float8_e4m3fn)
    save_file({**tensors, f"{name}_scale": torch.tensor(0.01)}, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"would not use, such as .*weight_scale"):
        agents.load(folder, dtype="float32")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "home-made"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="quantized in a way"):
        agents.load(folder, dtype="float32")


def test_a_damaged_generation_config_is_refused(folder):
    (folder / "generation_config.json").write_text("{")
    with pytest.raises(InputError, match=r"generation_config\.json"):
        agents.load(folder, dtype="float32")


@pytest.mark.parametrize(
    ("rope", "context"),
    [
        ({"rope_type": "linear", "factor": 2.5}, 10240),
        ({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}, 16384),
        ({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}, 4096),
        ({"rope_type": "dynamic", "factor": 2.0}, 4096),
    ],
)
def test_rope_scaling_lengthens_the_context(rope, context):
    parts = llava_next_video(max_position_embeddings=4096, rope_parameters=rope)
    agent = make_agent(parts=parts)
    assert agent.adapter.context == context
    agent.adapter.text_config.max_position_embeddings = 60
    if rope["rope_type"] == "linear":
        memory = clip(agent, *(noise(seed, pinned=True) for seed in range(4)))
        assert 60 < len(agent.adapter.tokens(agent.prompt(Request(memory, QUESTION))).ids) < 150


def test_a_cached_model_loads_without_asking_the_hub(tiny, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--lab--tiny", "ab" * 20
    shutil.copytree(tiny, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    for name in ("getaddrinfo", "create_connection"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("it asked the network"))
    for revision in (None, commit):
        found = agents.load("lab/tiny", dtype="float32", revision=revision).identity
        assert (found["name"], found["revision"]) == ("lab/tiny", commit)
    assert found["config"] == agents.load(tiny, dtype="float32").identity["config"]


def test_a_gpu_that_torch_cannot_start_is_not_passed_over(tiny, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(InputError, match=r"driver is too old.*--device cpu"):
        agents.load(tiny, dtype="float32")


def test_a_model_too_large_for_float32_is_refused_with_the_remedy_and_its_cost(tiny, monkeypatch):
    weights = sum(weight.numel() for weight in build()[0].parameters())
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=3 * weights))
    with pytest.raises(InputError, match=r"weights need.*--dtype bfloat16.*round margins"):
        agents.load(tiny, device="cpu")
    assert agents.load(tiny, device="cpu", dtype="bfloat16").model.dtype == torch.bfloat16


def conditions(agent, seed, count=20):
    memory = clip(agent, seed, seed + 1)
    edits = [Placed(shift(agent, "head.0.0", seed=number)) for number in range(count)]
    return [Request(memory, QUESTION, (placed,)) for placed in edits]


@pytest.mark.parametrize("part", ["decoder", "tower"])
def test_caches_that_fill_the_memory_cost_no_budget(part):
    agent = make_agent()
    engine = agent.engine
    ask(agent, clip(agent, 9))
    usual = engine.budget, engine.frames_at_once
    module = agent.adapter.layers[2] if part == "decoder" else agent.model.get_encoder("image")
    with short_of_memory(module, lambda _: engine.prefixes.cost == 0):
        agent.decide(conditions(agent, 1))
    assert (engine.budget, engine.frames_at_once, engine.counts["passes"]) == (*usual, 2)


def test_the_limits_grow_back_when_memory_returns():
    agent = make_agent()
    engine = agent.engine
    usual = engine.budget, engine.frames_at_once
    requests = conditions(agent, 3)
    prompt = len(agent.adapter.tokens(agent.prompt(requests[0])).ids)
    with (
        short_of_memory(agent.adapter.layers[2], lambda x: x.shape[1] <= prompt + 10),
        short_of_memory(agent.model.get_encoder("image"), lambda pixels: len(pixels) == 1),
    ):
        agent.decide(requests)
    assert (engine.budget, engine.frames_at_once) == (10, 1)
    for request in conditions(agent, 5):
        agent.decide([request])
    assert (engine.budget, engine.frames_at_once) == usual


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_shift_takes_any_float_tensor(dtype):
    agent, weight = make_agent(), torch.nn.Parameter(torch.arange(48, dtype=dtype) / 16)
    edits = Shift({"residual.1": weight}), Shift({"residual.1": [n / 16 for n in range(48)]})
    weight.data.zero_()
    close(*(ask(agent, (), Placed(edit)).logits for edit in edits), atol=1e-6)


def test_the_check_finds_a_wrong_mask_in_bfloat16(monkeypatch):
    model, processor = build("gemma3")
    model.lm_head.weight *= 8  # logits near 25, where bfloat16 has steps of 0.125
    agent = make_agent(parts=(model.bfloat16(), processor))
    assert [finding.passed for finding in verify(agent)] == [True] * 5
    monkeypatch.delattr(Gemma3, "mask")
    assert not verify(agent)[0].passed


def test_the_check_prints_the_noise_floor(tiny, capsys):
    assert main(["check", "--agent", tiny, "--frame-size", "64", "--dtype", "mixed"]) == 0
    assert "Noise floor in mixed" in "".join(capsys.readouterr())
