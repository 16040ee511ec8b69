"""Saving a report: summary.json, its tables as CSV and LaTeX, and one page that works offline."""

import base64
import json
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from relay_runs.cells import footnotes, text_of
from relay_runs.files import write_bytes, write_json
from relay_runs.folder import FORMAT_VERSION, Run
from relay_runs.report import FIRST_CAVEATS, Report, Table
from relay_runs.sheets import as_csv, as_latex, slug, unique
from relay_runs.terms import Terms


def _address(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _embedded(path: Path) -> str:
    return _address("video/mp4" if path.suffix == ".mp4" else "image/png", path.read_bytes())


def _source(name: str) -> str:
    return files("relay_runs").joinpath(name).read_text("utf-8")


def _downloads(run: Run, report: Report) -> Iterator[dict[str, str]]:
    """Writes the tables' files. Gives, for each block, the address of each file for papers."""
    names: list[str] = []
    for block in report.blocks:
        if isinstance(block, Table):
            names.append(name := unique(slug(block.title).lower(), names))
            contents = {f"{name}.csv": as_csv(block), f"{name}.tex": as_latex(block)}
            for file, content in contents.items():
                write_bytes(run.path / "tables" / file, content)
            yield {file: _address("text/plain", content) for file, content in contents.items()}
        elif (pdf := block.path.with_suffix(".pdf")).is_file():
            yield {pdf.name: _address("application/pdf", pdf.read_bytes())}
        else:
            yield {}


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html.jinja")


def save_report(run: Run, report: Report, replays: Mapping[str, Any] | None = None) -> None:
    """`replays` is the data of the replay viewer; viewer.js describes it."""
    write_json(run.path / "summary.json", {"format_version": FORMAT_VERSION, **report.summarised()})
    page = _template().render(
        report=report,
        blocks=list(zip(report.blocks, _downloads(run, report), strict=True)),
        replays=replays and {**replays, "titles": report.titles},
        first_caveats=FIRST_CAVEATS,
        text_of=text_of,
        footnotes=footnotes,
        terms=Terms(report.terms),
        embedded=_embedded,
        source=_source,
        config=json.dumps(run.config, indent=2),
    )
    write_bytes(run.path / "report.html", page.encode(errors="replace"))
