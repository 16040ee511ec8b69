"""`relay report` needs a run's folder alone, and runs no code that the folder names."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from eval.report import replay
from eval.report.publishing import publish
from relay_env import importing
from relay_env.worlds import spec_of
from relay_runs.folder import Run
from tests.relay_cli.test_commands import relay
from tests.released.test_released import touched

DOORS = (Path(__file__).parents[2] / "examples" / "doors.py").read_text()
WORLD = "sent_doors.py:SPEC"
STUDY = {"command": "rollout", "options": {"world": WORLD, "episodes": 4, "agent": "random"}}
CELL = "grid/cells/1-seed-0"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A grid of two runs in a world of the user's, and their comparison."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home := tmp_path_factory.mktemp("sender"))
        patch.setattr(sys, "path", list(sys.path))
        patch.setattr(importing, "_added_folders", [])
        patch.setattr(replay, "write_video", lambda path, _: touched(path))
        Path("sent_doors.py").write_text(DOORS)
        Path("study.yaml").write_text(json.dumps(STUDY | {"grid": {"seed": [0, 1]}}))
        assert relay("run", "study.yaml", "--out", "grid") == 0
        assert relay("report", "grid/cells", "--out", "both", "--world", WORLD) == 0
    return home


@pytest.fixture(autouse=True)
def _received(made, tmp_path, monkeypatch):
    """The folders without their pages, beside a world that leaves a mark when it is imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(importing, "_added_folders", [])
    monkeypatch.setattr(replay, "write_video", lambda path, _: touched(path))
    for name in ("grid", "both"):
        shutil.copytree(made / name, name, ignore=shutil.ignore_patterns("*.html", "summary.json"))
    Path("sent_doors.py").write_text(f"{DOORS}\nopen('ran', 'w').close()\n")
    yield
    sys.modules.pop("sent_doors", None)
    spec_of.cache_clear()


def test_a_run_a_grid_and_a_comparison_get_the_same_pages_without_their_world(made):
    for folder in (CELL, "grid/cells/2-seed-1", "grid", "both"):
        assert relay("report", folder) == 0
        for name in ("summary.json", "report.html"):
            assert Path(folder, name).read_text() == (made / folder / name).read_text(), folder
    assert 'id="viewer"' in Path(CELL, "report.html").read_text() and not Path("ran").exists()


@pytest.mark.parametrize("need", ["an episode", "fewer rows", "an older release"])
def test_whatever_takes_the_world_is_refused_until_it_is_named(need, capsys):
    flags = ["--episode", "test-1-left"] if need == "an episode" else []
    if need == "fewer rows":
        rows = Path(CELL, "rows.jsonl")
        rows.write_text("".join(rows.read_text().splitlines(True)[:2]))
    if need == "an older release":
        Path(CELL, "report.json").unlink()
    assert relay("report", CELL, *flags) == 2
    assert f"add --world {WORLD}" in capsys.readouterr().err and not Path("ran").exists()
    assert relay("report", CELL, *flags, "--world", WORLD) == 0 and Path("ran").exists()


def test_surgery_takes_no_code_from_a_folder_either(capsys):
    Path(CELL, "policy.safetensors").touch()
    assert relay("surgery", "--agent", CELL) == 2
    assert f"add --world {WORLD}" in capsys.readouterr().err and not Path("ran").exists()


def test_a_stored_report_shows_no_file_from_outside_its_folder(capsys):
    picture = next(Path(CELL, "figures").glob("*.png"))
    picture.rename("private.png")
    picture.symlink_to(Path("private.png").resolve())
    assert relay("report", CELL) == 2 and "not in the folder" in capsys.readouterr().err


def test_a_users_own_report_is_shown_again_until_the_rows_change():
    assert relay("rollout", "--world", "schelling", "--episodes", 2, "--out", "run") == 0
    assert not Path("run/report.json").exists()
    run = Run.read(Path("run"))
    publish(run, report=lambda page: page.open_with("Is this mine?", "It is."))
    assert relay("report", "run") == 0 and "Is this mine?" in Path("run/report.html").read_text()
    Path("run/rows.jsonl").write_text(Path("run/rows.jsonl").read_text().splitlines(True)[0])
    assert publish(run).question != "Is this mine?"
