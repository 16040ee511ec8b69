"""Whatever starts other runs knows what they read, passes on its flags, and stores no key."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import agents
from eval import chaining
from eval.core.episodes import recorded_episodes, stored_with_world
from eval.studies.grid.file import read_study
from relay_cli import running
from relay_cli.main import main
from relay_env import InputError, importing
from relay_env.stories import generated
from relay_env.stories.files import CLEAN_FILE, clean_files
from relay_env.worlds import spec_of
from relay_runs.folder import Run
from tests.standin import INPUT, OUTPUT, Raw, serving
from tests.tiny import save

WORLD = """
import gymnasium
from rules.pay import PAY

class Env(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Discrete(2)

    def __init__(self, **settings):
        pass

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, PAY, True, False, {}
"""
STORIES = "--routing-pairs 0 --pairs 1"


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    """No page is drawn, and the user's modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setattr(chaining, "publish", lambda run, wandb: (run.path / "summary.json").touch())
    monkeypatch.setattr(running, "_publish", lambda *_: None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(importing, "_loaded", {})
    monkeypatch.setattr(importing, "_added_folders", [])
    write("mine.py", WORLD)
    write("rules/pay.py", "PAY = 1.0")
    yield
    for module in (*importing._loaded, "rules"):
        sys.modules.pop(module, None)
    spec_of.cache_clear()


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def relay(line):
    try:
        return main(line.split())
    except SystemExit as stop:
        return stop.code


def study(command, options, **grid):
    write("study.yaml", json.dumps({"command": command, "options": options, "grid": grid}))


def rows(folder):
    return list(Run.read(Path(folder)).rows())


def cells(folder):
    return [rows(cell) for cell in sorted(Path(folder, "cells").iterdir())]


def test_the_sources_of_a_name_are_the_users_files_and_none_is_run():
    write("kit/__init__.py", "from . import eager")
    write("kit/eager.py", "import numpy, relay_env, json, missing\nraise SystemExit")
    write("kit/late.py", "")
    write("kit/unused.py", "")
    write("kit/main.py", "from rules import pay\ndef make():\n    from .late import anything")
    sources = importing.sources("kit.main:make")
    assert {name: source.deferred for name, source in sources.items()} == {
        **dict.fromkeys(["kit.main", "kit", "kit.eager", "rules.pay"], False),
        "kit.late": True,
    }
    assert sources["rules.pay"].file == Path("rules/pay.py").resolve() and "kit" not in sys.modules


@pytest.mark.parametrize(
    ("file", "named"),
    [("rules/pay.py", "rules.pay, which"), ("level.txt", "level.txt"), ("ids.py", "ids:Maze")],
)
def test_a_run_does_not_resume_after_an_edit_of_a_file_that_its_world_reads(file, named, capsys):
    write("level.txt", "easy")
    write("ids.py", "")
    line = "rollout --world mine.py:Env --set levels=[level.txt] id=ids:Maze-v0 --episodes 2"
    assert relay(f"{line} --out run") == relay(line) == relay(line) == 0
    write(file, "PAY = 100.0")
    assert relay(f"{line} --out run") == 2 and named in capsys.readouterr().err
    assert relay(line) == 0
    returns = sorted(rows(folder)[0]["return"] for folder in Path("runs").iterdir())
    assert returns == [1, 100 if file == "rules/pay.py" else 1]


def test_files_of_one_name_are_each_their_own_with_their_own_helpers():
    for version, action in (("v1", 0), ("v2", 1)):
        write(f"{version}/helper.py", f"ACTION = {action}")
        write(f"{version}/policy.py", "import helper\nmake = lambda: lambda _: helper.ACTION")
    loaded = [agents.load(f"{version}/policy.py:make") for version in ("v1", "v2", "v1")]
    assert [agent.policy(None) for agent in loaded] == [0, 1, 0]
    write("v3/helper.py", "ACTION = 2")
    write("v3/policy.py", "def make():\n    import helper")
    with pytest.raises(InputError, match="both imported as helper"):
        agents.load("v3/policy.py:make")
    write("train.py", "make = None")
    with pytest.raises(InputError, match=r"has taken the name of train\.py"):
        agents.load("train.py:make")


def test_a_grid_mixes_no_two_versions_of_its_world(capsys, monkeypatch):
    study("rollout", {"world": "mine.py:Env", "episodes": 2}, seed=[0, 1, 2])
    assert relay("run study.yaml --out grid") == relay("run study.yaml") == 0
    shutil.rmtree("grid/cells/3-seed-2")
    write("rules/pay.py", "PAY = 100.0")
    assert relay("run study.yaml --out grid") == 2 and "rules.pay" in capsys.readouterr().err
    assert relay("run study.yaml") == relay("run study.yaml") == 0
    returns = [{cell[0]["return"] for cell in cells(grid)} for grid in Path("runs").iterdir()]
    assert sorted(returns, key=min) == [{1}, {100}]

    write("rules/pay.py", "PAY = 1.0")
    assert relay("run study.yaml --out grid") == 0 and len(cells("grid")) == 3
    monkeypatch.setattr(chaining, "publish", lambda *_, **__: write("rules/pay.py", "PAY = 7.0"))
    assert relay("run study.yaml --out edited-meanwhile") == 2


def test_finished_cells_that_differ_only_in_numbers_are_checked_once(monkeypatch):
    write("policy.py", "make = lambda: lambda _: 0")
    options = {"world": "mine.py:Env", "episodes": 2}
    study("rollout", options, seed=[0, 1, 2], agent=["random", "policy.py:make"])
    assert relay("run study.yaml --out grid") == 0
    names, load = [], agents.load
    monkeypatch.setattr(agents, "load", lambda name, **it: names.append(name) or load(name, **it))
    assert relay("run study.yaml --out grid") == 0
    assert names == ["random", "policy.py:make"]


def test_several_agents_are_held_to_their_weights_also_in_a_grid_and_a_rerun(capsys):
    save("a", "llama", 0), save("b", "llama", 1)
    study("stories", {"agent": ["a", "b"], "routing_pairs": 0, "pairs": 1}, seed=[0])
    lines = ["run study.yaml --out grid", f"stories --agent a b {STORIES} --out run"]
    assert [relay(line) for line in lines] == [0, 0]
    save("b", "llama", 2)
    for line in (*lines, "rerun run --out again", "rerun grid --out grid-again"):
        assert relay(line) == 2 and "weights was" in capsys.readouterr().err, line


def test_a_grid_knows_its_stories_and_its_rerun_takes_every_flag_and_needs_no_file(capsys):
    def stories(seed):
        Path("s.jsonl").write_bytes(clean_files(generated(1, seed=seed))[CLEAN_FILE])

    with serving(lambda _: "A") as first, serving(lambda _: "B") as second:
        options = {"file": "s.jsonl", "routing_pairs": 0, "concurrency": 1, "base_url": first.url}
        study("stories", options, agent=["chat:m", "chat:n"])
        stories(0)
        assert relay("run study.yaml --out grid") == 0
        stories(1)
        assert relay("run study.yaml --out grid") == 2 and "file was" in capsys.readouterr().err
        Path("s.jsonl").unlink()
        Path("study.yaml").unlink()
        count, again = len(first.asked), f"rerun grid --out again --base-url {second.url}"
        again += " --concurrency 1 --retries 0 --timeout 60 --batch-size 2"
        assert relay(f"{again} --token-budget {count // 2 * (INPUT + OUTPUT)}") == 2
        assert "budget" in capsys.readouterr().err and len(second.asked) == count // 2
        assert relay(again) == 0
    assert len(first.asked) == count
    assert sorted(it.text for it in second.asked) == sorted(it.text for it in first.asked)


def test_a_rerun_sends_as_its_flags_say():
    line = "rollout --world witness --agent holder_0=chat:m --episodes 1 --out run"
    with serving(lambda _: "Yes") as first, serving(lambda _: Raw(503, "{}")) as second:
        assert relay(f"{line} --base-url {first.url}") == 0
        assert relay(f"rerun run --out again --base-url {second.url} --retries 1") == 0
    assert len(second.asked) == 2 * len(first.asked) == 2


def test_a_grid_on_another_server_gets_another_default_folder():
    options = {"world": "witness", "agent": "holder_0=chat:m", "episodes": 1}
    study("rollout", options, seed=[0])
    with serving(lambda _: "Yes") as first, serving(lambda _: "No") as second:
        for server in (first, second, first):
            write("chat.py", f"# not what chat:m names, {len(second.asked)}")
            assert relay(f"run study.yaml --base-url {server.url}") == 0
    assert len(first.asked) == len(second.asked) > 0 and len(list(Path("runs").iterdir())) == 2


@pytest.mark.parametrize("shard", ["", "--shard 1/1"])
def test_the_same_command_tries_the_failed_requests_of_inner_runs_again(shard):
    def respond(asked):
        return Raw(503, "{}") if down and "think" in asked.text else "A"

    options = {"agent": ["chat:m", "chat:n"], "routing_pairs": 0, "pairs": 1, "retries": 0}
    study("stories", options | {"verbs": "thinks"}, seed=[0])
    failed = []
    with serving(respond) as server:
        for down in (True, False):  # noqa: B007
            assert relay(f"run study.yaml --out grid --base-url {server.url} {shard}") == 0
            [cell] = cells("grid")
            failed.append((len(cell), sum(row.get("fault") == "failed" for row in cell)))
    assert failed[0][1] > 0 and failed[1] == (failed[0][0], 0)


def test_no_key_is_written_whatever_its_place(monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-madeup-key")
    with serving(lambda _: "A") as server:
        address = f"{server.url.removeprefix('http://')}?key=madeup-query"
        study("rollout", {"agent": "chat:m", "base_url": address})
        assert relay("run study.yaml") == 2
        write("study.yaml", "# sk-madeup-key\ncommand: rollout\noptions: {world: 'mine.py:Env'}")
        assert relay(f"run study.yaml --base-url {address}") == 2
        assert relay(f"stories --agent chat:m chat:n {STORIES} --base-url {address}") == 2
    assert server.asked == []
    assert relay("rollout --world mine.py:Env --set token=sk-madeup-key") == 2
    assert relay("run study.yaml") == 0
    written = [file.read_text() for file in Path("runs").rglob("*") if file.is_file()]
    assert written and "madeup" not in "".join([*written, *capsys.readouterr()])


def test_settings_reach_the_world_as_typed_and_a_rerun_keeps_them():
    write(
        "study.yaml",
        """
        command: rollout
        options:
          world: mine.py:Env
          episodes: 1
          set: {maxSteps: 5, tag: "room #2", code: "010", tongue: 'no', fog: no, rate: 1e-3,
                nobody: "None", sizes: [1, "2", {deep: 0.5}]}
        """,
    )
    settings = {"maxSteps": 5, "tag": "room #2", "code": "010", "tongue": "no", "fog": False}
    settings |= {"rate": 0.001, "nobody": "None", "sizes": [1, "2", {"deep": 0.5}]}
    assert stored_with_world(read_study(Path("study.yaml")).options_of({}))["set"] == settings
    assert relay("run study.yaml --out grid") == relay("rerun grid --out again") == 0
    assert Run.read(next(Path("again/cells").iterdir())).options["set"] == settings


def test_aliases_may_repeat_a_value_but_not_multiply_it_past_the_limit():
    def aliased(count):
        a, b, c = (", ".join([word] * count) for word in ("x", "*a", "*b"))
        lines = f"  set:\n    a: &a [{a}]\n    b: &b [{b}]\n    c: [{c}]"
        write("study.yaml", f"command: rollout\noptions:\n  world: mine.py:Env\n{lines}")
        return read_study(Path("study.yaml"))

    assert aliased(2).options["set.c"] == [[["x"] * 2] * 2] * 2
    with pytest.raises(InputError, match="with its aliases written out"):
        aliased(300)


def test_too_few_episodes_for_probes_are_refused_with_the_number_that_the_world_needs():
    options = {"world": "taste", "role": "guesser_0", "seed": 0}
    with pytest.raises(InputError, match=r"need at least \d+ episodes, not 8") as refusal:
        recorded_episodes(options, 8)
    needed = int(re.findall(r"\d+", str(refusal.value))[0])
    assert len({episode.family for episode in recorded_episodes(options, needed)}) == 3


def test_a_folder_that_lacks_an_option_has_its_default(capsys):
    line = "rollout --world mine.py:Env --episodes 2"
    assert relay(line) == 0
    [folder] = Path("runs").iterdir()
    config = json.loads((folder / "config.json").read_text())
    for name in ("test_seed", "set", "reasoning"):
        del config["options"][name]
    (folder / "config.json").write_text(json.dumps(config))
    assert relay(line) == 0 and list(Path("runs").iterdir()) == [folder]
    assert relay(f"{line} --test-seed 3 --out {folder}") == 2
    assert "test_seed was None and is now 3" in capsys.readouterr().err
