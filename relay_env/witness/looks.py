"""The looks of the witness world: colours, shapes, names and wordings, none of which matters.

Each split has its own looks, which mix the same colours and shapes in other ways, and its own
names. The new looks share no colour, shape, name or wording with any of those.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

from relay_env.chain.drawing import Colour
from relay_env.witness import codes as w
from relay_env.world import SPLITS, family_seed


@dataclass(frozen=True)
class Wording:
    """Sentences with a place for the traveller's `name`, the `toy`, and a `side`."""

    inside: str
    outside: str
    turned: str
    star: str
    toy: str


@dataclass(frozen=True)
class Look:
    """`figure` is the traveller's shape, `toy` the second object's, and `points` the star's."""

    wall: Colour
    floor: Colour
    light: Colour
    wood: Colour
    gates: tuple[Colour, Colour]
    star: Colour
    points: int
    coat: Colour
    figure: str
    paint: Colour
    toy: str
    wording: Wording
    name: str


PLAIN = Wording(
    *("{name} is in the hall.", "{name} is outside.", "{name} is in the hall, and looks away."),
    *("The star is in the {side} box.", "The {toy} is by the {side} box."),
)
_BRISK = Wording(
    *("{name} is here.", "{name} is away.", "{name} is here, facing the door."),
    *("The {side} box has the star.", "A {toy} lies near the {side} box."),
)
_SLOW = Wording(
    *("{name} stands in the hall.", "{name} waits in the yard.", "{name} has turned away."),
    *("The star lies in the {side} box.", "The {side} box has a {toy} beside it."),
)
_NEW = Wording(
    *("{name} is indoors.", "{name} has gone out.", "{name} is indoors, and is not looking."),
    *("In the {side} box sits the star.", "Next to the {side} box sits a {toy}."),
)
_USUAL_PARTS: dict[str, tuple[Any, ...]] = {
    "wall": ((110, 110, 110), (120, 96, 88), (84, 100, 124), (92, 112, 92)),
    "floor": ((200, 200, 200), (206, 196, 178), (182, 192, 204), (190, 200, 186)),
    "light": ((255, 221, 0), (120, 240, 255), (190, 255, 90), (255, 190, 110)),
    "wood": ((130, 80, 36), (96, 64, 48), (150, 104, 60), (112, 76, 96)),
    "gates": (
        ((213, 94, 0), (0, 114, 178)),
        ((0, 114, 178), (213, 94, 0)),
        ((204, 121, 167), (230, 159, 0)),
        ((86, 180, 233), (204, 121, 167)),
    ),
    "star": ((0, 0, 0), (150, 0, 20), (10, 20, 130), (0, 80, 30)),
    "points": (4, 5, 6, 8),
    "coat": ((255, 0, 200), (30, 90, 255), (0, 160, 70), (230, 30, 30)),
    "figure": ("arrowhead", "diamond", "house", "hourglass"),
    "paint": ((250, 250, 250), (240, 90, 160), (40, 170, 170), (150, 110, 240)),
    "toy": ("ball", "brick", "hoop", "cross"),
    "wording": (PLAIN, _BRISK, _SLOW),
}
_NEW_PARTS: dict[str, tuple[Any, ...]] = {
    "wall": ((124, 92, 124), (70, 116, 120)),
    "floor": ((206, 186, 200), (176, 176, 160)),
    "light": ((255, 170, 255), (130, 255, 190)),
    "wood": ((70, 90, 70), (160, 70, 60)),
    "gates": (((240, 228, 66), (130, 90, 220)), ((130, 90, 220), (240, 228, 66))),
    "star": ((90, 0, 120), (90, 50, 0)),
    "points": (7, 10),
    "coat": ((140, 40, 220), (0, 150, 160)),
    "figure": ("shield", "pillar"),
    "paint": ((255, 140, 0), (120, 190, 40)),
    "toy": ("stick", "bowl"),
    "wording": (_NEW,),
}
_NAMES = {
    "fit": "Ada Bruno Cleo Dev Elsa Finn Gita Hugo Iris Jon Kira Luis",
    "validation": "Mona Nils Olga Pablo",
    "test": "Rosa Sven Tara Umar",
    "new": "Vera Walt Yuki Zoe",
}


@cache
def look_of(number: int) -> Look:
    """Looks are numbered from 1: those of each split in turn, and then the new ones."""
    group = (*SPLITS, "new")[(number - 1) // w.LOOKS]
    parts = (_NEW_PARTS if group == "new" else _USUAL_PARTS) | {"name": _NAMES[group].split()}
    chosen: dict[str, Any] = {
        part: choices[family_seed(number, part) % len(choices)] for part, choices in parts.items()
    }
    return Look(**chosen)
