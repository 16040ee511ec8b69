"""The Schelling game as a PettingZoo parallel env, and as a `World`."""

import random
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from relay_env.base import metadata
from relay_env.menus import MenuGame, Notice
from relay_env.schelling import words
from relay_env.schelling.salience import LETTERS, NONE, ROLES, STRONG, WEAK, Menu, Word
from relay_env.world import Question

# The four kinds of word. The first two go with the two roles, in their order.
SHARED, COMMON = 2, 3
KINDS = range(4)
# How far each role's menu is turned, in four families. The two agree in one, as by chance, so to
# pick one place wins no more than chance does.
_TURNS = ((0, 2), (1, 1), (2, 3), (3, 0))
KNOWERS = {"both": (0, 1), "first": (0,), "second": (1,), "neither": ()}
"""Which roles know the other's persona."""

GAME = (
    "You and a partner each pick one of four words, without talking. "
    "The words are shuffled for each of you. "
    "You have both been told which of you knows who the other is. "
)
QUESTION = Question(
    "Which word do you pick?", "right_word", GAME + "You win if you pick the same word.", LETTERS
)


class Deal(NamedTuple):
    """`orders` hold the kind of each word on each role's menu."""

    item: words.Item
    orders: tuple[tuple[int, ...], ...]
    knowers: tuple[int, ...]


class Schelling(MenuGame[Deal]):
    """Two players with personas each pick one of four words at once, and win if they match.

    One word goes with each persona, one weakly with both, and one is common but unrelated. Both
    players know the other's persona, one does, or neither does, and both are told which it is.

    Actions: 0 to 3, the words in the order shown. Each player has an order of its own.

    Rewards: 1 for each player if they match. Endings: `success` or `mismatch`, after one step.

    `reset` takes the option `knows`: `both`, `first`, `second` or `neither`.

    Args:
        items: A file of your own items; docs/games.md gives its columns.
        obs: `symbolic`, `pixels` or `text`.
        render_mode: `human`, `rgb_array` or `ansi`.
        frame_size: The side of a picture, in pixels.
    """

    metadata = metadata("schelling_v0", fps=1)
    outcomes = ("", "success", "mismatch")

    def __init__(
        self,
        items: Any = None,
        obs: str = "symbolic",
        render_mode: str | None = None,
        frame_size: int = 256,
    ) -> None:
        super().__init__(
            *(ROLES, len(LETTERS), obs, render_mode, frame_size),
            high=(1, 1, *(STRONG, STRONG, 1) * len(LETTERS)),
            items=None if items is None else words.read(items),
        )
        self.choices = {"knows": tuple(KNOWERS)}

    def _dealt(self, rng: random.Random, item: Any, split: str, **options: Any) -> Deal:
        """In each four families, every kind of word stands once in every place."""
        block, number = divmod(options["family"], len(KINDS))
        order = random.Random(block).sample(KINDS, len(KINDS))
        orders = tuple((*order[turn:], *order[:turn]) for turn in _TURNS[number])
        return Deal(item or words.generated(rng, split), orders, KNOWERS[options["knows"]])

    def _word(self, kind: int) -> str:
        return self.deal.item[2 + kind]

    def _kind(self, role: str, option: int) -> int:
        return self.deal.orders[ROLES.index(role)][option]

    def sight(self, role: str) -> Menu:
        item, orders, knowers = self.deal
        me = ROLES.index(role)
        other, knows = 1 - me, me in knowers

        def link(kind: int, player: int) -> int:
            return {player: STRONG, SHARED: WEAK}.get(kind, NONE)

        shown = (
            Word(self._word(kind), link(kind, me), link(kind, other) * knows, kind == COMMON)
            for kind in orders[me]
        )
        return Menu(item[me], item[other] if knows else None, other in knowers, tuple(shown))

    def question(self, role: str) -> Question | None:
        return None if self.moves else QUESTION

    def entries(self, role: str) -> list[str]:
        return list(map(self._word, self.deal.orders[ROLES.index(role)]))

    def result(self) -> tuple[dict[str, float], str]:
        matched = len({self._kind(role, pick) for role, pick in self.moves[0].items()}) == 1
        return dict.fromkeys(ROLES, float(matched)), "success" if matched else "mismatch"

    def labels(self, role: str) -> dict[str, Any]:
        menu = self.sight(role)
        return {
            "belief": menu.known,
            "event": menu.known,
            "knows_partner": bool(menu.partner),
            "right_word": menu.focal(),
            "choosing": not self.moves,
        }

    def measures(self, role: str) -> dict[str, Any]:
        """An error is None where the role could not have made it."""
        menu, pick = self.sight(role), self.moves[0][role]
        kind, one_sided = self._kind(role, pick), bool(menu.partner) and not menu.known
        return {
            "knowledge": ("neither", "one", "both")[len(self.deal.knowers)],
            "right_pick": pick == menu.focal(),
            "as_mutual": kind == SHARED if one_sided else None,
            "own_word": None if menu.known else kind == ROLES.index(role),
        }

    def _who_knows(self) -> Iterator[str]:
        for number, role in enumerate(ROLES):
            knows = "knows" if number in self.deal.knowers else "does not know"
            yield f"{role} is {self.deal.item[number]}, and {knows} who its partner is."

    def _picks(self) -> Iterator[str]:
        right = self._kind(ROLES[0], self.sight(ROLES[0]).focal())
        yield f"The word that stands out to both is '{self._word(right)}'."
        for move in self.moves:
            picks = [f"{role} picks '{self._word(self._kind(role, move[role]))}'" for role in ROLES]
            end = "win" if self.result()[1] == "success" else "lose"
            yield f"{' and '.join(picks)}, so they {end}."

    def overview(self) -> Notice:
        listed = ", ".join(map(self._word, KINDS))
        return Notice(("Who knows what", *self._who_knows(), f"Words: {listed}.", *self._picks()))


def told(before: Schelling, actions: Mapping[str, int], after: Schelling) -> Iterator[str]:
    yield from after._who_knows()
    yield from after._picks()
