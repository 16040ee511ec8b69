"""Sending a finished run to wandb. The folder is the record; wandb is a view of it."""

import json
import os
import secrets
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from relay_runs.folder import Row, Run
from relay_runs.nesting import outermost, own_files
from relay_runs.progress import say
from relay_runs.report import Media, Report
from relay_runs.sheets import sheet, slug, unique

TABLE_ROWS = 10_000  # wandb cuts a longer table without a word
CLIP_ROWS = 48
"""Rows that get a clip: those of the first episodes, under all their conditions."""
START_SECONDS, UPLOAD_SECONDS = 60, 900

Clip = Callable[[Row, Path], bool]
"""Writes a row's clip to a path, and says whether it could."""

_TRACES = ("actions", "decisions", "prompts")


def send(
    run: Run,
    report: Report,
    *,
    group: str | None = None,
    clip: Clip | None = None,
    resend: Path | None = None,
) -> bool:
    """A failure is reported and goes no further, since the results are already on disk."""
    try:
        _send(run, report, group, clip)
    except Exception as error:
        folder = resend or run.path
        say(
            f"wandb failed: {error}\nThe results are safe in {folder}. "
            f"Send them later with: relay report {shlex.quote(str(folder))} --wandb"
        )
        return False
    return True


def _send(run: Run, report: Report, group: str | None, clip: Clip | None) -> None:
    import wandb

    given = wandb.setup().settings
    # With no key, `init` would wait at a prompt, and a finished job would never end.
    if given.mode in ("online", "shared", "run") and not wandb.login(prompt=False, verify=False):
        raise RuntimeError("there is no API key; run `wandb login`, or set WANDB_MODE=offline")
    settings = wandb.Settings(
        init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", START_SECONDS)),
        finish_timeout=given.finish_timeout or UPLOAD_SECONDS,
        finish_timeout_raises=True,
        console="off",
        x_disable_stats=True,  # they would describe the upload, and not the run
    )
    inside = run.path.resolve().relative_to(outermost(run).path.resolve().parent)
    # One command may send several runs, and a sweep's own run has this id already.
    given_id = os.environ.get("WANDB_RUN_ID")
    with (
        tempfile.TemporaryDirectory() as scratch,
        wandb.init(
            id=f"{given_id[:48]}-{secrets.token_hex(4)}" if given_id else None,
            project=os.environ.get("WANDB_PROJECT", "relay-chain"),
            name=os.environ.get("WANDB_NAME", inside.as_posix()),
            group=group,
            job_type=run.config["command"],
            notes="\n".join(report.findings),
            config=run.config,
            dir=run.path,
            reinit="create_new",  # a caller's own wandb run goes on
            settings=settings,
        ) as session,
    ):
        _log_curves(session, run)
        clips = _clips(run, report, clip, Path(scratch)) if clip else {}
        if clips:
            say(f"wandb: the first episodes' {len(clips)} rows have a clip (at most {CLIP_ROWS})")
        logged = {**_blocks(wandb, report), **dict(_row_tables(wandb, run, clips))}
        if (page := run.path / "report.html").is_file():
            logged["report"] = wandb.Html(page.read_text("utf-8"), inject=False)
        session.log(logged)
        session.summary.update(dict(_numbers(report.summary)))
        for kind, paths in _artifacts(run).items():
            name = f"{slug(inside.as_posix())}-{kind}"
            artifact = wandb.Artifact(name, kind, metadata={"agents": run.config["agents"]})
            for path in paths:
                artifact.add_file(str(path), path.relative_to(run.path).as_posix())
            session.log_artifact(artifact)


def _log_curves(session: Any, run: Run) -> None:
    # A resumed run redoes the steps after its checkpoint, and the later row counts.
    points = {row["step"]: row for row in run.rows("curve")}
    if points:
        session.define_metric("curve/*", step_metric="curve/step")
    for step in sorted(points):
        session.log(dict(_numbers(points[step], "curve/")))


def _blocks(wandb: Any, report: Report) -> dict[str, Any]:
    logged: dict[str, Any] = {}
    for block in report.blocks:
        if not isinstance(block, Media):
            key, value = f"tables/{slug(block.title).lower()}", _table(wandb, *sheet(block))
        elif block.is_clip:
            key = f"clips/{block.path.stem}"
            value = wandb.Video(str(block.path), caption=block.title, format="mp4")
        else:
            key = f"figures/{block.path.stem}"
            value = wandb.Image(str(block.path), caption=block.title)
        logged[unique(key, list(logged))] = value
    return logged


def _table(wandb: Any, columns: list[str], rows: list[list[Any]]) -> Any:
    """wandb refuses a column that mixes types, so such a column becomes text."""
    for index in range(len(columns)):
        kinds = {type(row[index]) for row in rows} - {type(None)}
        if len(kinds) > 1 and kinds != {int, float}:
            for row in rows:
                row[index] = None if row[index] is None else str(row[index])
    return wandb.Table(columns, rows)


def _clips(run: Run, report: Report, clip: Clip, folder: Path) -> dict[int, Path]:
    """By row number. An episode's rows lie far apart where baselines were played afterwards."""
    order = {one.name: place for place, one in enumerate(report.episodes[:CLIP_ROWS])}
    early = [(n, row) for n, row in enumerate(run.rows()) if row.get("episode") in order]
    early.sort(key=lambda pair: order[pair[1]["episode"]])
    found = {n: folder / f"{n}.mp4" for n, _ in early[:CLIP_ROWS]}
    return {n: found[n] for n, row in early[:CLIP_ROWS] if clip(row, found[n])}


def _row_tables(wandb: Any, run: Run, clips: Mapping[int, Path]) -> Iterator[tuple[str, Any]]:
    for table in sorted({one.stem for one in run.path.glob("[!.]*.jsonl")} - {"curve"}):
        rows, first = run.rows(table), 0
        while batch := list(islice(rows, TABLE_ROWS)):
            columns = list({name: None for row in batch for name in row if name not in _TRACES})
            data = [[_cell(row.get(name)) for name in columns] for row in batch]
            if table == "rows" and any(0 <= n - first < len(batch) for n in clips):
                columns.append(unique("clip", columns))
                for number, line in enumerate(data, first):
                    path = clips.get(number)
                    line.append(wandb.Video(str(path), format="mp4") if path else None)
            part = f"_{first // TABLE_ROWS + 1}" if first else ""
            yield table + part, _table(wandb, columns, data)
            first += len(batch)


def _artifacts(run: Run) -> dict[str, list[Path]]:
    """Laid out as in the run folder, so that a download serves as --probes or --agent."""
    files = own_files(run)
    arrays = [one for one in files if one.suffix == ".safetensors"]
    models = [one for one in arrays if one.stem in ("policy", "adapter_model")]
    adapters = {one.parent for one in models if one.stem == "adapter_model"}
    configs = [
        one
        for one in files
        if one.parent in adapters and one.suffix == ".json" and one.name != "summary.json"
    ]
    probes = [
        one
        for one in arrays
        if one.stem.startswith(("probes", "bridge"))
        or one.relative_to(run.path).parts[0] == "probes"
    ]
    found = {"probes": probes, "model": models + configs}
    return {kind: paths for kind, paths in found.items() if paths}


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def _numbers(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            yield f"{prefix}{name}", value
