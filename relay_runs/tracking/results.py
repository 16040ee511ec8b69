"""What goes to wandb once a run has its report: numbers, tables, figures, clips and files."""

import hashlib
import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from relay_runs.folder import Row, Run
from relay_runs.nesting import full_name, own_files
from relay_runs.report import Media, Report
from relay_runs.sheets import sheet, slug, unique
from relay_runs.tracking.connection import in_sweep

TABLE_ROWS = 10_000  # wandb cuts a longer table without a word
CLIP_ROWS = 48

ClipWriter = Callable[[Row, Path], bool]
"""Writes a row's clip to a path, and says whether it could."""

_TRACES = ("actions", "decisions", "prompts")


@dataclass(frozen=True)
class Results:
    report: Report
    clip: ClipWriter | None

    def digest(self, run: Run) -> str:
        """It changes when there is something new to send."""
        sizes = {file.name: file.stat().st_size for file in sorted(run.path.glob("*.jsonl"))}
        page = file.read_bytes() if (file := run.path / "report.html").is_file() else b""
        said = json.dumps([sizes, self.report.summarised()], default=str)
        return hashlib.sha256(said.encode() + page).hexdigest()[:16]

    def send(self, session: Any, run: Run, notes: bool) -> None:
        import wandb

        figures = dict(numbers(self.report.summary))
        session.summary.update(figures)
        if in_sweep():
            session.log(figures)  # a sweep's metric must have been logged
        if notes:
            session.notes = "\n".join(self.report.statements)
        with tempfile.TemporaryDirectory() as scratch:
            clips, rollouts = self._rollouts(wandb, run, Path(scratch))
            logged = _blocks(wandb, self.report) | dict(_row_tables(wandb, run, clips))
            if rollouts:
                logged["rollouts"] = _table(wandb, *_columns_and_lines(rollouts))
            if (page := run.path / "report.html").is_file():
                logged["report"] = wandb.Html(page.read_text("utf-8"), inject=False)
            session.log(logged)
        for kind, paths in _artifacts(run).items():
            name = f"{slug(full_name(run))}-{kind}"
            artifact = wandb.Artifact(name, kind, metadata={"agents": run.config["agents"]})
            for path in paths:
                artifact.add_file(str(path), path.relative_to(run.path).as_posix())
            session.log_artifact(artifact)

    def _rollouts(self, wandb: Any, run: Run, folder: Path) -> tuple[dict[int, Path], list[Row]]:
        """Clips by row number, and a line for each kind of episode, with the first of that kind."""
        specs = {episode.name: episode.spec for episode in self.report.episodes}
        firsts: dict[tuple[Any, ...], tuple[int, Row]] = {}
        counts: Counter[tuple[Any, ...]] = Counter()
        for number, row in enumerate(run.rows() if specs else ()):
            if row.get("episode") in specs and "actions" in row:
                spec = specs[row["episode"]]
                fields = ["condition", "outcome"]
                fields += [spec.group_by] if spec and spec.group_by else []
                kind = tuple((name, row.get(name)) for name in fields)
                counts[kind] += 1
                firsts.setdefault(kind, (number, row))
        clips = {}
        for number, row in islice(_covering(list(firsts.values())), CLIP_ROWS):
            if self.clip and self.clip(row, path := folder / f"{number}.mp4"):
                clips[number] = path
        return clips, [
            dict(kind, episodes=counts[kind], example=row["episode"])
            | {"return": row.get("return"), "clip": _video(wandb, clips.get(number))}
            | _last_chain(row)
            for kind, (number, row) in firsts.items()
        ]


def _covering(examples: list[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
    """Each time, one whose outcome has had the fewest turns; among those, whose condition has."""
    outcomes: Counter[Any] = Counter()
    conditions: Counter[Any] = Counter()
    while examples:
        turns = [(outcomes[r.get("outcome")], conditions[r.get("condition")]) for _, r in examples]
        number, row = examples.pop(turns.index(min(turns)))
        outcomes[row.get("outcome")] += 1
        conditions[row.get("condition")] += 1
        yield number, row


def _last_chain(row: Row) -> Row:
    chains = [made["reasoning"] for made in row.get("decisions", ()) if "reasoning" in made]
    return {"reasoning": chains[-1]} if chains else {}


def _video(wandb: Any, path: Path | None) -> Any:
    return wandb.Video(str(path), format="mp4") if path else None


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


def _columns_and_lines(rows: list[Row]) -> tuple[list[str], list[list[Any]]]:
    columns = list({name: None for row in rows for name in row if name not in _TRACES})
    return columns, [[_cell(row.get(name)) for name in columns] for row in rows]


def _row_tables(wandb: Any, run: Run, clips: Mapping[int, Path]) -> Iterator[tuple[str, Any]]:
    for table in sorted({file.stem for file in run.path.glob("[!.]*.jsonl")} - {"curve"}):
        rows, first = run.rows(table), 0
        while batch := list(islice(rows, TABLE_ROWS)):
            columns, data = _columns_and_lines(batch)
            if table == "rows" and any(0 <= n - first < len(batch) for n in clips):
                columns.append(unique("clip", columns))
                for number, line in enumerate(data, first):
                    line.append(_video(wandb, clips.get(number)))
            part = f"_{first // TABLE_ROWS + 1}" if first else ""
            yield table + part, _table(wandb, columns, data)
            first += len(batch)


def _artifacts(run: Run) -> dict[str, list[Path]]:
    """Laid out as in the run folder, so that a download serves as --probes or --agent."""
    files = own_files(run)
    arrays = [file for file in files if file.suffix == ".safetensors"]
    models = [file for file in arrays if file.stem in ("policy", "adapter_model")]
    adapters = {file.parent for file in models if file.stem == "adapter_model"}
    configs = [
        file
        for file in files
        if file.parent in adapters and file.suffix == ".json" and file.name != "summary.json"
    ]
    probes = [
        file
        for file in arrays
        if file.stem.startswith(("probes", "bridge"))
        or file.relative_to(run.path).parts[0] == "probes"
    ]
    by_type = {"probes": probes, "model": models + configs}
    return {kind: paths for kind, paths in by_type.items() if paths}


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def numbers(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Each number in nested dicts, under its keys joined by slashes."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float):
            yield f"{prefix}{name}", value
