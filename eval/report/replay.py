"""Replaying rows. A row's actions and its episode are all that is needed."""

import math
from collections.abc import Container, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from agents.protocol import CONTROLS
from agents.runner import UNANSWERED
from eval.report.page import Page
from relay_env import Episode, InputError, Question, View, World, WorldSpec
from relay_env.outside.world import ENDINGS
from relay_env.world import Frame
from relay_runs.files import replacing
from relay_runs.folder import Row
from relay_runs.report import Media
from relay_runs.sheets import slug
from relay_runs.video import write_video

SIZE = 256
MOST_FRAMES = 300
_CAPTION, _GAUGE, _GAP, _END_PAUSE = 62, 40, 8, 6
_FALSE, _TRUE = "#d55e00", "#0072b2"
_FIELDS = {"episode", "condition", "outcome", "return", "role", "actions", "decisions"}


class Step(NamedTuple):
    """The world before a step, what each role does in it (nothing at the end), and the return.
    `rewards` are every role's for the step before."""

    step: int
    world: World
    actions: dict[str, int]
    total: float
    rewards: dict[str, float]


def is_episode(row: Row) -> bool:
    """Whether the row has the fields that the runner writes."""
    return row.keys() >= _FIELDS


def replayed(episode: Episode, row: Row) -> Iterator[Step]:
    """One world is stepped throughout, so use each Step before asking for the next."""
    world, role, total, outcome = episode.start(), row["role"], 0.0, None
    rewards: dict[str, float] = {}
    refusal = InputError(f"the actions of episode {row['episode']} do not replay in its world")
    for step, joint in enumerate(row["actions"]):
        if len(joint) != len(world.agents):
            raise refusal
        actions = dict(zip(world.agents, joint, strict=True))
        yield Step(step, world, actions, total, rewards)
        _, rewards, _, _, infos = world.step(actions)
        total, outcome = total + rewards[role], infos[role].get("outcome")
    same_return = row["return"] is None or math.isclose(total, row["return"], abs_tol=1e-6)
    same_outcome = row["outcome"] in (outcome, UNANSWERED) or {row["outcome"], outcome} <= ENDINGS
    if world.agents or not (same_outcome and same_return):
        raise refusal
    yield Step(len(row["actions"]), world, {}, total, rewards)


def questions(now: Step, role: str) -> list[tuple[Question, Sequence[int], bool]]:
    """What may be asked now, at each level of control: the actions, and whether it has a label."""
    turns = [now.world.turn(role, control) for control in CONTROLS]
    labels = now.world.labels(role)
    return [(t.question, t.actions, t.question.label in labels) for t in turns if t.question]


def question_of(
    asked: Sequence[tuple[Question, Sequence[int], bool]], decision: Row, action: int
) -> Question | None:
    """Which of the `questions` a decision answered. Rows do not say, but only one fits."""
    choice, labelled = decision["choice"], decision["label"] is not None
    for question, actions, has_label in asked:
        if has_label == labelled and action in actions[choice : choice + 1]:
            return question
    return None


def picture(view: View, size: int) -> Frame:
    """A square picture, also where the world draws another shape."""
    frame = view.pixels(size)
    if frame.shape[:2] == (size, size):
        return frame
    return np.asarray(ImageOps.pad(Image.fromarray(frame), (size, size)))


def side_by_side(episode: Episode, rows: Sequence[Row]) -> Iterator[Frame]:
    """One column for each row: a caption, the observer's view, and the agent's own.

    If any row has a probe's readings, a gauge under each column shows the latest one. An
    episode of more than MOST_FRAMES steps is shown at evenly spaced steps.
    """
    scale = _largest_reading(rows)
    last = max(len(row["actions"]) for row in rows)
    shown = set(np.linspace(0, last, min(last + 1, MOST_FRAMES)).round().astype(int).tolist())
    columns = [_column(episode, row, shown, scale) for row in rows]
    panels: list[Any] = [None] * len(rows)
    for _ in range(len(shown) + _END_PAUSE):
        panels = [next(column, panel) for column, panel in zip(columns, panels, strict=True)]
        yield np.hstack(panels)


def picture_key(world: WorldSpec | None) -> str:
    """What each thing in the world's frames stands for."""
    things = world.picture_key.items() if world else ()
    return " ".join(f"{thing.capitalize()}: {meaning}." for thing, meaning in things)


def clip(
    page: Page, title: str, name: str, episode: Episode, rows: Sequence[Row], note: str
) -> None:
    """Adds the rows side by side, as the file `name` among the clips, with a PNG of its end."""
    path = page.run.path / "clips" / f"{slug(name)}.mp4"
    titled = [{**row, "condition": page.title_of(row["condition"])} for row in rows]
    write_video(path, _keeping_last(side_by_side(episode, titled), path.with_suffix(".png")))
    note = f"Above, the observer's view; below, the agent's. {note} {picture_key(episode.spec)}"
    if _largest_reading(rows) is not None:
        note += " The bar is the probe's latest reading, after any edit: 0 is false, 1 true."
    page.blocks.append(Media(title, path, note, labels=[row["condition"] for row in rows]))


def _keeping_last(frames: Iterator[Frame], still: Path) -> Iterator[Frame]:
    for frame in frames:
        yield frame
    with replacing(still) as scratch:
        Image.fromarray(frame).save(scratch)


def _largest_reading(rows: Sequence[Row]) -> float | None:
    made = (decision for row in rows for decision in row["decisions"])
    return max(
        (abs(decision["reading"] - 0.5) for decision in made if "reading" in decision), default=None
    )


def _column(
    episode: Episode, row: Row, shown: Container[int], scale: float | None
) -> Iterator[Frame]:
    role, reading = row["role"], None
    decisions = {made["step"]: made for made in row["decisions"] if made["role"] == role}
    for now in replayed(episode, row):
        if decision := decisions.get(now.step):
            reading = decision.get("reading")
        if now.actions and now.step not in shown:
            continue
        status = "" if now.actions else row["outcome"].replace("_", " ")
        if decision:
            status = _said(decision, question_of(questions(now, role), decision, now.actions[role]))
        lines = row["condition"], f"step {now.step}    return {now.total:+z.2f}", status
        panel = _panel(lines, [picture(now.world.view(role, fog), SIZE) for fog in (False, True)])
        yield panel if scale is None else np.vstack([panel, _gauge(reading, scale)])


def _said(decision: Row, question: Question | None) -> str:
    def option(number: int) -> str:
        return question.options[number] if question else f"option {number}"

    if decision["label"] is None:
        return f"chooses {option(decision['choice'])}"
    margin = f" ({decision['margin']:+z.1f})" if "margin" in decision else ""
    return f"says {option(decision['choice'])}{margin}; expert: {option(int(decision['label']))}"


@cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


@lru_cache(256)
def _written(line: str, size: int) -> Image.Image:
    """A line of a caption, as a mask. Most lines stay the same from frame to frame."""
    mask = Image.new("L", (SIZE + _GAP // 2, 2 * size))
    ImageDraw.Draw(mask).text((0, 0), line, fill=255, font=_font(size))
    return mask


def _panel(lines: Sequence[str], frames: Sequence[Frame]) -> Frame:
    panel = Image.new("RGB", (SIZE + _GAP, _CAPTION + 2 * (SIZE + _GAP)), "white")
    for number, line in enumerate(lines):
        panel.paste("black", (_GAP // 2, 2 + 20 * number), _written(line, 14 if number else 17))
    for number, frame in enumerate(frames):
        panel.paste(Image.fromarray(frame), (_GAP // 2, _CAPTION + number * (SIZE + _GAP)))
    return np.asarray(panel)


def _gauge(reading: float | None, scale: float) -> Frame:
    """A bar from the middle: to the right if the probe reads its label as true, above one half."""
    gauge = Image.new("RGB", (SIZE + _GAP, _GAUGE), "white")
    if reading is not None:
        pen, font = ImageDraw.Draw(gauge), _font(14)
        left, middle, right = _GAP // 2, (_GAP + SIZE) // 2, _GAP // 2 + SIZE
        pen.text((left, 0), "false", _FALSE, font)
        pen.text((middle, 0), f"probe reads {reading:z.1f}", "black", font, "ma")
        pen.text((right, 0), "true", _TRUE, font, "ra")
        pen.rectangle((left, 20, right, 34), "#e4e4e4")
        start, stop = sorted([middle, middle + (reading - 0.5) / (scale or 1) * SIZE / 2])
        pen.rectangle((start, 20, stop, 34), _TRUE if reading > 0.5 else _FALSE)
        pen.line((middle, 17, middle, 37), "black")
    return np.asarray(gauge)
