"""`relay run`, `relay rerun` and `relay_runs.load`."""

import shutil
import textwrap
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from scipy import stats

import relay_runs
from eval.report import replay, viewer
from tests.relay_cli.test_commands import read, relay, rows
from tests.released.test_released import touched
from tests.reviewed import MAP

STUDY = """
    command: rollout
    options:
      world: recall
      episodes: 4
    grid:
      seed: [0, 1, 2]
      agent: [random, oracle]
      set:
        delay: [2]
"""


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text, encoding="utf-8"):
    Path("study.yaml").write_text(textwrap.dedent(text).lstrip("\n"), encoding)


def test_a_grid_averages_over_seeds_on_shared_episodes_and_workers_give_the_same(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda self, path, **_: path.touch())
    monkeypatch.setattr(replay, "write_video", lambda path, _: touched(path))
    monkeypatch.setattr(viewer, "MAX_STEPS", 1)
    write(STUDY)
    assert relay("run", "study.yaml", "--out", "grid") == 0
    table = relay_runs.load("grid")
    assert len(table) == 24 and table["family"].nunique() == 2 and set(table["set.delay"]) == {2}
    random = table[table["agent.holder_0"] == "random"]
    assert random["actions"].map(str).nunique() >= 6  # twins sample alike, and seeds do not
    summary = read(Path("grid/summary.json"))
    ours, oracle = (line["return"] for line in summary["variants"])
    means = random.groupby("seed")["return"].mean()
    low, high = stats.ttest_1samp(means, 0).confidence_interval()
    assert ours == pytest.approx({"value": means.mean(), "low": low, "high": high, "n": 3})
    assert (oracle["n"], oracle["low"]) == (1, None) and "played alike" in summary["warnings"][0]

    write(STUDY.replace("\n", "\r\n").replace("episodes", "Episodes"), "utf-16")
    # Workers draw in full, so they are left one run each.
    shutil.copytree("grid", "split", ignore=shutil.ignore_patterns("[35]-seed-*"))
    Path("split/summary.json").unlink()
    assert relay("run", "study.yaml", "--workers", 2, "--out", "split") == 0
    assert read(Path("split/summary.json")) == summary
    Path("study.yaml").unlink()
    assert relay("rerun", "grid", "--out", "again") == 0
    assert read(Path("again/summary.json")) == summary


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("grid:", "gird:", "line 5: 'gird' is not a key of a study file. Did you mean 'grid'?"),
        (
            "episodes",
            "epsiodes",
            "line 4: 'epsiodes' is not an option of `relay rollout`. Did you mean 'episodes'?",
        ),
        (
            "seed:",
            "seeds:",
            "line 6: 'seeds' is not an option of `relay rollout`. Did you mean 'seed'?",
        ),
        ("delay", "dely", "line 9: 'dely' is not a setting of recall. Did you mean 'delay'?"),
        ("rollout", "rolout", "line 1: 'rolout' is not a command"),
        ("episodes: 4", "episodes: many", "line 4: episodes cannot be 'many'"),
        ("episodes: 4", "frames: 0", "line 4: frames must be a whole number"),
        ("episodes: 4", "seed: 4", "line 6: 'seed' stands both"),
        ("episodes: 4", "world: chain", "line 4: 'world' is given twice"),
        ("episodes: 4", "out: here", "line 4: give --out to `relay run`"),
        ("[0, 1, 2]", "3", "line 6: in the grid, seed needs a list"),
        ("[0, 1, 2]", "[0, 0]", "line 6: seed has the same value twice"),
        ("[0, 1, 2]", "[0, 1", "is no YAML file"),
        ("[0, 1, 2]", str(list(range(5001))), "the limit is 10,000"),
    ],
    ids=range(14),
)
def test_a_wrong_study_file_is_refused_with_its_line(capsys, old, new, cause):
    write(STUDY.replace(old, new))
    assert relay("run", "study.yaml") == 2
    assert cause in " ".join(capsys.readouterr().err.split()) and not Path("runs").exists()


def test_a_run_is_repeated_from_its_folder_alone(tiny, monkeypatch, capsys):
    shutil.copytree(tiny, "model")
    Path("map.txt").write_text(MAP)
    model = ["--agent", "model", "--frame-size", 64, "--dtype", "float32"]
    assert relay("probe", *model, "--episodes", 16, "--out", "probes") == 0
    steer = ["--probes", "probes", "--layout", "map.txt", "--steps", "5:20", "--layers", "1:"]
    assert (
        relay("steer", *model, *steer, "--episodes", 1, "--validation-episodes", 2, "--out", "a")
        == 0
    )
    config = read(Path("a/config.json"))
    assert (
        config["command_line"].startswith("relay steer --agent model") and config["code"]["source"]
    )
    first, home = rows(Path("a")), Path.cwd()
    shutil.rmtree("probes")
    Path("map.txt").unlink()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert relay("rerun", "../a", "--out", "b") == 0
    assert rows(Path("b")) == first

    from tests.tiny import save

    save(home / "model", seed=1)
    assert relay("rerun", "../a", "--out", "c") == 2
    assert "other weights" in capsys.readouterr().err and not Path("c/config.json").exists()
