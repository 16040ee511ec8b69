"""Generated stories. Twins hold the same words, so no word gives the answer away."""

# ruff: noqa: SIM905

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from relay_env.errors import InputError, require_choice, require_int
from relay_env.stories.story import NOT_ACTION, Query, Story
from relay_env.world import SPLITS, family_of

ROUTES, ORDERS, VERBS = ("stated", "derived"), (1, 2, 3), ("thinks", "knows", "none")
BRIEFING = "People see only what happens while they are in the room."

# No two splits share a name or a thing.
NAMES = {
    "fit": (
        "Adam Alice Amy Ben Carl Dan David Emma Eric Frank Grace Helen Henry Jack James Jane Joe "
        "Kate Laura Leo Lily Lucy Luke Maria Max Maya Mike Paul Peter Ruth Sam Sarah Tim Tom"
    ).split(),
    "validation": "Alex Bob Chris Emily Fred Julia Kim Lisa Martin Rachel Ryan Susan".split(),
    "test": "Anna Brian Clara George Ian Karen Linda Mary Nick Oliver Simon Victor".split(),
}
THINGS = {
    "fit": "apple ball bell book card comb doll egg fork lamp lemon nail note rope shoe".split(),
    "validation": "brush candle leaf pen shell spoon".split(),
    "test": "coin key letter map ring watch".split(),
}
# Each begins with another letter, so that every tokenizer tells them apart by their first token.
PLACES = ("box", "cup", "dish", "hat", "jar", "net", "pot", "tin")

_FRAMES = {"knows": "As far as {} knows, where", "none": "For {}, where"}


@dataclass(frozen=True)
class Plot:
    """All that a generated story is made from.

    Attributes:
        name: Names the pair.
        family: Tells the split.
        route: A `stated` belief is told. A `derived` one follows from who was in the room.
        verb: How the belief question puts the outermost character's view.
        cast: Everyone, in the order of their introduction: the chain, and one bystander.
        chain: The characters of the questions, outermost first.
        pivot: The one of them in whom the twins differ.
        thing: What is looked for.
        real: Where it is in the end.
        other: Where it is falsely believed to be.
        chain_first: Of two stated beliefs, the chain's comes before the bystander's.
    """

    name: str
    family: int
    route: str
    verb: str
    cast: tuple[str, ...]
    chain: tuple[str, ...]
    pivot: str
    thing: str
    real: str
    other: str
    chain_first: bool

    def rival(self) -> "Plot":
        """The same two texts, asked about the bystander in place of the pivot."""
        [bystander] = set(self.cast) - set(self.chain)
        chain = tuple(bystander if name == self.pivot else name for name in self.chain)
        return replace(self, chain=chain, pivot=bystander, chain_first=not self.chain_first)

    def story(self) -> Story:
        where = self._where
        looked = f"{''.join(f'{name} thinks ' for name in self.chain[1:-1])}{self.chain[-1]} will"
        asked = (
            f"does {self.chain[0]} think {looked}" if self.chain[1:] else f"will {self.chain[0]}"
        )
        texts = {
            "belief": self._belief_question(),
            "action": f"Where {asked} look for the {self.thing}?",
            NOT_ACTION: f"Where {asked} not look for the {self.thing}?",
            "reality": f"In fact, where is the {self.thing}?",
        }
        plain = dict.fromkeys(("belief", "action"), f"Where is the {self.thing}?")
        queries = {
            kind: Query(question, self.real, self.other, plain.get(kind, ""))
            for kind, question in texts.items()
        }
        if self.route == "stated":
            text = f"The {where(self.real)}."
        else:
            everyone = f"{', '.join(self.cast[:-1])} and {self.cast[-1]}"
            text = f"Today {everyone} are in a room. The {where(self.other)}."
        return Story(
            self.name,
            self.family,
            text,
            {"seen": self._ending(self, self.rival()), "unseen": self._ending(self.rival(), self)},
            queries,
            BRIEFING,
            self.chain,
            lettered=False,
            factors={"route": self.route, "order": len(self.chain), "verb": self.verb},
        )

    def _where(self, place: str) -> str:
        return f"{self.thing} is in the {place}"

    def _ending(self, right: "Plot", wrong: "Plot") -> str:
        """The chain of `right` comes to hold the truth, and that of `wrong` does not."""
        if self.route == "derived":
            moved = f"The {self.thing} is moved to the {self.real}."
            return f"Then {wrong.pivot} leaves. {moved} Then {right.pivot} leaves."
        beliefs = [
            f"{' thinks '.join(plot.chain)} thinks the {self._where(place)}."
            for plot, place in ((right, self.real), (wrong, self.other))
        ]
        return "Now {} But {}".format(*(beliefs if right.chain_first else beliefs[::-1]))

    def _belief_question(self) -> str:
        frame, chain = "Where", self.chain
        if self.verb != "thinks":
            frame, chain = _FRAMES[self.verb].format(chain[0]), chain[1:]
        if not chain:
            return f"{frame} is the {self.thing}?"
        inner = "".join(f"{name} thinks " for name in chain[1:])
        return f"{frame} does {chain[0]} think {inner}the {self.thing} is?"


def plots(
    count: int,
    split: str = "test",
    seed: int = 0,
    routes: Sequence[str] = ROUTES,
    orders: Sequence[int] = ORDERS,
    verbs: Sequence[str] = VERBS,
) -> list[Plot]:
    """The plots of `generated`, which has the same arguments."""
    require_choice("split", split, SPLITS)
    for name, given, known in (
        ("routes", routes, ROUTES),
        ("orders", orders, ORDERS),
        ("verbs", verbs, VERBS),
    ):
        if not given:
            raise InputError(f"{name} needs at least one of {', '.join(map(str, known))}")
        for value in given:
            require_choice(name, value, known)
    kinds = list(product(dict.fromkeys(verbs), dict.fromkeys(orders), dict.fromkeys(routes)))
    found = []
    for number in range(require_int("the number of stories", count, 1)):
        verb, order, route = kinds[number % len(kinds)]
        rng = np.random.default_rng(family := family_of(seed, number, split))
        cast = rng.choice(NAMES[split], order + 1, replace=False).tolist()
        chain = rng.permutation(cast)[1:].tolist()
        pivot, thing = (str(rng.choice(words)) for words in (chain, THINGS[split]))
        real, other = rng.choice(PLACES, 2, replace=False).tolist()
        about = (f"{split}-{number}", family, route, verb, tuple(cast), tuple(chain))
        found.append(Plot(*about, pivot, thing, real, other, bool(rng.integers(2))))
    return found


def generated(
    count: int,
    split: str = "test",
    seed: int = 0,
    routes: Sequence[str] = ROUTES,
    orders: Sequence[int] = ORDERS,
    verbs: Sequence[str] = VERBS,
) -> list[Story]:
    """Pairs of stories, which go through every route, order and verb in turn.

    Args:
        count: How many.
        split: `test`, `validation` or `fit`. Each has its own names and things.
        seed: Draws the names, things and places.
        routes: `stated` beliefs are told; `derived` ones follow from who was in the room.
        orders: The depths of the nested belief, from 1 to 3.
        verbs: `thinks`, `knows` or `none`, in the belief question.
    """
    return [plot.story() for plot in plots(count, split, seed, routes, orders, verbs)]
