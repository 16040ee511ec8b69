"""The examples run, with a tiny model in place of the real one."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest

import relay_runs
from relay_cli.main import main

ROOT = Path(__file__).parents[1]


@pytest.fixture
def example(tiny, tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, tiny])
        return runpy.run_path(str(ROOT / "examples" / name)), capsys.readouterr().out

    return run


def test_steer(example):
    names, printed = example("steer.py")
    assert printed.count("return") == 5
    assert len({row["decisions"][0]["margin"] for row in names["rows"][:5]}) == 5


def test_own_edit(example):
    plain, silenced = re.findall(r"margin (\S+),", example("own_edit.py")[1])
    assert plain != silenced


def test_own_question(example):
    names, _ = example("own_question.py")
    assert names["cell"]["add"]["margin_shift"]["value"] != 0
    assert "far" in (names["run"].path / "report.html").read_text()


def test_own_study(example):
    folder = example("own_study.py")[0]["study"].run.path
    margins = relay_runs.load(folder).groupby("condition")["margin"].mean()
    (folder / "summary.json").unlink()
    assert main(["report", str(folder)]) == 0
    summary = json.loads((folder / "summary.json").read_text())
    assert len(summary["contrasts"]) == 20 and summary["question"].startswith("Does adding")
    for against, contrast in summary["contrasts"].items():
        expected = margins["add belief"] - margins[against]
        assert contrast["margin"]["value"] == pytest.approx(expected, abs=1e-8) != 0
        assert contrast["margin"]["n"] == 16
    assert len((ROOT / "examples/own_study.py").read_text().splitlines()) < 80
