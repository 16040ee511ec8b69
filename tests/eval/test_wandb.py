"""Real offline runs, read back. Failures are tried on a stand-in, so nothing is ever contacted."""

import json
import sys
import threading
from types import SimpleNamespace
from unittest.mock import MagicMock

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import relay_env
from eval.report import replay
from eval.reporting import publish
from relay_runs import tracking
from relay_runs.folder import open_run
from relay_runs.nesting import group_of
from relay_runs.report import Report, Table
from relay_runs.tracking import results, tracker
from tests.offline import Offline
from tests.reviewed import played, relay, talked

pytestmark = pytest.mark.whole_clips

FILES = {
    "probes": ["probes.safetensors", "probes/belief-42.safetensors", "gru/probes-late.safetensors"],
    "model": [
        "policy.safetensors",
        "step-8/adapter_model.safetensors",
        "step-8/adapter_config.json",
    ],
}


@pytest.fixture(scope="module", autouse=True)
def staging():
    """wandb reads its environment once."""
    import wandb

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
        patch.setattr(results, "CLIP_ROWS", 2)
        patch.setattr(results, "TABLE_ROWS", 3)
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


def test_every_row_is_in_a_table(study):
    run, _, sent = study
    rows, lines = list(run.rows()), sent.table("rows") + sent.table("rows_2")
    fields = ("episode", "condition", "outcome", "return", "delay")
    assert [[line[f] for f in fields] for line in lines] == [[r[f] for f in fields] for r in rows]
    assert sum(bool(line.get("clip")) for line in lines) == 2


def frames_of(path):
    about, *frames = imageio_ffmpeg.read_frames(str(path))
    width, height = about["size"]
    return [
        np.frombuffer(frame, np.uint8).reshape(height, width, 3).astype(int) for frame in frames
    ]


def test_clips_cover_each_outcome_and_show_an_edit_beside_no_edit(study):
    run, _, sent = study
    rows = {(row["episode"], row["condition"]): row for row in run.rows()}
    lines = sent.table("rollouts")
    assert sum(line["episodes"] for line in lines) == len(rows)
    for line in lines:
        assert (
            line["reasoning"]
            == rows[line["example"], line["condition"]]["decisions"][-1]["reasoning"]
        )
    shown = [line for line in lines if line["clip"]]
    assert sorted(line["outcome"] for line in shown) == sorted(
        {r["outcome"] for r in rows.values()}
    )
    episodes = {episode.name: episode for episode in relay_env.episodes(2)}
    assert {line["condition"] for line in shown} == {"none", "pushed"}
    for line in shown:
        columns = [rows[line["example"], c] for c in ("none", "pushed")]
        frames = frames_of(line["clip"])
        assert len(frames) == max(row["steps"] for row in columns) + 7
        assert frames[-1].shape == (630, 264 * len(columns), 3)
        for place, row in enumerate(columns):
            world = episodes[row["episode"]].start()
            for joint in row["actions"]:
                world.step(dict(zip(world.agents, joint, strict=True)))
            for top, fog in ((62, False), (326, True)):
                seen = frames[-1][top : top + 256, 264 * place + 4 : 264 * place + 260]
                assert np.abs(seen - world.view("holder_0", fog).pixels(256)).mean() < 4


def test_the_reports_own_clip_draws_the_reading_and_has_a_still(study):
    run, _, _ = study
    row = next(run.rows())
    frames = frames_of(clip := run.path / "clips" / f"{row['episode']}.mp4")
    assert {made["reading"] for made in row["decisions"]} == {-5, 7}
    for made in row["decisions"]:
        red, _, blue = frames[made["step"]][617, 4:260].T
        length = np.sum(blue - red > 80) - np.sum(red - blue > 80)
        assert length == pytest.approx(128 * (made["reading"] - 0.5) / 6.5, abs=4)
    assert np.abs(np.asarray(Image.open(clip.with_suffix(".png"))) - frames[-1]).mean() < 4


def test_a_long_episode_is_shown_at_fewer_steps_from_its_start_to_its_end(study, monkeypatch):
    episode, rows = relay_env.episodes(1)[0], list(study[0].rows())[:2]
    whole = list(replay.side_by_side(episode, rows))
    monkeypatch.setattr(replay, "MOST_FRAMES", 3)
    few, steps = list(replay.side_by_side(episode, rows)), max(row["steps"] for row in rows)
    assert len(few) == 3 + 6 < len(whole)
    assert np.array_equal(few[:3], [whole[0], whole[round(steps / 2)], whole[-1]])


def test_a_run_that_wandb_has_is_not_sent_again(study, capsys):
    run, inner, _ = study
    assert relay("report", run.path, "--wandb") == 0
    assert capsys.readouterr().err.count("already") == 2
    assert Offline(run.path).pieces == Offline(inner.path).pieces == 1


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


def test_mixed_columns_arrive(tmp_path):
    with open_run(tmp_path, "rollout", {}, {}) as run:
        run.append([{"a": 1, "b": [1]}, {"a": "x"}, {"a": True}], "controls")
    assert tracking.send(run, Report("", blocks=[Table("a/b: c", ["v"], [["1"], ["no"]])]))
    assert [line["a"] for line in Offline(run.path).table("controls")] == ["1", "x", "True"]


@pytest.fixture
def fake(monkeypatch):
    wandb = MagicMock()
    wandb.run = None
    wandb.setup().settings = SimpleNamespace(
        mode="online", finish_timeout=0, entity=None, project=None, base_url="nowhere"
    )
    wandb.Settings = dict
    wandb.init.return_value.summary = {}
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr(results, "CLIP_ROWS", 0)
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
        fake.init.return_value.finish.side_effect = TimeoutError(fault)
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


@pytest.mark.parametrize("call", ["init", "log", "finish"])
def test_a_hang_costs_no_result(fake, tmp_path, capsys, monkeypatch, call):
    over = threading.Event()
    hanging = fake.init if call == "init" else getattr(fake.init.return_value, call)
    hanging.side_effect = lambda *_, **__: over.wait()
    monkeypatch.setattr(tracker, "GRACE_SECONDS", 0)
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "0.1")
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "0.1")
    assert relay("rollout", "--episodes", 1, "--wandb", "--out", tmp_path) == 0
    assert json.loads((tmp_path / "summary.json").read_text())["conditions"]
    assert "no answer" in capsys.readouterr().err
    over.set()
    for thread in threading.enumerate():
        if thread.name == "wandb":
            thread.join()


def test_online_a_resumed_run_gets_the_points_that_the_server_lacks(fake, tmp_path):
    with open_run(tmp_path, "test", {}, {}, {"a": "wandb-artifact://lab/p/a:v1/x"}) as run:
        run.append([{"step": 1}, {"step": 2}], "curve")
    assert tracking.send(run, Report())
    session = fake.init.return_value
    session.log.reset_mock()
    session.summary = {"curve/step": 1}
    run.append([{"step": 3}], "curve")
    assert tracking.send(run, Report())
    assert [call.args[0].get("curve/step") for call in session.log.call_args_list] == [2, 3, None]
    first, second = (call.kwargs for call in fake.init.call_args_list)
    assert (first["id"], second["resume"]) == (second["id"], "allow")
    session.use_artifact.assert_called_with("lab/p/a:v1")


def test_runs_sent_under_one_wandb_run_id_get_one_each(fake, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "job7")
    for name in "ab":
        with open_run(tmp_path / name, "test", {}, {}) as run:
            assert tracking.send(run, Report(""))
    ids = {call.kwargs["id"] for call in fake.init.call_args_list}
    assert [name.split("-")[0] for name in ids] == ["job7", "job7"]
