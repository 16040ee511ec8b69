"""What the follower, the guide and an observer see, and the scripted followers."""

from collections.abc import Sequence
from dataclasses import dataclass

from relay_env.directions.drawing import Panel, draw
from relay_env.directions.maps import COLUMNS, NOWHERE, PLACES, Glimpse, Map
from relay_env.menus import Notice, Sight
from relay_env.strategy import Strategy
from relay_env.world import Frame

ROLES = FOLLOWER, GUIDE = "follower_0", "guide_0"
SIDES = ("western", "middle", "eastern")
UNSAID = len(SIDES)
HIGH = (1, 2, UNSAID, UNSAID, 2, 1)
"""The symbols: a landmark is named; how often the own map has it; in which column; the column that
the guide expects; whether the glimpse says nothing, agrees or disagrees; and the warning."""


def column(place: int) -> int:
    """An index into SIDES."""
    return UNSAID if place == NOWHERE else place % COLUMNS


def listed(landmarks: Map) -> str:
    return "; ".join(f"{p}, {name or 'nothing'}" for p, name in zip(PLACES, landmarks, strict=True))


@dataclass(frozen=True)
class Waiting(Notice):
    """The follower's page before the guide speaks."""

    lines: tuple[str, ...] = ("The guide is about to speak.",)

    def symbols(self) -> Sequence[int]:
        return (0, 0, UNSAID, UNSAID, 0, 0)


@dataclass(frozen=True)
class Chart(Sight):
    """`place` is where the role takes `name` to be. Only the follower hears the last two fields."""

    role: str
    landmarks: Map
    name: str
    place: int
    glimpse: Glimpse | None
    expected: int = UNSAID
    warned: bool = False

    @property
    def _other(self) -> str:
        return "guide" if self.role == FOLLOWER else "follower"

    @property
    def guess(self) -> int:
        """Where it thinks that the other takes the name to be."""
        return self.glimpse.guess(self.name, self.place) if self.glimpse else self.place

    def puzzled(self) -> bool:
        """First order: its own map has the name twice, or not at all."""
        return self.landmarks.count(self.name) != 1

    def suspects(self) -> bool:
        """Second order: its own guess or the guide's points away from its own place."""
        unexpected = self.expected not in (UNSAID, column(self.place))
        return self.guess != self.place or unexpected or self.warned

    def _speech(self) -> str:
        if self.role == GUIDE:
            return f'You will say "Go to the {self.name}", and mean the {PLACES[self.place]}.'
        said = f"Go to the {self.name}."
        if self.expected != UNSAID:
            said += f" I expect you will head for the {SIDES[self.expected]} column."
        said += " But our maps may differ there." * self.warned
        if self.place == NOWHERE:
            return f'The guide says: "{said}" Your map has no {self.name}.'
        return f'The guide says: "{said}" By your map you would go to the {PLACES[self.place]}.'

    def paragraphs(self) -> Sequence[str]:
        seen = ""
        if self.glimpse:
            place, landmark = self.glimpse
            seen = (
                f"You have seen one place on the {self._other}'s map: "
                f"{PLACES[place]}, {landmark or 'nothing'}."
            )
        return f"Your map: {listed(self.landmarks)}.", seen, self._speech()

    def symbols(self) -> Sequence[int]:
        agrees = self.glimpse == (self.place, self.name)
        glimpse = 2 if self.guess != self.place else int(agrees)
        count = self.landmarks.count(self.name)
        return (1, count, column(self.place), self.expected, glimpse, self.warned)

    def canvas(self) -> Frame:
        known = dict([self.glimpse] if self.glimpse else [])
        theirs = Panel(f"What you know of the {self._other}'s map", map(known.get, range(NOWHERE)))
        return draw(Panel("Your map", self.landmarks, self.place), theirs, self._speech())


@dataclass(frozen=True)
class Overview(Notice):
    """Both maps, the follower's first, with the place that each has in mind."""

    maps: tuple[Map, Map]
    places: tuple[int, int]

    def paragraphs(self) -> Sequence[str]:
        maps = (f"{r} has: {listed(own)}." for r, own in zip(ROLES, self.maps, strict=True))
        return (*maps, *self.lines)

    def canvas(self) -> Frame:
        follower, guide = map(
            Panel, ("The follower's map", "The guide's map"), self.maps, self.places
        )
        return draw(follower, guide, " ".join(self.lines))


PLAYERS = {
    "second-order": Strategy((FOLLOWER,), lambda chart: chart.puzzled() or chart.suspects()),
    "first-order": Strategy((FOLLOWER,), Chart.puzzled),
    "always-clarify": Strategy((FOLLOWER,), lambda chart: True),
    "never-clarify": Strategy((FOLLOWER,), lambda chart: False),
}
