"""Sending a finished run to wandb. The folder is the record; wandb is a view of it."""

import json
import os
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from relay_runs.folder import Run
from relay_runs.progress import say
from relay_runs.report import Media, Report

TABLE_ROWS = 10_000  # wandb cuts a longer table without a word
_TRACES = ("actions", "decisions")


def send(run: Run, report: Report) -> None:
    """A failure is reported and goes no further, since the results are already on disk."""
    try:
        _send(run, report)
    except Exception as error:
        say(
            f"wandb failed: {error}\nThe results are safe in {run.path}. "
            f"Send them later with: relay report {run.path} --wandb"
        )


def _send(run: Run, report: Report) -> None:
    import wandb

    with wandb.init(
        project=os.environ.get("WANDB_PROJECT", "relay-chain"),
        name=os.environ.get("WANDB_NAME", run.path.resolve().name),
        job_type=run.config["command"],
        config=run.config,
        dir=run.path,
    ) as session:
        logged: dict[str, Any] = dict(_numbers(report.summary))
        for block in report.blocks:
            if not isinstance(block, Media):
                table = wandb.Table(list(block.columns), [list(row) for row in block.rows])
                logged[f"tables/{block.title}"] = table
            elif block.is_clip:
                video = wandb.Video(str(block.path), caption=block.title, format="mp4")
                logged[f"clips/{block.path.stem}"] = video
            else:
                logged[f"figures/{block.path.stem}"] = wandb.Image(
                    str(block.path), caption=block.title
                )
        rows, part = run.rows(), 1
        while batch := list(islice(rows, TABLE_ROWS)):
            columns: list[Any] = list({n: None for row in batch for n in row if n not in _TRACES})
            data = [[_cell(row.get(name)) for name in columns] for row in batch]
            logged["rows" if part == 1 else f"rows_{part}"] = wandb.Table(columns, data)
            part += 1
        session.log(logged)


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def _numbers(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            yield prefix + name, value
