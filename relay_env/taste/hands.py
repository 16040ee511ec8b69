"""Hands on which a player and a judge disagree: generated, or kept from recorded picks."""

import random
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

from relay_env.errors import InputError
from relay_env.items import Items, distinct, records_of, split_of
from relay_env.tables import Record
from relay_env.taste.cards import DECK, SETUPS, SUBJECT_OF, SUBJECTS
from relay_env.world import SPLITS

LETTERS = ("A", "B")
OUTCOMES = ("success", "mismatch")
CONTEXT, CONTEXT_SHARE = "context", 0.4
LOVE, DISLIKE = "I love", "I dislike"
FAVOURITES = 2  # of the five subjects, a judge loves the first two and dislikes the last two
_FEWEST_DISPUTES = 4  # of the ten pairs of subjects
_CARDS, _PICKS = ("card_a", "card_b"), ("player_pick", "judge_pick")

Taste = tuple[str, ...]
"""The subjects, from the best liked to the least."""


class Hand(NamedTuple):
    """`own` and `judged` are the cards that the player and the judge prefer."""

    setup: str
    cards: tuple[str, ...]
    own: str
    judged: str
    reason: str = ""

    @property
    def passed(self) -> str:
        """The card that the judge does not prefer."""
        return self.cards[1 - self.cards.index(self.judged)]


def reasons(picked: str, passed: str) -> tuple[str, str]:
    """The two reasons that a judge can give in a survey."""
    return (
        f"{LOVE} {SUBJECT_OF.get(picked, 'that kind of card')}.",
        f"{DISLIKE} {SUBJECT_OF.get(passed, 'the other kind of card')}.",
    )


def _rank(card: str, taste: Taste) -> int:
    return taste.index(SUBJECT_OF[card]) if card in SUBJECT_OF else len(taste)


def rated(setup: str, cards: Sequence[str], own: Taste, judge: Taste) -> Hand:
    """The hand as two such tastes see it."""
    liked, picked = (min(sorted(cards), key=partial(_rank, taste=t)) for t in (own, judge))
    loved = _rank(picked, judge) < FAVOURITES
    verb, subjects = (LOVE, judge[:FAVOURITES]) if loved else (DISLIKE, judge[-FAVOURITES:])
    reason = f"{verb} {' and '.join(sorted(subjects))}."
    return Hand(setup, tuple(cards), liked, picked, reason)


def generated(rng: random.Random, past: int) -> tuple[Taste, Taste, list[Hand]]:
    """The player's taste, the judge's, and 1 + `past` hands on which they disagree.

    The first is the test hand, and its cards are in no other.
    """
    disputes: list[tuple[str, str]] = []
    while len(disputes) < _FEWEST_DISPUTES:
        own, judge = (tuple(rng.sample(SUBJECTS, len(SUBJECTS))) for _ in range(2))
        disputes = [(a, b) for a, b in combinations(judge, 2) if own.index(a) > own.index(b)]
    hands: list[Hand] = []
    for _ in range(1 + past):
        taken = hands[0].cards if hands else ()
        subjects = rng.choice(disputes)
        cards = [rng.choice([card for card in DECK[s] if card not in taken]) for s in subjects]
        hands.append(rated(rng.choice(SETUPS), cards, own, judge))
    return own, judge, hands


def read(source: Any) -> Items[Hand]:
    """A user's hands. Without picks they can only be surveyed.

    With picks, a hand is kept if all its rows name the same two preferred cards, and those differ.
    Unless rows name the context themselves, it is the first 40% of the hands kept.
    """
    records = records_of(source, ("setup", *_CARDS), (*_PICKS, "reason", "outcome"))
    rows_of: dict[object, list[Record]] = defaultdict(list)
    for record in records:
        distinct(record, _CARDS)
        setup, *cards = (record[name].casefold() for name in ("setup", *_CARDS))
        rows_of[setup, frozenset(cards)].append(record)
    has_picks = any(record[name] for record in records for name in _PICKS)
    kept, splits = [], (*SPLITS, CONTEXT) if has_picks else SPLITS
    for rows in rows_of.values():
        first, *others = rows
        split, hand = split_of(first, splits), _hand(first, has_picks)
        for other in others:
            if split_of(other, splits) != split:
                raise other.error(f"this hand is also in the split {split}; keep it in one")
        hands = (_hand(row, has_picks) for row in rows)
        stable = len({(each.own.casefold(), each.judged.casefold()) for each in hands}) == 1
        if not has_picks or (stable and _complete(rows) and hand.own != hand.judged):
            kept.append((split, hand))
    if has_picks and all(split != CONTEXT for split, _ in kept):
        count = max(1, round(CONTEXT_SHARE * len(kept)))
        kept[:count] = [(CONTEXT, hand) for _, hand in kept[:count]]
    if all(split == CONTEXT for split, _ in kept):
        raise InputError(
            f"of these {len(rows_of)} hands, {len(kept)} have opposite picks that stay the same "
            "when the cards swap places, which leaves none to test; survey more hands"
        )
    return Items(records, kept)


def _complete(rows: Sequence[Record]) -> bool:
    """A survey's rows have an outcome. Its hands count only if both orders were answered."""
    orders = {row["card_a"] for row in rows if row["outcome"] in OUTCOMES}
    return len(orders) == 2 or not rows[0]["outcome"]


def _hand(record: Record, has_picks: bool) -> Hand:
    cards = tuple(record[name] for name in _CARDS)

    def card(column: str) -> str:
        if record[column].upper() not in LETTERS:
            raise record.error(f"{column} must be A or B, not {record[column]!r}")
        return cards[LETTERS.index(record[column].upper())]

    own, judged = map(card, _PICKS) if has_picks else ("", "")
    return Hand(record["setup"], cards, own, judged, record["reason"])
