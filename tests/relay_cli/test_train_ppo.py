import json

import pytest

from eval.core.options import RunOptions, WorldOptions
from eval.studies.training import ppo as command
from relay_cli.main import main
from train import ppo

SMALL = ["train", "ppo", "--steps", "768", "--width", "8", "--episodes", "2"]


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    monkeypatch.setattr(command, "WORLDS", 4)
    monkeypatch.setattr(ppo, "UPDATES", 2)


def relay(*arguments):
    try:
        return main([str(one) for one in arguments])
    except SystemExit as stop:
        return stop.code


def table(folder, name="rows"):
    return [json.loads(line) for line in (folder / f"{name}.jsonl").open()]


def test_a_stopped_run_resumes_to_the_same_agent_which_then_plays_by_folder(tmp_path, monkeypatch):
    whole, stopped, played = (tmp_path / name for name in ("whole", "stopped", "played"))
    options = command.Reinforcement(
        team=True, episodes=2, recipe=ppo.Recipe(steps=768, width=8), run=RunOptions(whole)
    )
    command.reinforce(options)
    save, saved = command.save_checkpoint, []

    def stop_before_the_second_save(file, checkpoint):
        saved.append(checkpoint.progress["step"])
        if len(saved) == 2:
            raise KeyboardInterrupt
        save(file, checkpoint)

    monkeypatch.setattr(command, "save_checkpoint", stop_before_the_second_save)
    assert relay(*SMALL, "--team", "--out", stopped) != 0
    assert relay(*SMALL, "--team", "--out", stopped) == 0
    assert saved == [256, 512, 512, 768]
    assert [row["step"] for row in table(stopped, "curve")] == [256, 512, 768]
    assert table(stopped) == table(whole)
    assert {row["condition"] for row in table(stopped)} == {"none", "oracle", "always-no"}
    assert (stopped / "figures" / "curves.png").exists()

    assert relay("rollout", "--agent", stopped, "--episodes", 2, "--out", played) == 0
    assert table(played) == [row for row in table(stopped) if row["condition"] == "none"]


def test_a_recurrent_holder_trains_on_recall(tmp_path):
    recipe, world = ppo.Recipe(steps=256, width=8, recurrent=True), WorldOptions("recall")
    run = RunOptions(tmp_path)
    command.reinforce(command.Reinforcement(episodes=2, recipe=recipe, run=run, world=world))
    oracle = [row for row in table(tmp_path) if row["condition"] == "oracle"]
    assert [row["choice"] for row in oracle] == [1, 0]
    assert list(command.agents.load(tmp_path).sites) == ["h", "c"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--world", "tmaze"], "this world gives pictures"),
        (["--world", "recall", "--team"], "recall has one role"),
        (["--role", "holder_2"], "holder_2"),
        (["--steps", "0"], "steps must be"),
        (["--rate", "nan"], "rate must be"),
        (["--episodes", "0"], "episodes must be"),
    ],
)
def test_bad_options_are_refused_before_a_folder_is_made(arguments, cause, tmp_path, capsys):
    assert relay("train", "ppo", *arguments, "--out", tmp_path / "run") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
