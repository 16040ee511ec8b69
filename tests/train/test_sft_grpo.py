"""`relay train sft`, `relay train grpo` and the comparison, on tiny random models."""

import json
import shutil
import weakref
from pathlib import Path

import peft
import pytest
import torch
import yaml
from safetensors.torch import load_file

import agents
from relay_env.stories import generated
from relay_env.stories.files import read_stories
from relay_runs.folder import Run
from tests.eval.test_viewer import browser  # noqa: F401
from tests.offline import Offline
from tests.reviewed import relay
from tests.tiny import save
from train.examples import questions_about
from train.lora import Tuner

ROOT = Path(__file__).parents[2]
SMALL = "--examples 2 --episodes 2 --checkpoints 2 --validation 2 --rate 0.01 --dtype float32"
CHAIN = "grpo --stories --orders 1 --reasoning chain --reasoning-tokens 3 --group 2 --steps 4"
HOSTILE = "<img src=x onerror='window.hit=1'>"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save(tmp_path_factory.mktemp("models") / "llama", "llama")


def train(words, agent, out):
    method, *rest = words.split()
    sizes = [*SMALL.split(), "--checkpoint-pairs", 0]
    return relay("train", method, *sizes, *rest, "--agent", agent, "--out", out)


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


@pytest.fixture(scope="module")
def reasoned(llama, tmp_path_factory):
    out = tmp_path_factory.mktemp("reasoned")
    assert train(f"{CHAIN} --checkpoint-pairs 4", llama, out) == 0
    return out


def test_the_folder_loads_in_peft_as_it_does_as_an_agent(llama, reasoned):
    ours, theirs, stock = (agents.load(name, dtype="float32") for name in (reasoned, llama, llama))
    peft.PeftModel.from_pretrained(theirs.model, reasoned)
    [[example, *_]] = questions_about(generated(1)[0], ["belief"], False)
    tuned, loaded, before = (
        a.decide([example.request(a)])[0].margin for a in (ours, theirs, stock)
    )
    assert tuned == pytest.approx(loaded, abs=1e-4)
    assert tuned != pytest.approx(before, abs=1e-3)


def test_a_killed_run_ends_on_the_same_weights_and_wandb_gets_each_step(
    llama, reasoned, tmp_path, monkeypatch
):
    import wandb

    count_step, words = Tuner.count_step, f"{CHAIN} --checkpoint-pairs 4"

    def killed(tuner):
        if tuner.step == 3:
            raise KeyboardInterrupt
        count_step(tuner)

    monkeypatch.setattr(torch, "load", None)  # nothing may be unpickled
    with monkeypatch.context() as patch:
        patch.setattr(Tuner, "count_step", killed)
        wandb.teardown()
        assert train(f"{words} --wandb", llama, tmp_path) == 130
        wandb.teardown()
    sent = Offline(tmp_path)
    for name in ("reward", "format_rate", "reply_length", "groups_without_signal"):
        assert sent.logged(f"curve/{name}") == [
            row[name] for row in Run.read(reasoned).curve()[1:4]
        ]
    assert any(tmp_path.glob("wandb/**/media/html/**/sample*.html"))
    assert train(words, llama, tmp_path) == 0
    torch.testing.assert_close(weights(tmp_path), weights(reasoned), atol=1e-5, rtol=0)
    assert [row["step"] for row in Run.read(tmp_path).rows("curve")] == [0, 1, 2, 3, 4]


def test_the_page_says_what_came_out(reasoned, tmp_path, browser):  # noqa: F811
    run = Run.read(shutil.copytree(reasoned, tmp_path / "run"))
    curve = [row | {"sample": HOSTILE} for row in run.curve()]
    (run.path / "curve.jsonl").write_text("".join(json.dumps(row) + "\n" for row in curve))
    right = [row | {"correct": True} for row in run.rows()]
    (run.path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in right))
    assert relay("report", run.path) == 0
    tab = browser.new_page()
    tab.goto((run.path / "report.html").as_uri())
    text = tab.inner_text("body")
    before = sum(row["correct"] is True for row in run.rows("stock")) / 24
    said = text.partition("on 24 held-out prompts")[2].partition("a change of")[0]
    assert f"from {before:.0%}" in said and "to 100%" in said and before < 1
    assert "Does GRPO make" in text and "--reasoning chain" in text
    assert "When the belief becomes decodable" in text
    assert HOSTILE in text and tab.evaluate("window.hit") is None


def test_a_vlm_is_tuned_in_a_world_and_plays_it_with_one_model_in_memory(
    tiny, tmp_path, monkeypatch
):
    models, alive, load = weakref.WeakSet(), [], agents.load

    def counted(*args, **options):
        if hasattr(agent := load(*args, **options), "model"):
            models.add(agent.model)
            alive.append(len(models))
        return agent

    monkeypatch.setattr(agents, "load", counted)
    assert train("sft --world witness --frame-size 64 --steps 2", tiny, tmp_path) == 0
    assert alive == [1, 1, 1]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert {"none", "stock", "oracle"} <= summary["conditions"].keys()
    assert "the accuracy goes from" in summary["answer"]
    assert agents.load(tmp_path).options.memory == "all"


def test_the_return_needs_no_expert_and_the_right_answer_does(llama, tmp_path, capsys):
    (tmp_path / "lake.py").write_text(
        "import gymnasium\n"
        "def make():\n"
        "    return gymnasium.make('FrozenLake-v1', desc=['SG'], max_episode_steps=2)\n"
    )
    words = f"grpo --world {tmp_path / 'lake.py'}:make --steps 2"
    assert train(words, llama, tmp_path / "run") == 2
    assert "--reward return" in capsys.readouterr().err
    assert train(f"{words} --reward return", llama, tmp_path / "run") == 0
    assert 0 < Run.read(tmp_path / "run").curve()[1]["reward"] < 1
    assert any(tensor.any() for name, tensor in weights(tmp_path / "run").items() if "_B" in name)


def test_given_chains_are_copied_and_a_rerun_keeps_the_splits(llama, tmp_path):
    rows = [
        {"story": f"Ida hid {number} pens.", "question": "Where?", "options": "box | cup"}
        | {"answer": "cup", "reasoning": "She saw it.", "split": split}
        for number, split in enumerate(["test", "train", "train"])
    ]
    (file := tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    words = f"sft {file} --steps 2 --reasoning chain --reasoning-tokens 2"
    assert train(words, llama, tmp_path / "first") == 0
    [tested] = read_stories(tmp_path / "first" / "stories.jsonl", split="test")
    assert tested.story == "Ida hid 0 pens."
    file.unlink()
    assert relay("rerun", tmp_path / "first", "--out", tmp_path / "again") == 0
    torch.testing.assert_close(weights(tmp_path / "again"), weights(tmp_path / "first"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("sft --stories --reasoning chain", "column `reasoning`"),
        ("grpo --stories --reward return", "is for a world"),
        ("grpo --stories --world witness", "is for a world"),
        ("sft --world witness --orders 1", "is for --stories"),
        ("grpo --stories --group 1", "group"),
        ("sft --stories --reasoning perspective", "only --reasoning chain"),
    ],
)
def test_what_cannot_work_is_refused_before_there_is_a_folder(
    llama, tmp_path, capsys, words, cause
):
    assert train(f"{words} --steps 1", llama, tmp_path / "run") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_the_comparison_reports_each_test_for_each_arm(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    study = yaml.safe_load(Path("examples/comparison.yaml").read_text())
    study["options"] |= {"agent": str(llama), "steps": 1, "examples": 2, "reasoning_tokens": 2}
    study["options"] |= {"pairs": 1, "routing_pairs": 8, "probe_pairs": 8}
    study["grid"] = {"method": ["stock", "grpo-chain"], "seed": [0]}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    assert relay("run", tmp_path / "study.yaml", "--out", tmp_path / "run") == 0
    stock, tuned = json.loads((tmp_path / "run" / "summary.json").read_text())["variants"]
    for figure in ("held-out: belief, twin accuracy", "harder: belief, twin accuracy", "verdict"):
        assert stock[figure] and tuned[figure]
    assert tuned["question-set: accuracy"] and tuned["routing: probe accuracy"]
    [arm] = (tmp_path / "run" / "cells").glob("*chain*")
    asked = {name: Run.read(arm / name).options for name in ("harder", "routing")}
    assert (asked["harder"]["reasoning"], asked["routing"]["reasoning"]) == ("chain", "none")
    assert asked["harder"]["agent"] == [str(arm / "adapter")]
