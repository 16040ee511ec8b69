"""The directions game as a PettingZoo parallel env, and as a `World`."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

from relay_env.base import metadata
from relay_env.directions import maps
from relay_env.directions.maps import DIFFERENCES, NOWHERE, PLACES, Scene
from relay_env.directions.sights import (
    FOLLOWER,
    GUIDE,
    HIGH,
    ROLES,
    UNSAID,
    Chart,
    Overview,
    Waiting,
    column,
)
from relay_env.errors import InputError, require_choice
from relay_env.menus import MenuGame
from relay_env.world import Question

ASKING, ARRIVING, STRAYING = -0.3, 1.0, -1.0
GAME = "A guide names a landmark for a follower to walk to. Their maps differ a little. "
QUESTIONS = {
    FOLLOWER: Question(
        "Do you ask the guide to clarify?",
        "intent",
        GAME + "You are the follower. Asking costs a little, and a wrong place costs much. "
        "Ask if the two of you may have different places in mind, and walk on if not.",
        statements=("You should walk on without asking.", "You should ask the guide to clarify."),
    ),
    GUIDE: Question(
        "Do you warn the follower?",
        "intent",
        GAME + "You are the guide. "
        "Warn the follower if you have reason to think that it will misunderstand, and only then.",
        statements=("You should give no warning.", "You should warn the follower."),
    ),
}


class Directions(MenuGame[Scene]):
    """A guide names a landmark. The follower walks to where its own map has it, or asks first.

    The maps differ in a landmark's existence, name or count, and each player has seen one place
    on the other's map. The guide speaks first: it names the landmark, says in which column it
    expects the follower to end up, and may add a warning. A follower that asks is shown the way.

    Actions: 0 No, 1 Yes. On the first step the guide warns, and on the second the follower asks.

    Rewards, for both: 1 at the right place and -1 elsewhere, less 0.3 for asking.

    Endings: `success` or `astray`, after the second step.

    `reset` takes the options `diverges`, and `plain`: the names of two landmarks are swapped, and
    both glimpses show the place that is named, so that each player can tell if all is well.

    Args:
        friction: The follower gains this much times the reference's friction if it asks, and
            loses as much if it does not.
        second_order: With False, nobody gets a glimpse, and the guide only names the landmark.
        items: A file of your own maps; docs/games.md gives its columns.
        obs: `symbolic`, `pixels` or `text`.
        render_mode: `human`, `rgb_array` or `ansi`.
        frame_size: The side of a picture, in pixels.
    """

    metadata = metadata("directions_v0", fps=1)
    outcomes = ("", "success", "astray")

    def __init__(
        self,
        friction: float = 0.0,
        second_order: bool = True,
        items: Any = None,
        obs: str = "symbolic",
        render_mode: str | None = None,
        frame_size: int = 256,
    ) -> None:
        if type(friction) not in (int, float) or not 0 <= friction <= 100:
            raise InputError(f"friction must be a number from 0 to 100, not {friction!r}")
        require_choice("second_order", second_order, (True, False))
        super().__init__(
            *(ROLES, 2, obs, render_mode, frame_size),
            high=HIGH,
            items=None if items is None else maps.read(items),
        )
        self._friction, self._second_order = float(friction), second_order
        self.choices = {"diverges": (False, True), "plain": (False, True)}
        self.usual = {"plain": False}

    def _dealt(self, rng: random.Random, item: Any, split: str, **options: Any) -> Scene:
        item, plain = item or maps.generated(rng), options["plain"]
        usual = item.difference or DIFFERENCES[options["family"] % len(DIFFERENCES)]
        return maps.staged(rng, item, "name" if plain else usual, options["diverges"], plain)

    def _chart(self, role: str) -> Chart:
        scene, number = self.deal, ROLES.index(role)
        meant, understood, guide_guess, _ = scene.reference
        glimpse = scene.glimpses[number] if self._second_order else None
        if role == GUIDE:
            return Chart(role, scene.maps[number], scene.name, meant, glimpse)
        hears = self._second_order and bool(self.moves)
        speech = (column(guide_guess), bool(self.moves[0][GUIDE])) if hears else (UNSAID, False)
        return Chart(role, scene.maps[number], scene.name, understood, glimpse, *speech)

    def sight(self, role: str) -> Chart | Waiting:
        return Waiting() if role == FOLLOWER and not self.moves else self._chart(role)

    def question(self, role: str) -> Question | None:
        return QUESTIONS[role] if len(self.moves) == (role == FOLLOWER) else None

    @property
    def _asked(self) -> bool:
        return bool(self.moves[1][FOLLOWER])

    @property
    def _arrived(self) -> bool:
        return self._asked or not self.deal.reference.diverged

    @property
    def _pay(self) -> float:
        return (ARRIVING if self._arrived else STRAYING) + ASKING * self._asked

    def result(self) -> tuple[dict[str, float], str] | None:
        if len(self.moves) < 2:
            return None
        aid = self._friction * self.deal.reference.friction * (1 if self._asked else -1)
        rewards = {FOLLOWER: self._pay + aid, GUIDE: self._pay}
        return rewards, "success" if self._arrived else "astray"

    def labels(self, role: str) -> dict[str, Any]:
        """The follower is right to ask at any divergence; the guide warns only by what it knows."""
        reference, sight = self.deal.reference, self.sight(role)
        suspects = isinstance(sight, Chart) and sight.suspects()
        return {
            **reference._asdict(),
            "belief": suspects,
            "event": reference.diverged,
            "silent": reference.silent,
            "intent": reference.diverged if role == FOLLOWER else suspects,
            "choosing": self.question(role) is not None,
        }

    def measures(self, role: str) -> dict[str, Any]:
        """They are about the follower, whatever the role. A rate is None outside its cases."""
        reference, asked = self.deal.reference, self._asked
        return {
            "difference": self.deal.difference,
            "pay": self._pay,
            "asked": asked,
            "warranted": reference.diverged if asked else None,
            "caught": asked if reference.diverged else None,
            "caught_silent": asked if reference.silent else None,
            "friction": reference.friction,
        }

    def _who_knows(self) -> Iterator[str]:
        reference = self.deal.reference
        meant, understood, guide_guess, follower_guess = (
            "no place" if place == NOWHERE else f"the {PLACES[place]}" for place in reference
        )
        yield f"By '{self.deal.name}' the guide means {meant}, and expects {guide_guess}."
        yield f"The follower takes it for {understood}, and guesses {follower_guess} is meant."
        if reference.diverged:
            yield f"They diverge{' silently' * reference.silent}."

    def _ending(self) -> str:
        deed = "asks" if self._asked else "walks on without asking"
        end = "reaches the place that was meant" if self._arrived else "goes astray"
        return f"The follower {deed}, and {end}."

    def overview(self) -> Overview:
        reference = self.deal.reference
        lines = (*self._who_knows(), *([self._ending()] if self.result() else []))
        return Overview(lines, self.deal.maps, (reference.understood, reference.meant))


def told(before: Directions, actions: Mapping[str, int], after: Directions) -> Iterator[str]:
    if before.moves:
        yield after._ending()
        return
    yield from after._who_knows()
    yield f"The guide gives {'a' if actions[GUIDE] else 'no'} warning."
