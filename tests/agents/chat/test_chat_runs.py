"""Commands with a chat agent: what is paid for, what is counted, and what is never written."""

import base64
import json
import sys
from collections import Counter
from itertools import count

import pytest

from eval.report import replay, viewer
from relay_cli.main import main
from relay_runs.folder import Run
from tests.released.test_released import touched
from tests.standin import INPUT, OUTPUT, Raw, completion, serving

FAULTY = {
    "refused": completion(None, refusal="I would rather not."),
    "cut_off": completion("Let me", "length"),
    "failed": Raw(400, "too long"),
    "unparsed": "Perhaps.",
}


@pytest.fixture(autouse=True)
def _quick(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr(replay, "write_video", lambda path, _: touched(path))
    monkeypatch.setattr(viewer, "MAX_STEPS", 1)


def relay(line, server):
    return main([*line.split(), "--base-url", server.url])


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def by_length(asked):
    return "Yes" if len(asked.text) % 2 else "No"


def test_a_budget_stops_the_run_and_a_resume_pays_for_nothing_twice(tmp_path, capsys):
    line = "rollout --agent holder_0=chat:m --episodes 2 --max-cycles 12 --concurrency 1 --out"
    with serving(by_length) as whole:
        assert relay(f"{line} whole", whole) == 0
    with serving(by_length) as first, serving(by_length) as second:
        assert relay(f"{line} cut --token-budget {INPUT + OUTPUT + 1}", first) == 2
        assert "Tokens used: 220" in capsys.readouterr().err and len(first.asked) == 2
        assert relay(f"{line} cut --token-budget 220", first) == 2
        assert relay(f"{line} cut", second) == 0
    prompts = [asked.text for asked in first.asked + second.asked]
    assert prompts == [asked.text for asked in whole.asked] and len(set(prompts)) == len(prompts)
    assert (tmp_path / "cut/rows.jsonl").read_text() == (tmp_path / "whole/rows.jsonl").read_text()
    assert summary(tmp_path / "cut")["usage"]["input_tokens"] == INPUT * len(prompts)
    said = capsys.readouterr().err
    assert f"Tokens used: {110 * len(prompts):,}" in said and "also used" in said


def test_an_episode_with_a_refusal_earns_nothing(tmp_path):
    with serving(lambda _: FAULTY["refused"]) as server:
        assert (
            relay("rollout --world witness --agent holder_0=chat:m --episodes 4 --out r", server)
            == 0
        )
    rows, found = list(Run.read(tmp_path / "r").rows()), summary(tmp_path / "r")
    assert {(row["outcome"], row["correct"]) for row in rows} == {("unanswered", None)}
    assert {row["return"] for row in rows} == {None}
    assert found["conditions"]["none"]["all"]["return"]["n"] == 0
    assert "cannot tell" in found["answer"] and "(4 refused)" in found["warnings"][0]


SHELVES = """
import gymnasium, numpy as np, relay_env

class Shelves(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        return 1, float(action == 0), True, False, {"is_success": action == 0}

SPEC = relay_env.WorldSpec(Shelves, actions=("low", "middle", "top"))
"""


@pytest.mark.parametrize("top", [None, {"top": -0.1, "low": -3}])
def test_an_illegal_move_is_counted_and_earns_nothing(tmp_path, top):
    (tmp_path / "shelves.py").write_text(SHELVES)
    with serving(lambda _: completion("top", top=top)) as server:
        assert (
            relay("rollout --world shelves.py:SPEC --agent chat:m --episodes 2 --out r", server)
            == 0
        )
    assert server.asked[0].text.endswith("Answer middle or low.")
    for row in Run.read(tmp_path / "r").rows():
        if row["condition"] == "none":
            assert (row["outcome"], row["return"]) == ("unanswered", None)
            assert [(d["fault"], d["reply"]) for d in row["decisions"]] == [("illegal", "top")]
    assert "(2 illegal)" in summary(tmp_path / "r")["warnings"][0]


def test_card_counts_each_fault_and_takes_none_for_a_no(tmp_path):
    turn = count()
    with serving(lambda _: list(FAULTY.values())[next(turn) % 4]) as server:
        assert (
            relay(
                "card --agent chat:m --bases 1 --frame-size 44 --thinking-tokens 0 --out r", server
            )
            == 0
        )
    rows, found = list(Run.read(tmp_path / "r").rows()), summary(tmp_path / "r")
    faults = Counter(row["fault"] for row in rows)
    assert faults.keys() == FAULTY.keys() and {row["answer"] for row in rows} == {None}
    assert found["replies"] == {"count": len(rows), "illegal": 0, **faults}
    intent = found["answers"]["intent"]["all"]
    assert (intent["accuracy"]["value"], intent["yes"], intent["reading"]) == (
        0,
        None,
        "no answers",
    )


def test_no_key_reaches_a_file_or_the_terminal_or_wandb(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-1secret")
    turn = count()

    def echo(asked):
        said = f"{asked.headers} {asked.path} pw-2secret sk-1secret"
        return [Raw(400, said), said, "Yes"][next(turn) % 3]

    with serving(echo) as server:
        server.url = server.url.replace("//", "//me:pw-2secret@") + "/Path3secret?key=4secret4"
        line = "routing --agent chat:m --pairs 8 --wandb --out r"
        monkeypatch.setattr(sys, "argv", ["relay", *line.split(), "--base-url", server.url])
        assert main() == 0
        (tmp_path / "study.yaml").write_text(
            f"command: rollout\noptions:\n  base_url: {server.url}"
        )
        assert main(["run", "study.yaml", "--out", "r/grid"]) == 2
        assert relay("rollout --agent chat:m --slurm --out r/jobs", server) == 2
    login = base64.b64encode(b"me:pw-2secret")
    assert server.asked[0].headers["authorization"] == f"Basic {login.decode()}"
    printed = "".join(capfd.readouterr())
    assert printed.count("set OPENAI_BASE_URL instead") == 2 and "Verdict: " in printed
    files = {file: file.read_bytes() for file in (tmp_path / "r").rglob("*") if file.is_file()}
    assert any(file.suffix == ".wandb" for file in files)
    files["terminal"] = printed.encode()
    assert [name for name, data in files.items() if b"secret" in data or login in data] == []
