"""The promises to users of a release: their folders open and resume, and their programs run."""

import contextlib
import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import agents
import relay_runs
from eval.report import replay, viewer
from interventions import Bridge
from probes import Activations, ProbeSet
from relay_cli.main import main
from tests.released import record
from tests.standin import serving

HERE = Path(__file__).parent
FLAGS = dict(line.split(": ") for line in (HERE / "flags.txt").read_text().splitlines())
CORRECTED = {
    "map": "two copies of one episode are one sample",
    "replies": "a reply that names no option is no answer",
}
"""Runs whose released figures were wrong."""
REJUDGED = {"routing", "tuning"}
"""Runs with a check that passed only under the released intervals."""
RENAMED = {"demo": "steer"}
"""The upgrade steps of CHANGELOG.md, for commands that were released."""
NO_FIGURES = {"findings", "question", "answer", "warnings", "low", "high"}
"""A summary's sentences, and the bounds of its intervals, which were too narrow when released."""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for name in record.ARCHIVES.values():
        with tarfile.open(HERE / name) as archive:
            archive.extractall(folder, filter="data")
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELAY_NATIVE_BFLOAT16", "1")  # the folders began in float32, and must stay so
        # Drawing would be most of the time, and each study's own tests do it.
        patch.setattr(Figure, "savefig", lambda self, path, **_: path.touch())
        patch.setattr(replay, "write_video", lambda path, _: touched(path))
        patch.setattr(viewer, "MAX_STEPS", 1)
        patch.setattr(sys, "path", list(sys.path))  # the user's files are imported from the folder
        listings = (json.loads(file.read_text()) for file in Path().glob("runs*.json"))
        yield {name: run for listing in listings for name, run in listing.items()}


def repeat(run, *more):
    """Give a stored run's command again. Every chat reply is in its folder, so none is asked."""
    command, *words = run["words"]
    with serving(record.answer) as server:
        words = [word.format(server=server.url) for word in words]
        assert main([RENAMED.get(command, command), *words, *more]) == 0
    assert server.asked == []


def touched(path):
    path.parent.mkdir(exist_ok=True)
    path.touch()


def differences(old, new, tolerance, where="", skipped=NO_FIGURES):
    """Where `new` lacks something of `old`, or has another value. It may have more."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - skipped:
            yield from differences(
                old[key], new.get(key, ...), tolerance, f"{where}/{key}", skipped
            )
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, tolerance, f"{where}/{index}", skipped)
    elif new != (pytest.approx(old, abs=tolerance) if isinstance(old, float) else old):
        yield f"{where}: {old!r} is now {new!r}"


def summaries(folder):
    return {file: json.loads(file.read_text()) for file in Path(folder).rglob("summary.json")}


def rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("name", record.LINES)
def test_each_command_finds_its_folder_and_gives_the_same_figures(stored, name, capsys):
    folder = stored[name]["folder"]
    before, tables = summaries(folder), {f: f.read_bytes() for f in Path(folder).rglob("*.jsonl")}
    for file in before:
        file.unlink()
    repeat(stored[name])
    assert f"{folder}/report.html" in capsys.readouterr().out
    assert {file: file.read_bytes() for file in tables} == tables
    skipped = NO_FIGURES | ({"small_share", "decodable", "verdict"} if name in REJUDGED else set())
    changed = list(differences(before, summaries(folder), 1e-8, skipped=skipped))
    assert bool(changed) == (name in CORRECTED), changed[:5]
    for summary in summaries(folder).values():
        assert summary["question"].endswith("?") and summary["answer"] and summary["doubt"]


@pytest.mark.parametrize(
    "name",
    [
        *("rollout", "traveller", "tmaze3", "signalling", "steer", "routing", "surgery", "ppo"),
        *("witness", "mixed", "schelling", "taste", "directions", "own-world", "chat", "agents"),
        "scaffold",
    ],
)
def test_the_second_half_of_a_run_is_played_again_to_the_same_rows(stored, name, tmp_path):
    cut = shutil.copytree(stored[name]["folder"], tmp_path / "cut") / "rows.jsonl"
    whole, lines = rows(cut), cut.read_text().splitlines(keepends=True)
    cut.write_text("".join(lines[: len(lines) // 2]))
    repeat(stored[name], "--out", str(cut.parent))
    assert list(differences(whole, rows(cut), 2e-3, skipped=set()))[:5] == []


@pytest.mark.parametrize("name", ["map", "card-scripted", "probe", "ppo", "lora", "own-world"])
def test_a_released_folder_is_repeated_from_itself(stored, name, tmp_path):
    assert main(["rerun", stored[name]["folder"], "--out", str(tmp_path / "new")]) == 0
    old, new = (relay_runs.load(folder) for folder in (stored[name]["folder"], tmp_path / "new"))
    named = list(old.columns[:2])
    assert old[named].equals(new[named]) and old["seed"].equals(new["seed"])


def test_old_rows_gain_the_fields_of_their_conditions(stored):
    table = relay_runs.load(stored["steer"]["folder"]).drop_duplicates("condition")
    fields = table.set_index("condition")[["edit", "alpha", "draw"]].astype(object).fillna(0)
    assert list(fields.loc["random -2 #1"]) == ["random", -2, 1]
    assert list(fields.loc["other sites +10"]) == ["other_sites", 10, 0]
    assert list(fields.loc["oracle"]) == [0, 0, 0]


def test_a_recorded_game_and_every_kind_of_array_file_open(stored):
    before = summaries("runs/play")
    assert main(["report", "runs/play"]) == 0
    assert list(differences(before, summaries("runs/play"), 1e-8)) == []
    assert Activations.load("activations-version-2.safetensors").classes[2] == "believes_ahead"
    three = ProbeSet.load(next(Path(stored["surgery"]["folder"]).rglob("probes-late.safetensors")))
    assert three["h"].subspace.basis.shape == (2, 256)
    demo = Path(stored["demo"]["folder"])
    bridge = Bridge.load(demo / "bridge.safetensors", ProbeSet.load(demo))
    bridge.check(agents.load("tiny", frame_size=64))
    adapter = agents.load(stored["lora"]["folder"])
    ProbeSet.load(stored["adapter-probe"]["folder"]).check(adapter)


def test_a_study_written_in_python_finds_its_folder_and_gives_the_same_figures(stored):
    before = summaries(stored["own-study"]["folder"])
    assert str(record.own_study()) == stored["own-study"]["folder"]
    assert list(differences(before, summaries(stored["own-study"]["folder"]), 1e-8)) == []


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_still_there(command):
    offered = record.flags_of(RENAMED.get(command, command).split())
    assert set(FLAGS[command].split()) - set(offered) == set()
