"""Saving a report as summary.json and as one page that works offline."""

import base64
import json
from importlib.resources import files

import jinja2

from relay_runs.files import write_bytes, write_json
from relay_runs.folder import FORMAT_VERSION, Run
from relay_runs.report import Media, Report


def _embedded(media: Media) -> str:
    kind = "video/mp4" if media.is_clip else "image/png"
    return f"data:{kind};base64,{base64.b64encode(media.path.read_bytes()).decode()}"


def save_report(run: Run, report: Report) -> None:
    summary = {"format_version": FORMAT_VERSION, **report.summary, "findings": report.findings}
    write_json(run.path / "summary.json", summary)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(
        files("relay_runs").joinpath("page.html.jinja").read_text("utf-8")
    )
    page = template.render(
        report=report, embedded=_embedded, config=json.dumps(run.config, indent=2)
    )
    write_bytes(run.path / "report.html", page.encode(errors="replace"))
