import json
import shutil

import pytest

from eval.studies.surgery.criteria import verdicts
from eval.studies.surgery.measures import measures_of
from eval.studies.surgery.models import Model
from relay_cli.main import main

TINY = [
    "--seeds",
    1,
    "--layouts",
    1,
    "--updates",
    1,
    "--demonstrations",
    8,
    "--architectures",
    "gru",
]


def relay(*arguments):
    try:
        return main([str(one) for one in arguments])
    except SystemExit as stop:
        return stop.code


def rows(folder, table="rows"):
    return [json.loads(line) for line in (folder / f"{table}.jsonl").open()]


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("gru")
    sizes = [
        "--updates",
        200,
        "--episodes-per-update",
        16,
        "--demonstrations",
        600,
        "--episodes",
        40,
    ]
    assert relay("train", "imitation", "--world", "tmaze", *sizes, "--out", out) == 0
    return out


@pytest.fixture(scope="module")
def operated(trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("surgery")
    assert relay("surgery", "--agent", trained, "--layouts", 2, "--out", out) == 0
    return out


def test_imitation_learns_the_maze(trained):
    assert [r["outcome"] for r in rows(trained) if r["condition"] == "none"] == ["success"] * 40
    curve = rows(trained, "curve")
    assert curve[-1]["step"] == 200 and curve[-1]["loss"] < curve[0]["loss"] / 10


def test_the_viewer_gets_a_reading_that_follows_the_swap(operated):
    read = {
        (row["fact"], made["reading"] > 0.5)
        for row in rows(operated)
        if row["trial"] == "edit" and row["condition"] in ("swap to left", "swap to right")
        for made in row["decisions"]
        if made["edited"] and row["choice"] != row["fact"]
    }
    assert read == {(0, False), (1, True)}  # the probe's True is the left arm


def test_a_swap_sends_the_agent_down_the_other_arm_and_a_random_edit_does_not(operated):
    ends = {
        (r["fact"], r["condition"], r["outcome"]) for r in rows(operated) if r["trial"] == "edit"
    }
    for condition, outcome in {
        "none": "success",
        "swap to right": "dead_end",
        "early swap to right": "dead_end",
        "swap to left": "success",
        "random to right #1": "success",
    }.items():
        assert {end for fact, name, end in ends if (fact, name) == (0, condition)} == {outcome}
    [found] = summary(operated)["models"].values()
    assert (found["late swap"], found["late motor"], found["late no cue"]) == (1, 1, 1)
    assert (found["auroc"], found["clock_auroc"], found["pixels_auroc"]) == (1, 0.5, 0.5)
    assert found["shuffled_accuracy"] == pytest.approx(0.5, abs=0.2)
    made = {path.stem for name in ("figures", "clips") for path in (operated / name).iterdir()}
    assert made >= {"certificate", "filmstrip", "scouting", "swap", "doubt", "evidence"}


def test_a_cut_run_reports_nothing_of_a_half_done_model_and_resumes(trained, operated, tmp_path):
    out = shutil.copytree(operated, tmp_path / "cut")
    lines = (out / "rows.jsonl").read_text().splitlines(keepends=True)
    (out / "rows.jsonl").write_text("".join(lines[:-10]))
    assert relay("report", out) == 2
    assert relay("surgery", "--agent", trained, "--layouts", 2, "--out", out) == 0
    assert rows(out) == rows(operated)


def test_the_sweep_counts_its_override_episodes_and_demands_the_skill(tmp_path, capsys):
    assert relay("surgery", "--study", "sweep", "--fractions", 1, 0, *TINY, "--out", tmp_path) == 0
    assert [row["overrides"] for row in rows(tmp_path, "models")] == [0, 8]
    assert "0 of 2 models obey" in " ".join(capsys.readouterr().out.split())


def test_an_untrained_holder_fails_the_certificate_in_the_recall_world(tmp_path):
    assert relay("surgery", "--world", "recall", *TINY, "--out", tmp_path) == 0
    [marks] = summary(tmp_path)["certificate"].values()
    assert not (marks["task"] or marks["late swap"] or marks["equivalence"])
    assert marks["clock_auroc"] and "obeys" not in marks


def test_reversion_counts_only_edits_that_took_arm_by_arm():
    def row(trial, target, choice, turned, outcome):
        known = {"edit": "swap", "timing": "late", "fact": 2, "cue": target, "outcome": outcome}
        return {**known, "trial": trial, "target": target, "choice": choice, "turned_back": turned}

    found = measures_of(
        Model("tmaze3", "gru", 0),
        [
            row("informative", 0, 0, True, "success"),
            row("informative", 1, 1, True, "dead_end"),
            row("informative", 1, 1, False, "dead_end"),
            row("informative", 1, 2, False, "success"),
            row("informative", 2, 2, False, "success"),
            row("neutral", 0, 0, True, "timeout"),
            row("absent", 0, 0, False, "dead_end"),
            row("guess", None, 2, False, "success"),
        ],
    )
    assert (found["late recovers"], found["late turns informative"]) == (1 / 3, 2 / 3)
    assert [found[f"late recovers from {arm}"] for arm in ("left", "right", "ahead")] == [
        1,
        0,
        None,
    ]
    assert found["late worst control"] == 1
    assert not any(verdicts(found).values())
    assert verdicts({"late swap": 0.9, "late random": 0.11}) == {
        "late swap": True,
        "late random": False,
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("surgery --study sweep --world recall", "re-cue"),
        ("surgery --fractions 2", "fraction"),
        ("surgery --seeds 0", "seeds"),
        ("surgery --agent nowhere", "relay train"),
        ("surgery --agent AGENT --study both", "own models"),
        ("surgery --agent AGENT --world recall", "shape"),
        ("train imitation --override 0.1", "not a setting of chain"),
        ("train imitation --world signalling", "grid"),
    ],
)
def test_bad_input_is_named_before_a_folder_is_made(arguments, message, trained, tmp_path, capsys):
    words = [trained if word == "AGENT" else word for word in arguments.split()]
    assert relay(*words, "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
