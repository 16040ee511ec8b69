"""The games through the `relay` command, in process."""

import json
from pathlib import Path

from tests.reviewed import relay

EXAMPLES = Path(__file__).parents[2] / "examples"


def summary(folder, *arguments):
    assert relay(*arguments, "--out", folder) == 0
    return json.loads((folder / "summary.json").read_text())


def rollout(folder, world, episodes, *arguments):
    options = ("--world", world, "--episodes", episodes, "--batch-size", 1000, *arguments)
    return summary(folder, "rollout", *options)


def rows(folder, condition="none"):
    every = map(json.loads, (folder / "rows.jsonl").read_text().splitlines())
    return [row for row in every if row["condition"] == condition]


def values(figures, groups, measure):
    return [figures[group].get(measure, {}).get("value") for group in groups]
