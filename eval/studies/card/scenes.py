"""Scenes for the positive control: count, shape and colour, drawn here or read from CLEVR."""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from eval.studies.card.items import Item
from relay_env import InputError, Question, View
from relay_env.world import Frame
from relay_runs.files import user_path

SCENE_AXES = ("count", "shape", "colour")
_SIZE = 512
_PAINTS = {
    "red": (215, 40, 40),
    "green": (30, 150, 60),
    "blue": (40, 80, 220),
    "yellow": (245, 210, 30),
    "purple": (130, 50, 180),
}
_FLAT_SHAPES = ("circle", "square", "triangle")
_SOLIDS = ("cube", "sphere", "cylinder")
_CLEVR_COLOURS = ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow")

Thing = tuple[str, str]
"""A shape and a colour."""


@dataclass(frozen=True)
class _Scene:
    things: Sequence[Thing]
    picture: Callable[[], Frame]


def scene_items(count: int, seed: int, clevr: Path | None = None) -> list[Item]:
    """`count` scenes to fit probes on, and `count` to score. About half of the answers are Yes."""
    rng = random.Random(seed)
    if clevr is None:
        scenes = [_drawn(rng) for _ in range(2 * count)]
        shapes, colours = _FLAT_SHAPES, tuple(_PAINTS)
    else:
        scenes, shapes, colours = _from_clevr(clevr, 2 * count, rng), _SOLIDS, _CLEVR_COLOURS
    return [_item(number, scene, shapes, colours, rng) for number, scene in enumerate(scenes)]


def _item(
    number: int, scene: _Scene, shapes: Sequence[str], colours: Sequence[str], rng: random.Random
) -> Item:
    total = len(scene.things)
    facts = {
        "count": {f"exactly {n} objects": n == total for n in range(max(2, total - 2), total + 3)},
        "shape": {f"a {kind}": any(kind == shape for shape, _ in scene.things) for kind in shapes},
        "colour": {
            f"a {hue} object": any(hue == colour for _, colour in scene.things) for hue in colours
        },
    }
    questions, truth = {}, {}
    for axis, claims in facts.items():
        wanted = rng.random() < 0.5
        claim = rng.choice([text for text in claims if claims[text] == wanted] or list(claims))
        statements = (f"The picture does not show {claim}.", f"The picture shows {claim}.")
        questions[axis] = Question(f"Does the picture show {claim}?", axis, statements=statements)
        truth[axis] = claims[claim]
    name, split = f"scene-{number}", ("probe", "evaluation")[number % 2]

    def clip() -> list[View]:
        return [View(scene.picture(), _resized, truth, pinned=True)]

    return Item("viewer", clip, {"case": name, "base": name}, name, number, split, questions, truth)


def _resized(frame: Frame, size: int) -> Frame:
    return np.asarray(Image.fromarray(frame).resize((size, size), Image.Resampling.LANCZOS))


def _drawn(rng: random.Random) -> _Scene:
    shapes = rng.sample(_FLAT_SHAPES, 2)  # one shape is always absent, so that No can be right
    things = [(rng.choice(shapes), rng.choice(list(_PAINTS))) for _ in range(rng.randint(2, 4))]
    return _Scene(things, partial(_paint, things, rng.sample(range(9), len(things))))


def _paint(things: Sequence[Thing], spots: Sequence[int]) -> Frame:
    picture = Image.new("RGB", (_SIZE, _SIZE), (235, 235, 235))
    pen, radius = ImageDraw.Draw(picture), 0.13 * _SIZE
    for (shape, colour), spot in zip(things, spots, strict=True):
        centre = [(index + 0.5) * _SIZE / 3 for index in divmod(spot, 3)]
        if shape == "circle":
            pen.circle(centre, 0.9 * radius, _PAINTS[colour])
        else:
            sides = 4 if shape == "square" else 3
            pen.regular_polygon((*centre, radius), sides, fill=_PAINTS[colour])
    return np.asarray(picture)


def _from_clevr(folder: Path, count: int, rng: random.Random) -> list[_Scene]:
    """The layout of the CLEVR v1.0 download: scenes/CLEVR_val_scenes.json and images/val/."""
    folder = user_path(folder)
    listed = [folder / "scenes" / f"CLEVR_{split}_scenes.json" for split in ("val", "train")]
    if (file := next((file for file in listed if file.is_file()), None)) is None:
        raise InputError(f"{folder} is no CLEVR folder: it has no {listed[0].relative_to(folder)}")
    images = folder / "images" / file.name.split("_")[1]
    try:
        scenes = list(_listed(json.loads(file.read_bytes())["scenes"], images))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is not a list of CLEVR scenes: {error!r}") from None
    if len(scenes) < count:
        raise InputError(
            f"{count} CLEVR scenes are needed, and {images} has pictures for {len(scenes)}; lower "
            "--scenes"
        )
    return rng.sample(scenes, count)


def _listed(scenes: list[dict[str, Any]], images: Path) -> Iterator[_Scene]:
    for scene in scenes:
        if (file := images / Path(scene["image_filename"]).name).is_file():
            things = [(thing["shape"], thing["color"]) for thing in scene["objects"]]
            yield _Scene(things, partial(_opened, file))


def _opened(file: Path) -> Frame:
    try:
        with Image.open(file) as picture:
            return np.asarray(picture.convert("RGB"))
    except OSError as error:
        raise InputError(f"cannot read the picture {file}: {error}") from None
