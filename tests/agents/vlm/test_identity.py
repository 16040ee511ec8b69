"""A model's identity changes with all that changes its answers, and with nothing else."""

import json
import shutil

import pytest
import torch

import agents
from tests.agents.vlm.kit import ask, clip, make_agent
from tests.tiny import build


def changed(first, second):
    return {key for key in first if first[key] != second[key]} - {"name"}


def identity(folder, **options):
    return agents.load(folder, **{"dtype": "float32", "frame_size": 64, **options}).identity


def test_a_copy_elsewhere_from_another_version_is_the_same_after_use(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text()) | {"transformers_version": "5.0.1"}
    (folder / "config.json").write_text(json.dumps(config, indent=7))
    agent = agents.load(folder, dtype="float32", frame_size=64)
    ask(agent, clip(agent, 1))
    assert not changed(agent.identity, identity(tiny))
    assert changed(identity(tiny, dtype="mixed"), identity(tiny)) == {"dtype"}
    assert changed(identity(tiny, dtype="bfloat16"), identity(tiny)) == {"dtype", "tensors"}


@pytest.mark.parametrize(
    ("file", "old", "new", "key"),
    [
        ("config.json", '"rope_theta": 10000.0', '"rope_theta": 500.0', "config"),
        ("chat_template.jinja", "Assistant:", "Assistant: ", "chat_template"),
        ("processor_config.json", '"do_normalize": true', '"do_normalize": false', "processor"),
        ("tokenizer.json", '"ignore_merges": true', '"ignore_merges": false', "tokenizer"),
        ("generation_config.json", '"eos_token_id": ', '"eos_token_id": 1, "x": ', None),
    ],
)
def test_each_file_of_the_model_counts(tiny, tmp_path, file, old, new, key):
    path = shutil.copytree(tiny, tmp_path / "copy") / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    assert changed(identity(path.parent), identity(tiny)) == {key or "generation_config"}


def test_changes_that_the_probes_checksum_misses_still_count():
    agent = make_agent(parts=build("gemma4"))
    layer = agent.adapter.layers[0]
    weight = layer.mlp.up_proj.weight.view(-1)
    for change in (
        lambda: weight[1:3].copy_(weight[1:3].flip(0)),
        lambda: weight[1].copy_(weight[1].nextafter(torch.tensor(9.0))),
        lambda: layer.layer_scalar.mul_(2),
    ):
        before = agent.identity
        change()
        agent.forget()
        assert changed(before, agent.identity) == {"tensors"}
