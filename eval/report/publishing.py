"""Writing a run's report from what its folder holds, and sending it to wandb."""

import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

from agents import NO_EDIT
from eval.commands import REPORTS
from eval.core.splits import LEFT_OUT
from eval.report import viewer
from eval.report.glossary import glossary
from eval.report.kept import keep, kept_report
from eval.report.language import language
from eval.report.page import Page
from eval.report.replay import is_episode, side_by_side
from relay_env import InputError
from relay_env.stories.files import CLEAN_FILE
from relay_runs import tracking
from relay_runs.folder import Row, Run, locked
from relay_runs.nesting import group_of, nested_runs
from relay_runs.page import save_report
from relay_runs.progress import say
from relay_runs.report import Media, Report
from relay_runs.sheets import slug
from relay_runs.video import write_video

_NO_ROWS = ("curve.jsonl", CLEAN_FILE)
# The fields that name a row, in one study or another.
_NAMING = (
    *("episode", "case", "pair", "wiring", "model", "site", "unit", "folder"),
    *("agent", "control", "axis", "variant", "condition"),
    *("question", "twin", "flipped", "rotation"),
)


@contextmanager
def reading(run: Run) -> Iterator[None]:
    """A field that a damaged folder lacks is bad input, and so is a row that stands twice."""
    for file in sorted(run.path.glob("[!.]*.jsonl")):
        if file.name not in _NO_ROWS and (first := next(run.rows(file.stem), None)):
            key = sorted(_NAMING, key=lambda name: name not in first)
            deque(run.rows(file.stem, key), maxlen=0)
    try:
        yield
    except KeyError as error:
        raise InputError(f"the config or a row in {run.path} lacks the field {error}") from error


def build_report(run: Run, report: Callable[[Page], None] | None = None) -> Report:
    """The report of any run, with what every page has. Only its figures and clips are written."""
    if (command := run.config["command"]) not in REPORTS:
        raise InputError(f"this release has no report for `relay {command}`")
    page = Page(run)
    (report or resolve_name(f"eval.{REPORTS[command]}"))(page)
    language(page)
    for warning in run.warnings():
        (page.say if warning.endswith(LEFT_OUT) else page.warn)(warning)
    # Only a world that the report has used is looked at, as a run may have none.
    world = page.episodes[0].spec if page.episodes else vars(page).get("world")
    page.terms = glossary(world) | page.terms
    page.setting = page.setting or (world.briefing if world else "")
    return page


def publish(
    run: Run,
    wandb: bool = False,
    episodes: Sequence[str] = (),
    report: Callable[[Page], None] | None = None,
) -> Report:
    """Write report.html, summary.json, and the tables, figures and clips into the run's folder.

    Args:
        run: What a study returned.
        wandb: Also send wandb whatever it lacks of the run, and of any runs inside it.
        episodes: Names of episodes that the replay viewer must hold.
        report: Fills the page in place of the command's own report. The folder keeps what it
            wrote, and shows that again for as long as the rows stay the same.
    """
    with locked(run.path), reading(run):
        kept = None if report else kept_report(run, custom=True)
        if kept and not episodes:
            built, replays = kept.report, kept.replays
        else:
            built = build_report(run, report)
            replays = viewer.replays(run, built.episodes, episodes)
            built = kept.report if kept else built
            keep(run, built, replays, custom=bool(report or kept))
        save_report(run, built, replays)
    if wandb:
        send(run, built, group_of(run))
    return built


def send(run: Run, built: Report | None, group: str | None) -> bool:
    """Sends a run and those inside it. After a failure the rest would only fail as slowly."""
    for part in (run, *nested_runs(run)):
        report = built if built and part is run else _built_if_possible(part)
        clip = _Clips(part, report).write
        if not tracking.send(part, report, group=group, clip=clip, resend=run.path):
            return False
    return True


def _built_if_possible(run: Run) -> Report:
    try:
        return publish(run)
    except (InputError, OSError) as error:
        say(f"{run.path} goes to wandb without a report: {error}")
        return Report(run.path.name)


class _Clips:
    """The clips of wandb's tables. An edited episode has the same one with no edit on its left."""

    def __init__(self, run: Run, report: Report) -> None:
        self._run = run
        self._episodes = {episode.name: episode for episode in report.episodes}
        self._drawn = {
            (block.path.stem, condition): block.path
            for block in report.blocks
            if isinstance(block, Media) and block.is_clip
            for condition in block.labels
        }

    @cached_property
    def _unedited(self) -> dict[str, Row]:
        rows = filter(is_episode, self._run.rows())
        return {row["episode"]: row for row in rows if row["condition"] == NO_EDIT.name}

    def write(self, row: Row, path: Path) -> bool:
        if not is_episode(row) or (name := row["episode"]) not in self._episodes:
            return False
        edited = row.get("edit") or any(decision.get("edited") for decision in row["decisions"])
        if not edited and (drawn := self._drawn.get((slug(name), row["condition"]))):
            shutil.copy(drawn, path)  # drawing clips is most of what wandb costs
            return True
        plain = self._unedited.get(name, row) if edited else row
        rows = [row] if plain == row else [plain, row]
        try:
            write_video(path, side_by_side(self._episodes[name], rows))
        except InputError:
            return False
        return True
