"""Fast tuning on clips: the questions, the connector's adapter, and the shallow steps."""

from collections import Counter
from itertools import groupby

import numpy as np
import peft
import pytest
import torch

import agents
from agents.lm.adapter import Adapter
from relay_env.pairs import label, to_decision
from relay_env.worlds import spec_of
from tests.relay_env.test_witness import RIGHT, WATCHING, scene
from tests.reviewed import relay
from tests.tiny import save
from tests.train.test_sft_grpo import train, weights
from train import frames
from train.clips import quizzed
from train.examples import Example
from train.lora import Tuner

WORLD, ROLE = spec_of("witness"), "holder_0"
FAST = (
    "sft --world witness --set moves=1 --frame-size 64 --clip-questions 3 --frame-rank 4 --steps 4 "
    "--shallow-steps 2 --examples 4"
)


@pytest.fixture(autouse=True)
def few_frames(monkeypatch):
    monkeypatch.setattr(frames, "_MOST_TOKENS", 100)


def examples_at(done):
    episodes = WORLD.episodes(48, "fit")
    families = (episodes[k : k + 2] for k in range(0, 48, 2))
    return [
        e for twins in families for e in quizzed(twins, ROLE, WORLD.questions(ROLE), 6, done, 0)
    ]


@pytest.mark.parametrize(
    ("done", "kinds", "longest"), [(0, 2, 2), (0.16, 3, 10), (0.45, 4, 1), (0.9, 8, 40)]
)
def test_each_answer_is_what_the_frames_so_far_show_and_the_clips_grow(done, kinds, longest):
    examples = examples_at(done)
    for example in examples:
        shown = [now for view in example.clip if (now := scene(view.array)).star]
        text, briefing = example.question.text, example.question.briefing
        if not text.startswith("Is the star"):
            shown = [now for now in shown if now.mark == WATCHING]
        flips = ("left" in text) + ("Block" in briefing and "Should" in text)
        assert example.right == (shown[-1].star == RIGHT) ^ flips % 2
    lengths = [len([*groupby(view.key for view in example.clip)]) for example in examples]
    assert longest / 3 < max(lengths) <= longest
    assert len({(e.question.text, e.question.briefing) for e in examples}) == kinds


def test_the_last_stage_asks_all_of_the_quiz_at_each_clips_end_and_reality_earlier_too():
    at_end = Counter(
        (e.question.label == "reality", label(e.clip, "choosing")) for e in examples_at(0.9)
    )
    assert at_end[False, True] == 3 * at_end[True, True] == 3 * 48
    assert at_end[True, False] > 48 and not at_end[False, False]


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_5_vl"])
def test_the_connectors_adapter_plays_in_peft_as_it_did_while_it_learned(family, tmp_path):
    folder = save(tmp_path / "model", family)
    settings = {
        "frame_size": 64 if family == "smolvlm" else 168,
        "memory": "all",
        "dtype": "float32",
    }
    agent, plain = (agents.load(folder, **settings) for _ in range(2))
    clips = [to_decision(episode, ROLE)[0] for episode in WORLD.episodes(8, "fit")]
    tuner = Tuner(agent, 1, 2, 0.1, 0, connector=frames.connector_of(agent, clips[0]), frame_rank=4)
    tuner.frame_map.fit(clips, 0)
    readings = [f[-1] for f in agent.adapter.encode([view.pixels(64) for view in clips[0]])]
    assert 0.1 < torch.stack(readings).std() < 10
    example = Example(ROLE, clips[-1][:4], WORLD.questions(ROLE).belief, 0)
    before = plain.decide([example.request(plain)])[0].margin
    tuner.weights[-1].data.normal_(generator=torch.Generator().manual_seed(0))
    tuner.save_adapter(tmp_path / "adapter")
    peft.PeftModel.from_pretrained(plain.model, tmp_path / "adapter")
    plain.forget()
    loaded = agents.load(tmp_path / "adapter", dtype="float32")
    learning, *others = (a.decide([example.request(a)])[0].margin for a in (agent, plain, loaded))
    assert others == pytest.approx([learning] * 2, abs=1e-4)
    assert learning != pytest.approx(before, abs=1e-3)


def test_frames_are_encoded_once_late_layers_wait_and_a_killed_run_resumes(
    tiny, tmp_path, monkeypatch
):
    encoded, encode, count_step = Counter(), Adapter.encode, Tuner.count_step

    def counted(adapter, shown):
        if hasattr(adapter.model, "peft_config"):  # it is being tuned
            encoded.update(frame.tobytes() for frame in shown)
        return encode(adapter, shown)

    def killed(tuner):
        if tuner.step == 3:
            raise KeyboardInterrupt
        count_step(tuner)

    with monkeypatch.context() as patch:
        patch.setattr(Adapter, "encode", counted)
        assert train(FAST, tiny, tmp_path / "whole") == 0
    assert len(encoded) > 10 and set(encoded.values()) == {1}

    def has_learned(step):
        tuned = weights(tmp_path / "whole" / "checkpoints" / f"step-{step}")
        ups = {name: bool(weight.any()) for name, weight in tuned.items() if "lora_B" in name}
        layers = sorted({name.split("layers.")[1][0] for name in ups if "layers." in name})
        parts = ["connector", *(f"layers.{layer}." for layer in (layers[0], layers[-1]))]
        return [np.any([up for name, up in ups.items() if part in name]) for part in parts]

    assert (has_learned(2), has_learned(4)) == ([True, True, False], [True] * 3)
    with monkeypatch.context() as patch:
        patch.setattr(Tuner, "count_step", killed)
        assert train(FAST, tiny, tmp_path / "cut") == 130
    assert train(FAST, tiny, tmp_path / "cut") == 0
    whole, cut = weights(tmp_path / "whole"), weights(tmp_path / "cut")
    torch.testing.assert_close(cut, whole, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("sft --stories --frame-rank 4", "--frame-rank is for a world"),
        ("sft --world witness --obs text --frame-rank 4", "shown pictures"),
        ("sft --world tmaze --clip-questions 4", "needs `quiz`"),
        ("grpo --world witness --reward return --clip-questions 4", "goes with neither"),
        ("grpo --world witness --shallow-steps 1", "is for SFT"),
        ("sft --world witness --shallow-steps 2", "must leave some"),
    ],
)
def test_what_would_have_no_effect_is_refused(words, cause, tiny, tmp_path, capsys):
    line = ["train", *words.split(), "--steps", 2, "--examples", 1, "--checkpoint-pairs", 0]
    assert relay(*line, "--agent", tiny, "--out", tmp_path / "run") == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()
