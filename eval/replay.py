"""Replaying rows as pictures. A row's actions and its episode are all that is needed."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from relay_env import Episode, InputError
from relay_env.world import Frame
from relay_runs.folder import Row

SIZE = 256
_CAPTION, _GAP, _END_PAUSE = 62, 8, 6


def side_by_side(episode: Episode, rows: Sequence[Row]) -> list[Frame]:
    """One column for each row: a caption, the observer's view, and the agent's own."""
    columns = [list(_column(episode, row)) for row in rows]
    steps = max(map(len, columns)) + _END_PAUSE
    return [
        np.hstack([column[min(step, len(column) - 1)] for column in columns])
        for step in range(steps)
    ]


def _column(episode: Episode, row: Row) -> Iterator[Frame]:
    world, role, total = episode.start(), row["role"], 0.0
    decisions = {one["step"]: one for one in row["decisions"] if one["role"] == role}
    for step, joint in enumerate([*row["actions"], None]):
        if bool(world.agents) == (joint is None):
            raise InputError(f"the actions of episode {row['episode']} do not replay in its world")
        status = row["outcome"].replace("_", " ") if joint is None else _said(decisions.get(step))
        lines = row["condition"], f"step {step}    return {total:+.2f}", status
        yield _panel(lines, world.view(role, fog=False).pixels(SIZE), world.view(role).pixels(SIZE))
        if joint is not None:
            total += world.step(dict(zip(world.agents, joint, strict=True)))[1][role]


def _said(decision: Row | None) -> str:
    if decision is None:
        return ""
    margin = f" ({decision['margin']:+.1f})" if "margin" in decision else ""
    if decision["label"] is None:
        return f"takes action {decision['choice']}"
    words = ("No", "Yes")
    return f"says {words[decision['choice']]}{margin}; right: {words[decision['label']]}"


def _panel(lines: Sequence[str], observer: Frame, own: Frame) -> Frame:
    panel = Image.new("RGB", (SIZE + _GAP, _CAPTION + 2 * (SIZE + _GAP)), "white")
    pen = ImageDraw.Draw(panel)
    for number, line in enumerate(lines):
        font = ImageFont.load_default(14 if number else 17)
        pen.text((_GAP // 2, 2 + 20 * number), line, fill="black", font=font)
    for number, frame in enumerate((observer, own)):
        panel.paste(Image.fromarray(frame), (_GAP // 2, _CAPTION + number * (SIZE + _GAP)))
    return np.asarray(panel)
