"""Loading, from local folders only."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import agents
from relay_env import InputError
from tests.agents.vlm.kit import ask, clip, close, make_agent
from tests.tiny import build, save
from tests.tiny.families import FAST


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path / "model")


@pytest.mark.parametrize("family", [*FAST, "llava"])
def test_a_saved_model_answers_as_it_did(tmp_path, family, caplog):
    loaded = agents.load(save(tmp_path, family), frame_size=64, dtype="float32", device="cpu")
    built = make_agent(family)
    close(ask(loaded, clip(loaded, 1)).logits, ask(built, clip(built, 1)).logits)
    assert loaded.identity["weights"] == built.identity["weights"]
    assert ("slow reference path" in caplog.text) == (family == "llava")


def test_the_fingerprint_follows_the_weights_and_not_the_dtype(tmp_path, folder):
    def weights(path, dtype):
        agent = agents.load(path, dtype=dtype)
        assert agent.identity["dtype"] == dtype
        return agent.identity["weights"]

    assert weights(folder, "float32") == weights(folder, "bfloat16")
    assert weights(folder, "float32") != weights(save(tmp_path / "other", seed=1), "float32")
    for stored in (torch.bfloat16, torch.float16):
        build()[0].to(stored).save_pretrained(folder)
        assert len({weights(folder, dtype) for dtype in ("float32", "bfloat16", "float16")}) == 1


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=r"unknown agent .*absent"):
        agents.load(tmp_path / "absent")


def test_a_missing_folder_is_not_taken_for_a_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "models").mkdir()
    with pytest.raises(InputError, match=r"no such folder in .*models"):
        agents.load("models/absent")
    with pytest.raises(InputError, match="unknown agent"):
        agents.load(Path("HuggingFaceTB/SmolLM2-135M-Instruct"))


@pytest.mark.parametrize("family", ["qwen2_vl", "gemma3", "llama", "qwen2"])
@pytest.mark.parametrize("lost", ["tokenizer*", "tokenizer.json"])
def test_a_missing_tokenizer_is_named(tmp_path, family, lost):
    for file in save(tmp_path, family).glob(lost):
        file.unlink()
    with pytest.raises(InputError, match="no tokenizer files"):
        agents.load(tmp_path)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot load the model"):
        agents.load(tmp_path)


def test_a_model_that_writes_no_text_is_refused(tmp_path):
    transformers.ViTConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="vit model, and neither a causal language model nor"):
        agents.load(tmp_path)


def test_pickled_weights_are_not_read(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match="safetensors"):
        agents.load(folder)


def test_truncated_weights_are_refused(folder):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1000])
    with pytest.raises(InputError, match="cannot load the model"):
        agents.load(folder)


def test_missing_weights_are_not_made_up(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["lm_head.weight"]
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks 1 weights, such as lm_head\.weight"):
        agents.load(folder)


def test_weights_that_do_not_fit_the_config_are_refused(folder):
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["intermediate_size"] = 32
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="shape"):
        agents.load(folder)


def test_a_model_with_no_chat_template_is_refused(folder):
    (folder / "chat_template.jinja").unlink()
    with pytest.raises(InputError, match="no chat template"):
        agents.load(folder)


def test_an_unknown_device_is_named(folder):
    with pytest.raises(InputError, match="cannot use the device 'abacus'"):
        agents.load(folder, device="abacus")
