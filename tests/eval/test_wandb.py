"""Real offline runs, read back. Failures are tried on a stand-in, so nothing is ever contacted."""

import json
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import imageio_ffmpeg
import numpy as np
import pytest

import relay_env
from eval.reporting import publish
from relay_runs import tracking
from relay_runs.folder import open_run
from relay_runs.nesting import group_of
from relay_runs.report import Report, Table
from tests.offline import Offline
from tests.reviewed import played, relay, talked

FILES = {
    "probes": ["probes.safetensors", "probes/belief-42.safetensors", "gru/probes-late.safetensors"],
    "model": [
        "policy.safetensors",
        "step-8/adapter_model.safetensors",
        "step-8/adapter_config.json",
    ],
}


@pytest.fixture(scope="module", autouse=True)
def staging(tmp_path_factory):
    """wandb reads its environment once, and would stage files under the home folder."""
    import wandb

    with pytest.MonkeyPatch.context() as patch:
        for name in ("DATA", "CACHE", "CONFIG"):
            patch.setenv(f"WANDB_{name}_DIR", str(tmp_path_factory.mktemp("wandb")))
        wandb.teardown()
        yield
        wandb.teardown()


@pytest.fixture(scope="module")
def study(tmp_path_factory, staging):
    """A run with a curve, probes and checkpoints, and another run inside it."""
    run = talked(tmp_path_factory.mktemp("study"), relay_env.episodes(2))
    run.append([{"step": n, "loss": loss} for n, loss in [(8, 0.9), (16, 0.7), (16, 0.5)]], "curve")
    for name in (*FILES["probes"], *FILES["model"], "activations/0.safetensors"):
        (run.path / name).parent.mkdir(exist_ok=True)
        (run.path / name).write_text(name)
    with open_run(run.path / "models" / "gru", "rollout", {"episodes": 1}, {}) as inner:
        (inner.path / "policy.safetensors").write_text("inner")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracking, "CLIP_ROWS", 2)
        patch.setattr(tracking, "TABLE_ROWS", 3)
        assert relay("report", run.path, "--wandb") == 0
    return run, inner, Offline(run.path)


def test_the_config_curves_figures_and_numbers_arrive(study):
    run, _, sent = study
    assert sent.config["options"] == run.options
    curve = [(one["curve/step"], one["curve/loss"]) for one in sent.history if "curve/step" in one]
    assert curve == [(8, 0.9), (16, 0.5)]
    first = next(run.rows())
    assert sent.summary["conditions/none/TB/return/value"] == first["return"]
    figure = sent.path / "files" / sent.history[-1]["figures/returns.path"]
    assert figure.read_bytes() == (run.path / "figures" / "returns.png").read_bytes()
    shown = sent.table("tables/tb-layouts-the-holder-can-see-its-gate")[0]
    assert shown["return"] == pytest.approx(first["return"])


def test_every_row_is_in_a_table_and_the_first_have_their_own_clip(study):
    run, _, sent = study
    rows, lines = list(run.rows()), sent.table("rows") + sent.table("rows_2")
    fields = ("episode", "condition", "outcome", "return", "delay")
    assert [[one[f] for f in fields] for one in lines] == [[one[f] for f in fields] for one in rows]
    assert [bool(one.get("clip")) for one in lines] == [True, True, False, False]
    for line, row in zip(lines[:2], rows, strict=False):
        about, *frames = imageio_ffmpeg.read_frames(str(line["clip"]))
        assert (about["size"], len(frames)) == ((264, 590), row["steps"] + 7)
        world = relay_env.episodes(1)[0].start()
        for joint in row["actions"]:
            world.step(dict(zip(world.agents, joint, strict=True)))
        last = np.frombuffer(frames[-1], np.uint8).reshape(590, 264, 3).astype(int)
        for top, fog in ((62, False), (326, True)):
            expected = world.view("holder_0", fog).pixels(256)
            assert np.abs(last[top : top + 256, 4:260] - expected).mean() < 4


def test_probes_and_checkpoints_are_artifacts_of_their_own_run(study):
    _, inner, sent = study
    for kind, names in FILES.items():
        assert {n: file.read_text() for n, file in sent.artifacts[kind].items()} == {
            name: name for name in names
        }
    assert Offline(inner.path).artifacts["model"]["policy.safetensors"].read_text() == "inner"


def test_a_study_shares_one_group_even_with_a_run_that_is_sent_alone(study):
    run, inner, sent = study
    nested = Offline(inner.path).run
    assert nested.run_group == sent.run.run_group == group_of(inner)
    assert nested.run_group.startswith(run.path.name)
    assert nested.display_name == f"{run.path.name}/models/gru"


def test_mixed_columns_arrive_and_a_callers_own_run_goes_on(tmp_path):
    import wandb

    with open_run(tmp_path / "run", "rollout", {}, {}) as run:
        run.append([{"a": 1, "b": [1]}, {"a": "x"}, {"a": True}], "controls")
    with wandb.init(dir=tmp_path) as own:
        assert tracking.send(run, Report("", blocks=[Table("a/b: c", ["v"], [["1"], ["no"]])]))
        own.log({"mine": 1})
    assert Offline(tmp_path).history[0]["mine"] == 1
    assert [one["a"] for one in Offline(run.path).table("controls")] == ["1", "x", "True"]


@pytest.fixture
def fake(monkeypatch):
    wandb = MagicMock()
    wandb.setup().settings = SimpleNamespace(mode="online", finish_timeout=0)
    wandb.Settings = dict
    wandb.init.return_value.__exit__.return_value = False
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr(tracking, "CLIP_ROWS", 0)
    return wandb


def test_runs_given_together_share_a_group(fake, tmp_path):
    runs = [played(tmp_path / name, count=1).path for name in "ab"]
    assert relay("report", *runs, "--out", tmp_path / "sweep", "--wandb") == 0
    calls = [one.kwargs for one in fake.init.call_args_list]
    assert [one["name"] for one in calls] == ["sweep", "a", "b"]
    [group] = {one["group"] for one in calls}
    assert group.startswith("sweep-")


@pytest.mark.parametrize("fault", ["no API key", "no network", "upload stalled"])
def test_a_failure_is_told_once_costs_nothing_and_never_waits_for_ever(
    fake, tmp_path, capsys, fault
):
    run = played(tmp_path, count=1)
    played(tmp_path / "inner", count=1)
    if fault == "no API key":
        fake.login.return_value = False
    elif fault == "no network":
        fake.init.side_effect = ConnectionError(fault)
    else:
        fake.init.return_value.__exit__.side_effect = TimeoutError(fault)
    publish(run, wandb=True)
    told = capsys.readouterr().err
    assert told.count(fault) == told.count(f"relay report {tmp_path} --wandb") == 1
    assert json.loads((tmp_path / "summary.json").read_text())["conditions"]
    assert fake.login.call_args.kwargs["prompt"] is False
    assert fake.init.called == (fault != "no API key")
    for call in fake.init.call_args_list:
        settings = call.kwargs["settings"]
        assert settings["init_timeout"] > 0 < settings["finish_timeout"]
        assert settings["finish_timeout_raises"]
