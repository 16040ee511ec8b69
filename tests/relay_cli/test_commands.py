import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import imageio_ffmpeg
import pytest

from agents import Abilities
from agents.lm.adapter import Adapter
from relay_cli.main import main

pytestmark = pytest.mark.whole_clips

SMALL = ["--frame-size", "64", "--dtype", "float32"]
STEER = ["--episodes", "4", "--validation-episodes", "4", "--random", "1", *SMALL]


def relay(*arguments):
    try:
        return main([str(one) for one in arguments])
    except SystemExit as stop:
        return stop.code


def rows(folder):
    return [json.loads(line) for line in (folder / "rows.jsonl").open()]


def read(file):
    return json.loads(file.read_text())


@pytest.fixture(scope="module")
def demo(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    command = ["steer", "--agent", tiny, "--probe-episodes", "16", *STEER, "--out"]
    assert relay(*command, out) == 0
    return command, out


def test_the_demo_writes_every_condition_a_heat_map_and_a_clip(demo):
    out = demo[1]
    found = rows(out)
    signed = [
        f"{name} {a}{k}"
        for name, k in (("add", ""), ("random", " #1"), ("other sites", ""), ("offset", ""))
        for a in ("-10", "+10")
    ]
    assert {row["condition"] for row in found} == {
        "none",
        *signed,
        "remove 1",
        "bridge",
        "oracle",
        "always-no",
    }
    assert len(found) == 4 * 13
    summary = read(out / "summary.json")
    for name, figures in summary["conditions"].items():
        own = [row["return"] for row in found if (row["condition"], row["access"]) == (name, "TB")]
        assert figures["TB"]["return"]["value"] == pytest.approx(sum(own) / 2)
    page = (out / "report.html").read_text()
    assert (page.count("data:video/mp4"), page.count("data:image/png")) == (2, 4)
    assert read(out / "config.json")["agents"]["holder_0"]["engine"] == "fast"


def test_the_demo_tests_on_layouts_that_the_probes_never_saw(demo):
    from probes import ProbeSet

    used = {one for part in ProbeSet.load(demo[1]).source["families"].values() for one in part}
    assert len(used) == 8
    assert not used & {row["family"] for row in rows(demo[1])}


def test_a_cut_run_resumes_to_the_same_rows_with_another_batch_size(demo, tmp_path):
    command, out = demo
    cut = shutil.copytree(out, tmp_path / "cut")
    text = (out / "rows.jsonl").read_text()
    (cut / "rows.jsonl").write_text(text[: len(text) // 3])
    assert relay("report", cut) == 0
    assert read(cut / "summary.json")["findings"][0].startswith("Unfinished")
    assert relay(*command, cut, "--batch-size", 1, "--device", "cpu") == 0
    keys = [
        [(row["episode"], row["condition"], row["actions"]) for row in rows(one)]
        for one in (cut, out)
    ]
    assert sorted(keys[0]) == sorted(keys[1])


def test_the_report_is_rebuilt_from_the_folder_alone(demo, tmp_path):
    copy = shutil.copytree(
        demo[1],
        tmp_path / "copy",
        ignore=shutil.ignore_patterns("summary.json", "*.html", "*.png", "*.mp4"),
    )
    assert relay("report", copy) == 0
    assert read(copy / "summary.json") == read(demo[1] / "summary.json")


def test_probe_then_steer_equals_the_demo(tiny, demo, tmp_path):
    assert relay("probe", "--agent", tiny, "--episodes", 16, *SMALL, "--out", tmp_path / "p") == 0
    assert len(rows(tmp_path / "p")) == 16
    assert (
        relay("steer", "--agent", tiny, "--probes", tmp_path / "p", *STEER, "--out", tmp_path / "s")
        == 0
    )
    assert [row["actions"] for row in rows(tmp_path / "s")] == [
        row["actions"] for row in rows(demo[1])
    ]


def test_steer_refuses_other_weights_unless_asked(demo, tmp_path, capsys):
    from tests.tiny import save

    command = [
        "steer",
        "--agent",
        save(tmp_path / "other", seed=1),
        "--probes",
        demo[1],
        *STEER,
        "--out",
        tmp_path / "s",
    ]
    assert relay(*command) == 2
    assert "other weights" in capsys.readouterr().err
    assert relay(*command, "--transfer", "--no-bridge", "--steps", ":5", "--tokens", "vision") == 0
    added = [row for row in rows(tmp_path / "s") if row["condition"] == "add +10"]
    steps = {(one["step"], one["edited"]) for row in added for one in row["decisions"]}
    assert {edited for _, edited in steps} == {False, True}
    assert all(edited == (step < 5) for step, edited in steps)


@pytest.mark.parametrize("control", ["decision", "primitive"])
@pytest.mark.parametrize("readout", ["score", "generate"])
def test_a_model_plays_every_role_at_both_levels_with_both_readouts(
    tiny, tmp_path, control, readout
):
    flags = ["--control", control, "--readout", readout, "--max-new-tokens", 2, "--max-cycles", 16]
    assert (
        relay("rollout", "--agent", tiny, "--episodes", 2, *SMALL, *flags, "--out", tmp_path) == 0
    )
    decisions = [one for row in rows(tmp_path) for one in row["decisions"]]
    assert all(
        ("reply" in one) == (readout == "generate") != ("margin" in one) for one in decisions
    )
    assert all(one["choice"] == 0 for one in decisions if not one.get("parsed", True))
    assert (len(decisions) == 3 * sum(row["steps"] for row in rows(tmp_path))) == (
        control == "primitive"
    )


def test_agents_are_given_by_role_in_one_flag_or_several(tmp_path):
    assert (
        relay(
            "rollout",
            "--agent",
            "timer",
            "holder_1=always-no",
            "--episodes",
            1,
            "--agent=traveller_0=oracle",
            "--out",
            tmp_path,
        )
        == 0
    )
    assert read(tmp_path / "config.json")["options"]["agent"] == {
        "holder_0": "timer",
        "holder_1": "always-no",
        "traveller_0": "oracle",
    }


def test_a_run_on_a_map_replays_after_the_file_is_gone(tmp_path):
    file = tmp_path / "level.txt"
    file.write_text("My level\r\n1a.#2b.#...\r\n3..A...B..G\r\n", "utf-8-sig")
    assert relay("rollout", "--layout", file, "--episodes", 1, "--out", tmp_path / "run") == 0
    file.unlink()
    assert relay("report", tmp_path / "run") == 0
    assert rows(tmp_path / "run")[0]["return"] == 0.9


def test_a_preset_gives_defaults_that_flags_override(tmp_path):
    assert (
        relay("card", "--agent", "oracle", "--bases", 1, "--preset", "quick", "--out", tmp_path)
        == 0
    )
    options = read(tmp_path / "config.json")["options"]
    assert (options["bases"], options["probe_seeds"], options["frames"]) == (1, [42], 4)


def test_check_passes_a_sound_adapter_and_fails_broken_ones(tiny, monkeypatch, capsys):
    command = ["check", "--agent", tiny, "--frame-size", 64]

    def failures():
        status = relay(*command)
        return status, [
            line.split("  ")[0] for line in capsys.readouterr().out.splitlines() if "FAILED" in line
        ]

    assert failures() == (0, [])
    with monkeypatch.context() as patch:
        patch.setattr(Adapter, "mask", lambda self, reach: self.additive(reach.distance >= 0))
        status, failed = failures()
    assert status == 1
    assert failed[:2] == ["the fast path equals the reference", "batched equals single"]
    monkeypatch.setattr(Adapter, "split", lambda _, out: [(0 * one,) for one in out.pooler_output])
    assert failures() == (1, ["the fast path equals the reference", "the image matters"])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("rollout --agent orcale", "unknown agent 'orcale'"),
        ("rollout --agent holder_9=oracle", "holder_9"),
        ("rollout --agent oracle random", "two agents"),
        ("rollout --agent timer:soon", "timer:N"),
        ("rollout --agent", "needs a name"),
        ("rollout --episodes 0", "episodes"),
        ("rollout --episodes 99999999", "1000000"),
        ("rollout --seed -1", "seed"),
        ("rollout --view-radius 0", "view_radius"),
        ("rollout --layout nowhere.txt", "nowhere.txt"),
        ("rollout --frames 0", "frames"),
        ("probe --agent oracle", "no sites"),
        ("probe --agent oracle --episodes 2", "at least 8"),
        ("steer --agent oracle --probes nowhere", "no probe set"),
        ("steer --agent oracle --probes . --steps 9:3", "START:STOP"),
        ("steer --agent oracle --probes . --alpha nan", "finite"),
        ("steer --agent always-no", "no sites"),
        ("check --agent oracle", "takes a model"),
        ("card --agent oracle --controls tokens --bases 1", "needs a model"),
        ("card --agent oracle --alpha 0", "alpha"),
        ("dataset --bases 0", "bases"),
        ("report .", "not a run folder"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(tmp_path, monkeypatch, capsys, command, cause):
    monkeypatch.chdir(tmp_path)
    assert relay(*command.split()) == 2
    assert cause in " ".join(capsys.readouterr().err.split())
    assert not list(tmp_path.rglob("config.json"))


def test_relay_works_beside_a_users_own_modules_and_leaves_wandb_and_torch_alone(tmp_path):
    (tmp_path / "agents").mkdir()
    for name in ("eval.py", "train.py", "agents/__init__.py", "wandb.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    code = (
        "import sys; from relay_cli.main import main; status = main(['rollout', '--episodes', "
        "'2']);"
        "print(status, 'wandb' in sys.modules, 'torch' in sys.modules)"
    )
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.splitlines()[-1] == "0 False False"


def test_wandb_gets_the_config_the_metrics_the_episodes_and_the_clips(tmp_path):
    assert (
        relay(
            "rollout",
            "--agent",
            "holder_0=always-no",
            "--episodes",
            4,
            "--wandb",
            "--out",
            tmp_path,
        )
        == 0
    )
    [run] = (tmp_path / "wandb").glob("offline-run-*")
    log = next(run.glob("*.wandb")).read_bytes()
    assert b"conditions/none/TB/delay/value" in log
    assert b"view_radius" in log
    table = read(next(run.rglob("rows_*.table.json")))
    assert [line[table["columns"].index("return")] for line in table["data"]] == [
        row["return"] for row in rows(tmp_path)
    ]
    lengths = sorted(
        imageio_ffmpeg.count_frames_and_secs(str(one))[0] for one in run.rglob("*.mp4")
    )
    assert set(lengths) == {row["steps"] + 7 for row in rows(tmp_path)[:2]}


def test_a_wandb_failure_costs_no_results(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert relay("rollout", "--episodes", 2, "--wandb", "--out", tmp_path) == 0
    assert "--wandb" in capsys.readouterr().err
    assert len(rows(tmp_path)) == 2


def test_card_refuses_top_0_before_any_work(tiny, tmp_path, capsys):
    assert relay("card", "--agent", tiny, "--bases", 1, "--top", 0, "--out", tmp_path / "run") == 2
    assert "top must be" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_folder_under_the_home_sign_resumes_in_its_dtype(tiny, tmp_path, monkeypatch):
    from agents import VLMOptions
    from eval.core.options import RunOptions
    from eval.core.teams import load_team

    monkeypatch.setenv("HOME", str(tmp_path))
    config = {"format_version": 1, "command": "rollout", "options": {}}
    config["agents"] = {"holder_0": {"dtype": "float16"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    team = load_team({"holder_0": tiny}, VLMOptions(), RunOptions(out=Path("~")))
    assert team["holder_0"].identity["dtype"] == "float16"


def test_an_agent_for_another_world_is_not_replaced_by_the_oracle(tmp_path, monkeypatch, capsys):
    holder = SimpleNamespace(abilities=Abilities(roles=("holder_0",)), sites={})
    monkeypatch.setattr("agents.load", lambda *_, **__: holder)
    assert relay("rollout", "--world", "tmaze", "--agent", "runs/holder", "--out", tmp_path) == 2
    assert "choose another --world" in capsys.readouterr().err


def test_options_that_a_command_gained_do_not_change_an_older_folder(tmp_path):
    assert relay("rollout", "--episodes", "1", "--out", tmp_path) == 0
    first_release = "agent episodes role layout seed view_radius grace max_cycles control readout "
    first_release += "frames frame_size video temperature max_new_tokens dtype revision weights"
    config = read(file := tmp_path / "config.json")
    config["options"] = {name: config["options"][name] for name in first_release.split()}
    file.write_text(older := json.dumps(config))
    assert relay("rollout", "--episodes", "1", "--out", tmp_path) == 0 and file.read_text() == older
