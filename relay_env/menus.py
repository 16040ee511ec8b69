"""What small games share whose players read a page and pick from a menu."""

import random
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Generic, TypeVar

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from PIL import Image

from relay_env.base import BaseWorld, Report, reset_options, started
from relay_env.errors import InputError, require_choice, require_int
from relay_env.items import LONGEST, Items
from relay_env.window import page
from relay_env.world import SPLITS, Frame, Question, Turn, View, family_seed

CANVAS, LARGEST_TYPE = 528, 38
_SMALLEST_LINE = 14  # pixels
Deal = TypeVar("Deal")


class Sight:
    """All that one role knows. Its words, symbols and picture come from this alone.

    Subclasses are frozen dataclasses, so that equal sights share a cached picture.
    """

    def paragraphs(self) -> Sequence[str]:
        raise NotImplementedError

    def symbols(self) -> Sequence[int]:
        """The structure without the words, for small networks."""
        raise NotImplementedError

    def canvas(self) -> Frame:
        """A square picture, CANVAS pixels high unless the words need more room."""
        side = max(CANVAS, _SMALLEST_LINE * (self.text.count("\n") + len(self.text) // 80))
        return page(self.paragraphs(), side, side, LARGEST_TYPE)

    @property
    def text(self) -> str:
        return "\n".join(filter(None, self.paragraphs()))

    def __call__(self, array: NDArray[np.uint8], size: int) -> Frame:
        picture = Image.fromarray(self.canvas())
        return np.array(picture.resize((size, size), Image.Resampling.LANCZOS))

    def view(self) -> View:
        array = np.array(self.symbols(), np.uint8)
        return View(array, self, describe=lambda: self.text, observation=self)


@dataclass(frozen=True)
class Notice(Sight):
    """Words for an observer."""

    lines: tuple[str, ...]

    def paragraphs(self) -> Sequence[str]:
        return self.lines

    def symbols(self) -> Sequence[int]:
        return ()


class MenuGame(BaseWorld, Generic[Deal]):
    """An episode is an immutable `deal`, and the `moves` made in it: each role's, step by step.

    A game supplies the methods left open below, with `labels` and `measures`. The action of a role
    that is not asked is ignored. `reset` takes the option `family`, a number that balances the
    order of the options and picks one of the user's items; without it the seed decides.
    """

    choices: Mapping[str, Sequence[Any]]
    """The further options of `reset`, each with its values. Those not given are drawn."""
    usual: Mapping[str, Any] = MappingProxyType({})
    """The value of each option that is never drawn."""

    def __init__(
        self,
        roles: Sequence[str],
        actions: int,
        obs: str,
        render_mode: str | None,
        frame_size: int,
        *,
        high: Sequence[int],
        items: Items[Any] | None,
        fields: int = 16,
    ) -> None:
        """`fields` bounds how many of an item's texts one page shows."""
        super().__init__(
            *(roles, actions, obs, render_mode, frame_size),
            high=high,
            text_length=1000 + fields * LONGEST,
            smallest=32,
            charset=string.printable + "".join(items.letters if items else ()),
        )
        self.state_space = spaces.Box(0, np.tile(high, len(roles)), dtype=np.uint8)
        self.items = items
        self.moves: tuple[Mapping[str, int], ...] = ()
        self._deal: Deal | None = None

    def _dealt(self, rng: random.Random, item: Any, split: str, **options: Any) -> Deal:
        """`item` is the user's, or None. `options` holds `family` and all the `choices`."""
        raise NotImplementedError

    def sight(self, role: str) -> Sight:
        raise NotImplementedError

    def overview(self) -> Sight:
        """What the observer sees: who knows what."""
        raise NotImplementedError

    def question(self, role: str) -> Question | None:
        raise NotImplementedError

    def entries(self, role: str) -> Sequence[str]:
        """What each option of the role's question stands for, where the options are letters."""
        return ()

    def result(self) -> tuple[dict[str, float], str] | None:
        """The rewards and the outcome, once the last move is made."""
        raise NotImplementedError

    def labels(self, role: str) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def deal(self) -> Deal:
        return started(self._deal)

    def families(self, split: str) -> int | None:
        """How many families the user's items give in this split; None without such items."""
        return len(self.items.of(split)) if self.items else None

    def _seed_episodes(self, seed: int | None) -> None:
        self._next_seed = random.SystemRandom().getrandbits(48) if seed is None else seed

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> Report:
        example = {"family": 0} | {name: values[0] for name, values in self.choices.items()}
        given = {**self.usual, **reset_options(options, example)}
        if seed is not None:
            self._seed(require_int("seed", seed, 0))
        seed, self._next_seed = self._next_seed, family_seed(self._next_seed)
        rng, split = random.Random(seed), SPLITS[seed % len(SPLITS)]
        # Options are drawn even if they are given, so that twins share all later chance.
        chosen = {name: given.get(name, rng.choice(own)) for name, own in self.choices.items()}
        for name, value in chosen.items():
            require_choice(name, value, self.choices[name])
        family = require_int("family", given.get("family", rng.getrandbits(30)), 0)
        splits = [split] if "family" in given else SPLITS
        if not (pool := self.items.of(*splits) if self.items else [None]):
            raise InputError(f"the seed {seed} is of the split {split}, which has no items")
        self._deal = self._dealt(rng, pool[family % len(pool)], split, family=family, **chosen)
        self.moves = ()
        return self._begin()

    def _advance(self, joint: list[int]) -> tuple[dict[str, float], str]:
        self.moves += (dict(zip(self.possible_agents, joint, strict=True)),)
        return self.result() or (dict.fromkeys(self.possible_agents, 0.0), "")

    def _observed(self) -> Report:
        roles = self.possible_agents
        observations = {role: self._observation(self.view(role)) for role in roles}
        return observations, {role: self.labels(role) for role in roles}

    def state(self) -> NDArray[np.uint8]:
        """All the roles' symbolic observations, joined."""
        return np.concatenate([self.view(role).array for role in self.possible_agents])

    def _picture(self) -> Frame:
        return self.overview()(self.state(), self._frame_size)

    def _words(self) -> str:
        return self.overview().text

    def view(self, role: str, fog: bool = True) -> View:
        require_choice("role", role, self.possible_agents)
        return (
            self.sight(role).view() if fog else replace(self.overview().view(), array=self.state())
        )

    def turn(self, role: str, control: str) -> Turn:
        """The menu is the same at both levels of control."""
        require_choice("role", role, self.possible_agents)
        question = self.question(role)
        return Turn(question, tuple(range(len(question.options))) if question else (0,))
