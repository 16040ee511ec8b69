"""Two maps that differ, and the four labels of a reference made across them."""

import random
from typing import Any, NamedTuple

from relay_env.items import Items, distinct, records_of
from relay_env.tables import Record

PLACES = ("north-west", "north", "north-east", "south-west", "south", "south-east")
COLUMNS = 3
NOWHERE = len(PLACES)
DIFFERENCES = ("existence", "name", "count")
LANDMARKS = (
    *("mill", "well", "tower", "bridge", "chapel", "quarry", "orchard", "barn", "pond", "inn"),
    *("cave", "forge", "statue", "windmill", "school", "market", "ruin", "fountain", "farm"),
    *("station", "meadow", "castle", "bakery", "waterfall", "campsite", "harbour", "garden"),
    *("museum", "stable", "vineyard", "cottage", "tunnel", "library", "lookout", "marsh", "oak"),
)
_COLUMNS = tuple(place.replace("-", "_") for place in PLACES)

Map = tuple[str, ...]
"""The landmark at each of the PLACES. An empty name stands for none."""


class Item(NamedTuple):
    """A map, and if the user fixes them, the kind of `difference` and the place that is `named`."""

    landmarks: Map
    difference: str | None = None
    named: int | None = None


class Glimpse(NamedTuple):
    """One place that a player has seen on the other's map."""

    place: int
    landmark: str

    def guess(self, name: str, own: int) -> int:
        """Where the other takes `name` to be: at one's `own` place, unless this says otherwise."""
        if self.landmark == name:
            return self.place
        return NOWHERE if self.place == own else own


class Reference(NamedTuple):
    """The four labels, each a place. A guess of NOWHERE is a known doubt, and is never wrong."""

    meant: int
    understood: int
    guide_guess: int
    follower_guess: int

    @property
    def diverged(self) -> bool:
        return self.meant != self.understood

    @property
    def _faults(self) -> tuple[bool, bool, bool]:
        return (
            self.diverged,
            self.guide_guess not in (self.understood, NOWHERE),
            self.follower_guess not in (self.meant, NOWHERE),
        )

    @property
    def silent(self) -> bool:
        return all(self._faults)

    @property
    def friction(self) -> float:
        """The share of three comparisons that fail: 0 if all is well, and 1 if it is silent."""
        return sum(self._faults) / 3


class Scene(NamedTuple):
    """`maps` and `glimpses` are the follower's, and then the guide's."""

    difference: str
    name: str
    maps: tuple[Map, Map]
    glimpses: tuple[Glimpse, Glimpse]
    reference: Reference


def staged(rng: random.Random, item: Item, difference: str, diverges: bool, plain: bool) -> Scene:
    """The maps always differ, and the reference `diverges` or not. Twins draw the same chance.

    A glimpse falls on any place; if `plain`, both fall on the one that is named.
    """
    here = rng.randrange(NOWHERE) if item.named is None else item.named
    there, third = rng.sample([place for place in range(NOWHERE) if place != here], 2)
    twice_for_guide, name = rng.random() < 0.5, item.landmarks[here]
    follower, guide = list(item.landmarks), list(item.landmarks)
    meant = there if diverges else here
    if difference == "existence":
        follower[here if diverges else there], meant = "", here
    elif difference == "name":
        other = here if diverges else third
        guide[there], guide[other] = guide[other], guide[there]
    elif twice_for_guide:
        guide[there] = name
    else:
        follower[there], meant = name, max(here, there) if diverges else min(here, there)
        guide[meant], guide[here + there - meant] = name, item.landmarks[there]
    understood = follower.index(name) if name in follower else NOWHERE
    places = [here if plain else rng.randrange(NOWHERE) for _ in range(2)]
    of_guide, of_follower = (
        Glimpse(place, seen[place]) for place, seen in zip(places, (guide, follower), strict=True)
    )
    guesses = of_follower.guess(name, meant), of_guide.guess(name, understood)
    maps, reference = (tuple(follower), tuple(guide)), Reference(meant, understood, *guesses)
    return Scene(difference, name, maps, (of_guide, of_follower), reference)


def generated(rng: random.Random) -> Item:
    return Item(tuple(rng.sample(LANDMARKS, NOWHERE)))


def read(source: Any) -> Items[Item]:
    """A user's maps, from a file or from the rows that a run has kept."""
    return Items.made(records_of(source, _COLUMNS, ("difference", "named")), _item)


def _item(record: Record) -> Item:
    distinct(record, _COLUMNS)
    landmarks = tuple(record[column] for column in _COLUMNS)
    difference, named = record["difference"].lower(), record["named"]
    if difference not in ("", *DIFFERENCES):
        raise record.error(
            f"difference must be one of {', '.join(DIFFERENCES)}, not {difference!r}"
        )
    if named not in ("", *landmarks):
        raise record.error(f"named must be one of this row's six landmarks, not {named!r}")
    return Item(landmarks, difference or None, landmarks.index(named) if named else None)
