"""Adapters that peft itself saved, held against peft's own unmerged model."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import agents
from agents.lm.identity import fingerprint
from agents.lm.split_weights import SplitWeight
from relay_env import InputError
from tests.agents.vlm.kit import ask, clip, close, differ, inputs_of, make_agent, plain_scores
from tests.tiny import build

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXACT = {"dtype": "float32", "frame_size": 64}


def opened(folder):
    return transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)


def save_base(folder, dtype=torch.float32):
    """A Gemma 3 whose head and embeddings are tied."""
    model, processor = build("gemma3")
    model.config.tie_word_embeddings = model.config.text_config.tie_word_embeddings = True
    model.lm_head.weight = model.get_input_embeddings().weight
    for part in (model.to(dtype), processor):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_base(tmp_path_factory.mktemp("tied"), torch.bfloat16)


def save_adapter(base, folder, **settings):
    model = opened(base)
    assert model.lm_head.weight is model.get_input_embeddings().weight
    config = peft.LoraConfig(**{"r": 2, "target_modules": ["o_proj"], **settings})
    wrapped, generator = peft.get_peft_model(model, config), torch.Generator().manual_seed(0)
    for weight in wrapped.parameters():
        if weight.requires_grad:
            weight.data = 0.1 * torch.randn(weight.shape, generator=generator)
    wrapped.save_pretrained(folder)
    return folder


def rewrite(folder, **changes):
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
        {"modules_to_save": ["lm_head"]},
        {"trainable_token_indices": list(range(256, 700))},
        {"use_dora": True, "use_rslora": True},
        {"init_lora_weights": "olora"},
    ],
    ids=str,
)
def test_an_adapter_on_tied_embeddings_answers_as_peft_does(base, tmp_path, settings):
    folder = save_adapter(base, tmp_path, **settings)
    ours = agents.load(folder, **EXACT)
    theirs = make_agent(parts=(opened(base), ours.adapter.processor))
    memory = clip(ours, 1)
    inputs = inputs_of(ours, memory)
    stock = plain_scores(theirs, inputs).detach()
    peft.PeftModel.from_pretrained(theirs.model, folder)
    close(ask(ours, memory).logits, plain_scores(theirs, inputs).detach())
    assert differ(ask(ours, memory).logits, stock)
    split = agents.load(folder, dtype="split", frame_size=64)
    close(ask(split, memory).logits, ask(ours, memory).logits)
    assert split.identity == {**ours.identity, "dtype": "split"}


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16, torch.float16])
def test_an_adapter_has_the_float32_merges_checksum_in_every_dtype(tmp_path, stored):
    base = save_base(tmp_path / "base", stored)
    folder = save_adapter(base, tmp_path / "adapter")
    expected = fingerprint(peft.PeftModel.from_pretrained(opened(base), folder).merge_and_unload())
    found, answers = set(), []
    for dtype in ("float32", "split", "bfloat16", "float16"):
        agent = agents.load(folder, dtype=dtype, frame_size=64)
        agent.forget()
        assert (agent.identity["weights"], agent.identity["dtype"]) == (expected, dtype)
        found.add(agent.identity["tensors"])
        answers.append(ask(agent, clip(agent, 1)).logits)
    close(answers[1:], [answers[0]] * 3, atol=0.3)
    rewrite(folder, lora_alpha=9)
    assert len(found) == 1
    assert agents.load(folder, **EXACT).identity["tensors"] not in found


def test_under_split_a_lora_is_a_branch_beside_16_bit_weights(base, tmp_path):
    folder = save_adapter(base, tmp_path, target_modules="all-linear")
    split, exact = (agents.load(folder, dtype=d, frame_size=64) for d in ("split", "float32"))
    assert all(isinstance(layer.mlp.up_proj.weight, SplitWeight) for layer in split.adapter.layers)
    sites = {"record": ("attn_out.1.0",), "gradients": ("attn_out.1.0",)}
    answer, expected = (ask(agent, clip(agent, 1), **sites) for agent in (split, exact))
    close(answer.activations["attn_out.1.0"], expected.activations["attn_out.1.0"])
    close(answer.gradients["attn_out.1.0"], expected.gradients["attn_out.1.0"])


def test_a_moved_base_names_the_setting_and_is_the_same_once_found(base, tmp_path):
    folder = save_adapter(base, tmp_path / "adapter")
    before = agents.load(folder, **EXACT).identity
    rewrite(folder, base_model_name_or_path=str(tmp_path / "moved"))
    with pytest.raises(InputError, match=r"base_model_name_or_path in .*no such folder"):
        agents.load(folder, **EXACT)
    shutil.copytree(base, tmp_path / "moved")
    assert agents.load(folder, **EXACT).identity == before


def test_nothing_in_an_adapters_folder_is_dropped_in_silence(base, tmp_path, capsys):
    folder = save_adapter(base, tmp_path)
    processor = build("gemma3")[1]
    processor.tokenizer.save_pretrained(folder)
    agents.load(folder, **EXACT)
    assert "no whole processor" in capsys.readouterr().err
    processor.chat_template += "So:"
    processor.save_pretrained(folder)
    agent = agents.load(folder, **EXACT)
    assert ask(agent, ()).prompt.endswith("So:")

    file = folder / "adapter_model.safetensors"
    tensors = load_file(file)
    for changed in ({**tensors, "extra": torch.ones(1)}, dict(list(tensors.items())[1:])):
        save_file({name: tensor.clone() for name, tensor in changed.items()}, file)
        with pytest.raises(InputError, match="disagree on"):
            agents.load(folder, **EXACT)
    rewrite(folder, use_future_trick=True)
    with pytest.raises(InputError, match="does not know its setting use_future_trick"):
        agents.load(folder, **EXACT)
    (folder / "non_lora_trainables.bin").touch()
    with pytest.raises(InputError, match="peft does not load"):
        agents.load(folder, **EXACT)
