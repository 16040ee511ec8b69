"""wandb while a run is being made: real offline runs, read back. Downloads use a stand-in."""

import json
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

import agents
from eval.core.parsing import from_arguments
from eval.reporting import publish
from eval.studies.rollout.study import Rollout
from eval.studies.steering.options import Steering
from eval.studies.training import ppo
from eval.study import open_study
from relay_env import InputError
from relay_runs.folder import Run, open_run
from relay_runs.tracking import results, tracker
from relay_runs.tracking.connection import Place
from tests.offline import Offline
from tests.reviewed import relay

PPO = ("train", "ppo", "--steps", 8192, "--episodes", 2, "--width", 8, "--wandb")


@pytest.fixture(autouse=True)
def wandb(monkeypatch, tmp_path):
    """wandb reads its environment once. Drawing is tested elsewhere."""
    import wandb

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tracker, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(results, "CLIP_ROWS", 0)
    monkeypatch.setattr(results, "_blocks", lambda *_: {})
    wandb.teardown()
    yield wandb
    wandb.teardown()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def episodes_in(folder):
    fields = "episode", "condition", "outcome", "return"
    return sorted([row[field] for field in fields] for row in Run.read(folder).rows())


def test_the_first_point_arrives_during_training_and_a_resumed_run_goes_on(monkeypatch):
    out, train = Path("run"), ppo.train

    def stopped(*arguments):
        yield next(train(*arguments))
        wait_until(lambda: Offline(out).logged("progress/ppo-steps"))
        assert Offline(out).logged("curve/step") == [4096]
        assert not Offline(out).exits
        raise KeyboardInterrupt

    monkeypatch.setattr("train.ppo.UPDATES", 1)
    monkeypatch.setattr(ppo, "train", stopped)
    assert relay(*PPO, "--out", out) == 130
    monkeypatch.setattr(ppo, "train", train)
    assert relay(*PPO, "--out", out) == 0
    sent = Offline(out)
    assert sent.exits == [1, 0]
    assert len({run.run_id for run in sent.runs}) == 1
    assert all(run.resume for run in sent.runs)
    assert sent.logged("curve/step") == [4096, 8192]
    assert sent.logged("progress/ppo-steps") == [0.5, 1]
    assert sent.logged("curve/entropy") == [point["entropy"] for point in Run.read(out).curve()]
    assert sorted(sent.episodes()) == episodes_in(out)


def test_a_study_shows_its_episodes_before_it_ends_and_sends_them_once():
    out = Path("run")
    with open_study(
        "a", {"holder_0": agents.load("timer")}, episodes=2, out=out, wandb=True
    ) as own:
        own.play()
        wait_until(lambda: sorted(Offline(out).episodes()) == episodes_in(out))
    publish(own.run, wandb=True)
    sent = Offline(out)
    assert (sent.pieces, sent.exits) == (1, [0])
    assert sorted(sent.episodes()) == episodes_in(out)


def test_shards_add_up_to_one_run():
    out = Path("run")
    command = ("rollout", "--episodes", 4, "--batch-size", 1, "--wandb", "--out", out)
    assert relay(*command, "--shard", "2/2") == 0
    assert len(Offline(out).episodes()) == 2
    assert relay(*command, "--shard", "1/2") == 0
    sent = Offline(out)
    assert len({run.run_id for run in sent.runs}) == 1
    assert sorted(sent.episodes()) == episodes_in(out)
    assert len(sent.table("rows")) == sent.logged("progress/rows")[-1] == 4


def test_one_shard_speaks_for_all_and_the_next_takes_over():
    with open_run(Path("run"), "test", {}, {}) as run:
        place = Place(None, part=False, live=True, shared=True)
        first = tracker.Tracker(run, place)
        run.append([{"step": 1}], "curve")
        wait_until(lambda: Offline(run.path).logged("curve/step"))
        second = tracker.Tracker(run, place)
        run.append([{"step": 2}], "curve")
        wait_until(lambda: len(Offline(run.path).logged("curve/step")) > 1)
        assert Offline(run.path).pieces == 1
        assert first.end() is None
        run.append([{"step": 3}], "curve")
        assert second.end() is None
    sent = Offline(run.path)
    assert (sent.logged("curve/step"), sent.pieces) == ([1, 2, 3], 2)
    assert len({own.run_id for own in sent.runs}) == 1


def test_a_grids_cells_form_a_group_and_each_is_sent_once():
    Path("a.yaml").write_text("command: rollout\noptions: {episodes: 1}\ngrid: {seed: [0, 1]}")
    assert relay("run", "a.yaml", "--out", "grid", "--wandb") == 0
    sent = [Offline(folder) for folder in (Path("grid"), *Path("grid/cells").iterdir())]
    assert [own.exits for own in sent] == [[0]] * 3
    assert len({own.run.run_id for own in sent}) == 3
    assert len({own.run.run_group for own in sent}) == 1
    assert [len(own.table("rows")) for own in sent] == [2, 1, 1]


def test_a_run_that_the_caller_opened_is_logged_to_and_stays_open(wandb, tmp_path):
    with wandb.init(dir=tmp_path, config={"mine": 1}) as own:
        with open_study("a", {}, out="run", wandb=True) as study:
            study.run.log("Fitting", [{"step": 1, "loss": 0.5}], 1)
            study.each({"unit": 3}, lambda value: {"square": value**2})
        own.log({"after": 1})
    sent = Offline(tmp_path)
    assert (sent.logged("curve/loss"), sent.logged("after")) == ([0.5], [1])
    assert sent.summary["results/unit/square"] == 9
    assert (sent.config["mine"], sent.config["relay"]["command"]) == (1, "study")
    assert not Offline(Path("run")).pieces


def sweep_words(**values):
    """The arguments as wandb's own agent writes them."""
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    return create_sweep_command_args({"args": {k: {"value": v} for k, v in values.items()}})["args"]


def test_a_sweeps_metric_lands_in_its_own_run(monkeypatch):
    values = {"episodes": 2, "view_radius": 4, "agent": ["holder_0=timer", "holder_1=oracle"]}
    Path("trial.yaml").write_text(json.dumps({k: {"value": v} for k, v in values.items()}))
    given = {"SWEEP_ID": "s1", "RUN_ID": "t1", "PROJECT": "p", "SWEEP_PARAM_PATH": "trial.yaml"}
    for name, value in given.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    assert relay("rollout", "--wandb", "--out", "run", *sweep_words(**values)) == 0
    sent, returns = Offline(Path("run")), [line[-1] for line in episodes_in(Path("run"))]
    assert (sent.run.run_id, sent.run.sweep_id, sent.run.project) == ("t1", "s1", "p")
    assert sent.exits == [0]
    assert sent.config["view_radius"] == sent.config["options"]["view_radius"] == 4
    assert sent.logged("conditions/none/all/return/value") == [pytest.approx(sum(returns) / 2)]


@pytest.mark.parametrize(
    ("values", "usual"),
    [
        ({"transfer": True, "bridge": False}, "--transfer --no-bridge"),
        ({"transfer": False, "grace": None, "sites": []}, "--grace None"),
        (
            {"alpha": [1, 2.5], "remove": [], "max_cycles": 9},
            "--alpha 1 2.5 --remove --max-cycles 9",
        ),
        ({"alpha": 3, "sites": "head.[12].*"}, "--alpha 3 --sites head.[12].*"),
        ({"set": {"rule": "reversed"}, "set.slip": 0.1}, "--set rule=reversed slip=0.1"),
    ],
)
def test_a_sweeps_arguments_mean_the_usual_ones(values, usual):
    def parsed(words):
        return from_arguments(Steering, ["--agent", "a", "--probes", "p", *words], "relay")

    assert parsed(sweep_words(**values)) == parsed(usual.split())


@pytest.fixture
def server():
    """Serves the folder `v0` or `v1` as an artifact; `latest` says which the alias means."""
    fake = MagicMock(Error=LookupError, latest="v0")

    def artifact(name):
        version = name.removeprefix("lab/p/a:").replace("latest", fake.latest)
        if not Path(version).is_dir():
            raise LookupError("no such artifact")
        return SimpleNamespace(version=version, download=lambda to: shutil.copytree(version, to))

    fake.Api().artifact = artifact
    return fake


def test_an_agent_from_an_artifact_resumes_and_repeats_without_the_server(server, monkeypatch):
    assert relay(*PPO, "--steps", 1, "--out", "trained") == 0
    for name, file in Offline(Path("trained")).artifacts["model"].items():
        Path("v0").mkdir(exist_ok=True)
        shutil.copy(file, Path("v0", name))
    command = ("rollout", "--agent", "holder_0=wandb-artifact://lab/p/a:latest", "--episodes", 2)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "wandb", server)
        assert relay(*command, "--out", "run") == 0
    first = Run.read(Path("run"))
    assert first.options["agent"]["holder_0"] == "wandb-artifact://lab/p/a:v0"
    assert episodes_in(first.path) == [e for e in episodes_in(Path("trained")) if e[1] == "none"]
    assert relay(*command, "--out", "run", "--wandb") == 0
    assert Offline(first.path).config["options"]["agent"]["holder_0"] == "lab/p/a:v0"
    assert relay("rerun", "run", "--out", "again") == 0
    assert episodes_in(Path("again")) == episodes_in(first.path)


def test_probes_from_an_artifact_are_a_folder_of_that_version(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", server)
    for version in ("v0", "v1"):
        Path(version).mkdir()
        Path(version, "probes.safetensors").write_text(version)
        server.latest = version
        words = ["--agent", "a", "--probes", "wandb-artifact://lab/p/a:latest"]
        options = from_arguments(Steering, words, "relay")
        assert (options.probes / "probes.safetensors").read_text() == version
    with pytest.raises(InputError, match="no such artifact"):
        agents.load("wandb-artifact://lab/p/a:v2")


@pytest.mark.parametrize(("name", "cause"), [("lab/p/a:latest", "offline"), ("a", "ENTITY")])
def test_an_artifact_that_cannot_be_had_is_bad_input(wandb, monkeypatch, name, cause):
    monkeypatch.setattr(wandb, "Api", None)
    with pytest.raises(InputError, match=cause):
        from_arguments(Rollout, ["--agent", f"wandb-artifact://{name}"], "relay")
