"""The manual's commands and snippets run: small, and with a tiny model for the real one.

A `text` fence holds commands that are slow, or need a server or a file of the user's. They get
stand-ins for those. A command that needs a cluster, a window or wandb's server is only parsed.
"""

import contextlib
import io
import json
import re
import runpy
import shlex
import shutil
from functools import cache
from itertools import pairwise
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import safetensors.numpy

import agents
from agents.lm import families
from eval.commands import COMMANDS
from eval.core import parsing
from eval.report import replay, viewer
from eval.studies.grid.file import read_study
from relay_cli.launching import parse_with_launch
from relay_cli.main import main
from tests.relay_env.test_stories import as_csv
from tests.released.record import answer
from tests.released.test_released import touched
from tests.standin import serving

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"  # its notebook is run in its place
MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = re.compile(
    r"(?<![^=])((HuggingFaceTB|EleutherAI|Qwen)/.*|MODEL|PLAYER|JUDGE|tuned(-witness)?)$"
)
ADDRESS = "http://127.0.0.1:8000/v1"
ONLY_PARSED = re.compile(r"wandb-artifact:|--slurm|^play")
RUN_BY_THEIR_OWN_TESTS = re.compile(r"friction.yaml|comparison.yaml|items=runs/survey|--writes")

VLM = "--frame-size 64 --dtype float32"
STEER = "--episodes 2 --validation-episodes 2 --random 1"
ROUTING = "--pairs 8 --probe-pairs 8 --map-pairs 1"
TUNE = "--polish 1 --examples 2 --checkpoints 1 --checkpoint-pairs 4"
IMITATE = "--demonstrations 48 --updates 4 --episodes-per-update 4"
SFT = "--steps 1 --examples 1 --episodes 2 --checkpoints 1 --validation 0 --checkpoint-pairs 0"
SMALL_WITH = {
    "das": "--episodes 16 --layers 1 --ranks 1 --learning-steps 1 --shuffles 1",
    "--reasoning": "--episodes 2 --reasoning-tokens 2",
    "--router": "--pairs 2 --router-stories 4 --router-steps 1",
    "--study": "--fractions 0.1",
}
SMALL = {
    "rollout": "--episodes 4",
    "probe": f"--episodes 16 {VLM}",
    "steer": f"--probe-episodes 16 {STEER} {VLM}",
    "dataset": "--bases 1 --frame-size 64",
    "card": f"--bases 4 --controls polarity --control-bases 1 --top 2 "
    f"--probe-seeds 42 --max-new-tokens 1 {VLM}",
    "routing": f"{ROUTING} {VLM}",
    "validate": "--seeds 1 --trained-seeds 0 --pairs 8 --probe-pairs 16",
    "tuning": f"--agent MODEL --steps 1 1 1 --episodes 2 --validation-episodes 2 "
    f"--probe-episodes 16 --bases 4 --alpha 1 2 {TUNE} {ROUTING} {VLM}",
    "surgery": f"--architectures gru --seeds 1 --fractions 0 0.1 --layouts 2 {IMITATE}",
    "signal": "--episodes 8 --probe-episodes 32 --random 1 --frame-size 64",
    "train imitation": f"--episodes 4 {IMITATE}",
    "train ppo": "--steps 1 --episodes 2 --width 8",
    "train lora": f"--agent MODEL --steps 2 --episodes 2 {TUNE} {VLM}",
    "train sft": f"{SFT} {VLM}",
    "train grpo": f"{SFT} --group 2 {VLM}",
    "train stories": "--steps 1 --examples 1 --pairs 1 --rank 2 --checkpoints 1",
    "trace": f"--pairs 8 --fit-pairs 8 --validation-pairs 2 --rank-pairs 1 --top 2 {VLM}",
    "dissociate": f"--fit-pairs 4 --pairs 1 --episodes 2 --layers 1 --learning-steps 1 {VLM}",
    "stories": "--pairs 1 --routing-pairs 0",
    "check": VLM,
    "report": "",
    "doctor": "",
    "run": "",
    "rerun": "",
}


def blocks(page, languages="sh|python"):
    return re.findall(rf"```({languages})\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def command_of(words):
    return " ".join(words[:2]) if words[0] == "train" and words[1:2] else words[0]


def reduced(words):
    """The line with SMALL's options in place of its own. It keeps its agent."""

    def options(words):
        starts = [0, *(i for i, word in enumerate(words) if i and word.startswith("--"))]
        return {words[i]: words[i:j] for i, j in pairwise([*starts, len(words)]) if i < j}

    sizes = [SMALL.get(command_of(words), ""), *(SMALL_WITH.get(word, "") for word in words)]
    small, own = options(" ".join(sizes).split()), options(words)
    small = {name: one for name, one in small.items() if name != "--agent" or name not in own}
    if {"--probes", "--vectors", "chat:MODEL"} & set(words):
        for size in ("--probe-pairs", "--probe-episodes"):
            small.pop(size, None)  # it is refused where no probes are fitted
    if "chat:MODEL" in words:
        small = {name: one for name, one in small.items() if name in ("--pairs", "--routing-pairs")}
    return [word for one in (own | small).values() for word in one]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page != TUTORIAL],
    ids=lambda page: page.name,
)
def test_the_page_runs_from_top_to_bottom(page, tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    study = Path("examples/study.yaml")
    small = "episodes: 2\n  updates: 1\n  demonstrations: 2"
    study.write_text(study.read_text().replace("episodes: 60", small).replace("0, 1, 2", "0"))
    monkeypatch.setattr(families, "FAMILIES", list(families.FAMILIES))
    # Rendering would be half of the time, and each study's own tests do it.
    monkeypatch.setattr(replay, "write_video", lambda path, _: touched(path))
    monkeypatch.setattr(viewer, "MAX_STEPS", 1)
    names = {}
    for language, block in blocks(page):
        if language == "python":
            exec(block.replace(MODEL, tiny), names)
            continue
        for line in block.replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line, comments=True)
            if program != "relay":
                assert program in ("make", "pip", "python"), line
                continue
            words = [
                tiny if word in (MODEL, TEXT_MODEL, "MODEL") else word for word in reduced(words)
            ]
            assert main(words) == 0, line
            if report := re.search(r"Report: (\S+)", capsys.readouterr().out):
                summary = json.loads(Path(report[1]).with_name("summary.json").read_text())
                assert not any("Unfinished" in one for one in summary["findings"]), line


def text_commands(page):
    """The words after `relay`, for each such line of a `text` fence."""
    lines = (
        line
        for _, block in blocks(page, "text")
        for line in block.replace("\\\n", " ").splitlines()
    )
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match("relay [a-z]", line)]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if text_commands(page)], ids=lambda page: page.name
)
def test_commands_in_text_fences_run(page, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_users_files(tiny)
    monkeypatch.setattr(parsing, "with_artifacts", lambda options: options)  # it would ask wandb
    monkeypatch.setattr(replay, "write_video", lambda path, _: touched(path))
    monkeypatch.setattr(viewer, "MAX_STEPS", 1)
    for words in text_commands(page):
        command, line = command_of(words), " ".join(words)
        options, _ = parse_with_launch(command, words[len(command.split()) :])
        if command == "run":
            read_study(options.file)
        if not (ONLY_PARSED.search(line) or RUN_BY_THEIR_OWN_TESTS.search(line)):
            if "--out" in words:  # a page may use one name twice
                shutil.rmtree(options.run.out, ignore_errors=True)
            small = [MODELS.sub(tiny, word) for word in reduced(words) if "@step1000" not in word]
            with serving(answer) as server:
                if "chat:" in line:
                    small = [word for word in small if word not in ("--base-url", ADDRESS)]
                    small += ["--base-url", server.url]
                assert main(small) == 0, line


def write_users_files(tiny):
    shutil.copytree(ROOT / "examples", "examples")
    study = Path("examples/wordings.yaml")
    small = re.sub(r"episodes: \d+", "episodes: 2", study.read_text())
    study.write_text(small.replace(TEXT_MODEL, tiny))
    Path("mine.csv").write_text(as_csv(), "utf-8")
    cells = [f"Cell {number}" for number in range(1, 20)]
    cells[7] = "What will Ann do?"
    Path("bigtom.csv").write_text(";".join(cells))
    rows = (f"Story {n},Where?,cup,box,cup,{split}" for n, split in enumerate(["test", "train"]))
    header = "story,question,option_a,option_b,answer,split"
    Path("my-questions.csv").write_text("\n".join([header, *rows]))
    width = agents.load(tiny).sites["residual.2"].width
    safetensors.numpy.save_file({"2": np.ones(width, np.float32)}, "mine.safetensors")


@cache
def help_of(command):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), pytest.raises(SystemExit) as stop:
        main([*command.split(), "--help"])
    assert stop.value.code == 0, command
    return printed.getvalue()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_flags_and_links_exist(page):
    text = page.read_text("utf-8")
    for line in re.findall(r"`relay ([a-z][^`]*)`", text):
        for flag in re.findall(r"--[a-z-]+", line):
            assert flag in help_of(command_of(line.split())), line
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_lists_only_flags_that_exist():
    text = (ROOT / "docs" / "commands.md").read_text("utf-8")
    listed = set(re.findall(r"^\| `([^`]+)`", text, re.MULTILINE))
    offered = " ".join(map(help_of, COMMANDS))
    positional = {"FILE", "FOLDER", "OTHERS"}
    assert {flag for flag in listed if flag not in offered} == positional


def test_every_command_is_in_the_list_of_commands():
    text = (ROOT / "docs" / "runs.md").read_text("utf-8")
    assert [name for name in COMMANDS if f"relay {name}" not in text] == []


def test_the_generated_pages_are_up_to_date():
    pages = runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]()
    stale = [
        name for name, text in pages.items() if (ROOT / "docs" / name).read_text("utf-8") != text
    ]
    assert stale == [], "run `make docs`"


def test_the_tutorials_notebook_runs_in_a_kernel(tiny, tmp_path):
    notebook = nbformat.read(TUTORIAL.with_suffix(".ipynb"), 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace('"tuned"', f"{tiny!r}, frames=1, frame_size=64")
        cell.source = cell.source.replace("episodes=8", "episodes=2")
    kernel = nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    last = [cell for cell in kernel.execute().cells if cell.cell_type == "code"][-1]
    assert "write not crossed" in last.outputs[0].text
    assert "My first steering" in (tmp_path / "runs/tutorial/report.html").read_text("utf-8")
