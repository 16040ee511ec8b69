"""`relay signal`, and the shared commands in the signalling world."""

import json
import shutil

import pytest

from tests.relay_cli.test_commands import read, relay, rows

SMALL = ["--frame-size", "64", "--dtype", "float32"]


@pytest.fixture(scope="module")
def study(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("signal")
    sizes = ["--episodes", 2, "--probe-episodes", 16, "--random", 1, "--no-ablations"]
    command = ["signal", "--agent", tiny, *sizes, *SMALL, "--out"]
    assert relay(*command, out) == 0
    return command, out


def test_a_model_plays_both_roles_with_and_without_images_and_is_steered(study):
    out = study[1]
    summary = read(out / "summary.json")
    for seat in ("model (images)", "model (text)"):
        assert {f"{seat} to reference", f"reference to {seat}"} <= summary["pairings"].keys()
    assert summary["steering"]["swings"].keys() == {
        "add 10",
        "random 10 #1",
        "other sites 10",
        "offset 10",
    }
    actions = {(row["condition"], row["side"]): row["actions"] for row in rows(out)}
    assert actions["none", "left"] == actions["reference to model (images)", "left"]
    page = (out / "report.html").read_text()
    assert "data:video/mp4" in page and "Unfinished" not in page


def test_a_stopped_run_says_so_and_resumes_to_the_same_rows(study, tmp_path, capsys):
    command, whole = study
    out = shutil.copytree(whole, tmp_path / "cut")
    lines = (out / "rows.jsonl").read_text().splitlines(keepends=True)
    (out / "rows.jsonl").write_text("".join(lines[:2]))
    assert relay("report", out) == 0
    assert "Unfinished" in capsys.readouterr().out
    assert relay(*command, out) == 0
    assert [(row["episode"], row["condition"], row["actions"]) for row in rows(out)] == [
        (row["episode"], row["condition"], row["actions"]) for row in map(json.loads, lines)
    ]


def test_with_no_model_the_reference_pair_is_played_under_every_ablation(tmp_path):
    assert relay("signal", "--episodes", 2, "--out", tmp_path) == 0
    found = read(tmp_path / "summary.json")["pairings"]
    assert len(found) == 5 + 9 and len(rows(tmp_path)) == 2 * len(found)
    assert found["reference to reference"]["tocs"]["value"] == 1
    assert found["reference to reference, all off"]["tocs"]["value"] == 0.5
    assert found["reference to reference, no gaze"]["gas"]["value"] is None


def test_rollout_serves_the_world_and_its_reference_player(tmp_path):
    arguments = ["--world", "signalling", "--agent", "reference", "--episodes", 2]
    assert relay("rollout", *arguments, "--out", tmp_path) == 0
    assert [row["opened"] for row in rows(tmp_path)] == ["left", "right"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--episodes", 3], "even"),
        (["--slip", 2], "slip"),
        (["--alpha", 0], "alpha"),
        (["--probe-episodes", 2], "probe_episodes"),
        (["--agent", "holder_0=random"], "subject_0"),
    ],
)
def test_bad_input_is_refused_at_once(tmp_path, capsys, arguments, cause):
    assert relay("signal", *arguments, "--out", tmp_path / "run") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run" / "config.json").exists()
