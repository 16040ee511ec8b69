"""What a command imports decides how soon it starts."""

import json
import subprocess
import sys

from eval.commands import COMMANDS

PROGRAM = """
import json, sys
from relay_cli.main import main

loaded = {}
for line in sys.argv[1:]:
    try:
        status = main(line.split())
    except SystemExit as stop:
        status = stop.code
    assert status == 0, line
    loaded[line] = sorted({name.partition(".")[0] for name in sys.modules})
print(json.dumps(loaded))
"""
MODELS = {"torch", "transformers", "sklearn", "wandb", "openai", "datasets"}
OTHERS = {"numba", "pygame", "scipy", "pandas", "matplotlib", "pydantic"}


def test_help_loads_no_large_library_and_a_scripted_rollout_none_for_models(tmp_path):
    helps = [f"{name} --help" for name in COMMANDS]
    rollout = "rollout --agent random --episodes 2 --out run"
    command = [sys.executable, "-c", PROGRAM, *helps, rollout]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    loaded = json.loads(printed.splitlines()[-1])
    for line in helps:
        assert set(loaded[line]) & (MODELS | OTHERS) == set(), line
    assert set(loaded[rollout]) & MODELS == set()
    assert "numba" in loaded[rollout] and (tmp_path / "run" / "report.html").exists()
