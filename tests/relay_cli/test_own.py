"""A user's own worlds, agents and studies, with nothing of ours edited."""

import json
import shutil
import sys
import textwrap
from pathlib import Path

import gymnasium
import pytest
from pettingzoo.classic import tictactoe_v3

import agents
import relay_env
import relay_runs
from agents import Condition
from eval.study import open_study
from interventions import Shift
from probes import ProbeSet
from relay_env import worlds
from tests.planted import ACTION, Planted
from tests.relay_cli.test_commands import read, relay, rows

EXAMPLES = Path(__file__).parents[2] / "examples"
DOORS, MINIGRID = (f"{EXAMPLES / name}.py:SPEC" for name in ("doors", "minigrid_memory"))


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)
    worlds.spec_of.cache_clear()


def mine(code):
    Path("mine.py").write_text(textwrap.dedent(code))


def said(capsys):
    return " ".join(capsys.readouterr().err.split())


def test_minigrids_memory_task_is_played_probed_and_steered_with_little_glue():
    assert len(list(filter(None, (EXAMPLES / "minigrid_memory.py").read_text().splitlines()))) < 30
    mine(f"""
        import functools, torch, relay_env
        from agents.network import NetworkAgent
        from train.imitation import demonstrate

        def things(grids):  # where the keys and balls are
            return torch.stack([grids[..., 0] == 5, grids[..., 0] == 6], -1).flatten(-3).float()

        @functools.cache
        def gru():
            episodes = relay_env.episodes(24, world={MINIGRID!r}, split="fit")
            shown = demonstrate(episodes, "agent_0")
            with torch.random.fork_rng():
                torch.manual_seed(0)
                net = torch.nn.ModuleList([torch.nn.GRU(50, 48), torch.nn.Linear(48, 7)])
            adam = torch.optim.Adam(net.parameters(), 0.02)
            for _ in range(300):
                logits = net[1](net[0](4 * things(shown.frames)[shown.index])[0])
                adam.zero_grad()
                torch.nn.functional.cross_entropy(logits.movedim(2, 1), shown.actions).backward()
                adam.step()
            step = lambda grids, s: dict(h=net[0](4 * things(grids)[None], s["h"][None])[1][0])
            return NetworkAgent(net, step, lambda s: net[1](s["h"]), dict(h=48))
    """)
    world = ["--world", MINIGRID, "--agent", "mine:gru"]
    assert relay("rollout", *world, "--episodes", 12, "--out", "played") == 0
    assert {row["outcome"] for row in rows(Path("played"))} == {"success"}
    probe = ["--episodes", 40, "--when", "waiting", "--method", "mean-difference"]
    assert relay("probe", *world, *probe, "--out", "probes") == 0
    scores = ProbeSet.load("probes").scores
    assert scores["best_site"] > 0.95 and scores["pixels"] < 0.8  # memory, and not perception
    edit = ["--alpha", 2, "--steps", "1:2", "--random", 1, "--validation-episodes", 2]
    assert (
        relay(
            "steer",
            *world,
            "--probes",
            "probes",
            *edit,
            "--episodes",
            12,
            "--out",
            "s",
        )
        == 0
    )
    keys = {
        e.name: e.start().labels("agent_0")["belief"]
        for e in relay_env.episodes(12, world=MINIGRID)
    }
    won = {
        (row["condition"], row["episode"]): row["outcome"] == "success" for row in rows(Path("s"))
    }
    # Pushed toward "key", it goes to the key, which is right just where the cue was one.
    assert [won["add +2", name] for name in keys] == list(keys.values())
    assert [won["add -2", name] for name in keys] == [not key for key in keys.values()]
    assert all(won["random +2 #1", name] for name in keys) and len(set(keys.values())) == 2


def test_imitation_learns_a_grid_that_does_not_mark_its_viewer():
    lessons = ["--demonstrations", 8, "--updates", 40, "--episodes", 4, "--out", "gru"]
    assert relay("train", "imitation", "--world", MINIGRID, *lessons) == 0
    assert {row["steps"] for row in rows(Path("gru")) if row["condition"] != "random"} == {8}


def test_a_pettingzoo_game_in_turns_needs_no_glue_and_its_rows_agree_with_the_env_itself():
    name = "pettingzoo.classic.tictactoe_v3:env"
    assert relay("rollout", "--world", name, "--episodes", 8, "--wandb", "--out", "game") == 0
    for row in rows(Path("game")):
        env = tictactoe_v3.env()
        env.reset()
        for joint in row["actions"]:
            action = joint[env.possible_agents.index(env.agent_selection)]
            assert env.last()[0]["action_mask"][action]
            env.step(action)
        assert all(env.terminations.values()) and env.rewards["player_1"] == row["return"]
    assert len({str(row["actions"]) for row in rows(Path("game"))}) > 4
    assert 'id="viewer"' in Path("game/report.html").read_text()
    assert list(Path("game/wandb").rglob("*.mp4"))


def test_a_parallel_env_takes_its_settings_and_a_function_for_an_agent():
    mine("def paper():\n    return lambda observation: 1")
    world = ["--world", "pettingzoo.classic.rps_v2:parallel_env", "--set", "max_cycles=3"]
    team = ["--agent", "player_0=mine:paper", "player_1=always-no"]  # option 0 is rock
    assert relay("rollout", *world, *team, "--episodes", 2, "--out", "out") == 0
    assert [(row["return"], row["outcome"]) for row in rows(Path("out"))] == [(3, "truncated")] * 2


def test_a_fork_in_an_env_that_cannot_be_copied_equals_a_run_of_its_own():
    spec = relay_env.WorldSpec(lambda: gymnasium.make("FrozenLake-v1"))
    episodes, coin = relay_env.episodes(6, world=spec), agents.load("random")
    lean = Condition("lean", offset=2.0, role="agent_0", steps=range(2, 99))
    alone = [agents.run(coin, episodes, [condition]) for condition in (agents.NO_EDIT, lean)]
    together = agents.run(coin, episodes, [agents.NO_EDIT, lean])
    assert [together[::2], together[1::2]] == alone
    assert [row["actions"] for row in alone[0]] != [row["actions"] for row in alone[1]]


def test_without_an_expert_a_label_of_several_options_is_probed_on_the_agents_own_play():
    mine("""
        import gymnasium, torch, relay_env
        from agents.network import NetworkAgent

        read = lambda env, role: min(env.unwrapped.s // 4, 2)
        row = relay_env.Label("the row", read, ("top", "second", "low"))
        make = lambda: gymnasium.make("FrozenLake-v1", is_slippery=False)
        SPEC = relay_env.WorldSpec(make, labels={"row": row})

        def walker():
            update = lambda cell, state: {"h": torch.eye(16)[cell[:, 0]]}
            act = lambda state: torch.tensor([0.0, 3, 0, 0]) + state["h"][:, :4]
            return NetworkAgent(torch.nn.Identity(), update, act, {"h": 16}, temperature=1.0)
    """)
    command = ["--world", "mine:SPEC", "--agent", "mine:walker"]
    assert relay("probe", *command, "--label", "row", "--episodes", 40, "--out", "p") == 0
    probes = ProbeSet.load("p")
    assert probes.source["classes"] == ["top", "second", "low"] and probes.scores["best_site"] > 0.9
    steer = ["--probes", "p", "--episodes", 2, "--validation-episodes", 2, "--random", 0]
    assert relay("steer", *command, *steer, "--out", "s") == 2 and not Path("s").exists()
    assert relay("steer", *command, *steer, "--axis", "second", "--out", "s") == 0
    assert {"add second +10", "random"} <= {row["condition"] for row in rows(Path("s"))}


def test_a_world_with_pairs_gets_the_routing_verdict():
    mine("""
        import torch
        from agents.network import NetworkAgent

        def update(frames, state):
            right, left = ((frames[:, 15, x] == 255).all(1, keepdim=True).float() for x in (25, 7))
            return {"h": state["h"] + torch.cat([right - left, frames[:, 30, :5, 0] / 99,
                frames[:, 30, :10, 1] / 99], 1)}

        def act(state, questions):
            flips = [("left door?" in q.text) + ("Avoid" in q.briefing) for q in questions]
            margins = 3 * state["h"][:, 0] * (-1) ** torch.tensor(flips)
            return torch.stack([0 * margins, margins], 1)

        def follower():
            asks = {"reads_questions": True, "control": "decision"}
            return NetworkAgent(torch.nn.Identity(), update, act, {"h": 16}, **asks)
    """)
    sizes = ["--pairs", 8, "--probe-pairs", 16, "--set", "delay=3"]
    assert relay("routing", "--world", DOORS, "--agent", "mine:follower", *sizes, "--out", "r") == 0
    summary = read(Path("r/summary.json"))
    assert (summary["verdict"], summary["swap"]["routing"]["value"]) == ("routed", 6)


def test_a_line_in_the_registry_gives_a_world_its_name(monkeypatch, tiny):
    monkeypatch.setitem(worlds.WORLDS, "doors", DOORS)
    model = ["--agent", tiny, "--frame-size", 64, "--dtype", "float32", "--frames", 3]
    assert relay("rollout", "--world", "doors", *model, "--episodes", 2, "--out", "out") == 0
    [right, left] = rows(Path("out"))
    assert "Follow the guide." in right["prompts"][0] and right["prompts"][0].count("[frame]") == 3
    assert right["decisions"][0]["margin"] != left["decisions"][0]["margin"]
    assert "White square: the guide." in Path("out/report.html").read_text()


LAKE = "--world gymnasium:make --set id=FrozenLake-v1"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"rollout {LAKE} --agent oracle", "the oracle needs `expert`"),
        (f"train imitation {LAKE}", "imitation needs `expert`"),
        (f"probe {LAKE} --agent random", "needs `labels`"),
        (f"routing {LAKE} --agent random", "needs `quiz`"),
        ("rollout --world gymnasium:make --set id=Pendulum-v1", "cannot be listed"),
        ("rollout --world gymnasium:make --set id=Nothing-v1", "cannot make"),
        ("rollout --world mine:Fickle", "does not repeat an episode"),
        ("rollout --world mine:number", "returns a int"),
        ("rollout --world mine:missing", "defines no 'missing'"),
        ("rollout --world nowhere:make", "cannot import"),
        ("rollout --world os:getcwd", "module of Python's own"),
        ("rollout --world recal", "Did you mean 'recall'?"),
        ("rollout --agent mine:number", "lacks sites, start, observe, decide"),
        ("rollout --agent mine:policy", "name a function that returns it"),
        ("rollout --world recall --set dealy=9", "Did you mean 'delay'?"),
        ("rollout --world recall --set delay=soon", "delay must be a whole number"),
        ("rollout --set grace", "KEY=VALUE"),
        ("rollout --set grace=2 --grace 3", "both by its own flag and by --set"),
        ("rollout --set obs=text", "would change nothing"),
    ],
)
def test_a_missing_piece_is_named_with_what_to_add(capsys, command, cause):
    mine("""
        import gymnasium, numpy as np

        class Fickle(gymnasium.Env):
            action_space = gymnasium.spaces.Discrete(2)
            reset = lambda self, **_: (np.random.default_rng().random(2), {})
            step = lambda self, action: (self.reset()[0], 0, False, False, {})

        number = lambda: 3
        policy = lambda observation: 0
    """)
    assert relay(*command.split(), "--out", "out") == 2
    assert cause in said(capsys) and not Path("out/config.json").exists()


@pytest.mark.parametrize(
    ("world", "settings"),
    [
        ("chain", {"view_radius": 3, "grace": None, "max_cycles": 30}),
        ("recall", {"delay": 9, "grace": 2}),
        ("tmaze", {"arms": 3, "kind": "scout", "override": 1e-3}),
        ("signalling", {"mode": "competitive", "tom": 1, "channels": ["gaze"], "told": True}),
    ],
)
def test_set_reaches_the_settings_of_every_world(world, settings):
    words = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    assert relay("rollout", "--world", world, *words, "--episodes", 2, "--out", "out") == 0
    assert read(Path("out/config.json"))["options"]["set"] == settings
    oracle = agents.load("oracle")
    expected, usual = (
        agents.run(oracle, relay_env.episodes(2, world=world, **s)) for s in (settings, {})
    )
    assert rows(Path("out")) == json.loads(json.dumps(expected)) != json.loads(json.dumps(usual))


@pytest.mark.parametrize("world", worlds.WORLDS)
def test_a_world_explains_each_label_and_each_view_has_words(world):
    [episode] = relay_env.episodes(1, world=world)
    game = episode.start()
    for role in game.agents:
        assert game.labels(role).keys() == episode.spec.labels.keys()
        assert len(game.view(role).text) > 20


def test_a_world_whose_file_has_changed_does_not_resume(capsys):
    shutil.copy(EXAMPLES / "doors.py", "mine.py")
    command = ["rollout", "--world", "mine:SPEC", "--episodes", 1, "--out", "out"]
    assert relay(*command) == 0
    Path("mine.py").write_text(Path("mine.py").read_text().replace("int = 2", "int = 4"))
    assert relay(*command) == 2
    assert "mine:SPEC has changed" in said(capsys)


def test_a_study_in_python_resumes_reports_and_holds_a_condition_to_its_edits():
    def study(agent, amount=9.0, done=None):
        with open_study("Pushing", {"holder_0": agent}, episodes=4, options={"note": 1}) as own:
            own.play(
                [Condition("push", [Shift({"s.4.0": amount * ACTION})], fields={"by": amount})]
            )
            own.each({"a": 1, "b": 2}, lambda unit: done.append(unit) or {"half": unit / 2})
            own.run.log("Counting", [{"step": 1, "loss": 0.5}], 1)
        return own.run

    again, done = Planted(), []
    first, second = study(Planted(), done=done), study(again, done=done)
    assert (first.path, again.calls["decide"], done) == (second.path, 0, [1, 2])
    summary = read(first.path / "summary.json")
    assert summary["conditions"]["push"]["all"]["early_release"]["value"] == 1
    assert summary["results"]["b"] == {"half": 1} and len(first.curve()) == 1
    assert summary["noise"]["too_small"] == [] and relay("report", first.path) == 0
    table = relay_runs.load(first.path)
    assert set(table[table["by"] == 9]["condition"]) == {"push"} and set(table["note"]) == {1}
    with pytest.raises(relay_env.InputError, match="under other edits"):
        study(Planted(), amount=1.0)
