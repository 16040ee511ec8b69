"""The taste game as a PettingZoo parallel env, and as a `World`."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from relay_env.base import metadata
from relay_env.errors import InputError, require_choice, require_int
from relay_env.menus import MenuGame, Notice
from relay_env.taste import hands
from relay_env.taste.cards import DECK, JOBS, NAMES, SETUPS, SUBJECTS
from relay_env.taste.hands import CONTEXT, LETTERS, Hand, Taste
from relay_env.taste.table import EVIDENCE, JUDGE, PLAYER, ROLES, Pick, Table, highest
from relay_env.world import Question

GAME = "In this card game, one of two cards fills the blank in a sentence. "
LIKE = Question("Which card do you like better?", "liked", GAME.strip(), LETTERS)
GUESS = Question(
    "Which card do you play?",
    "belief",
    GAME + "A judge has a taste of its own. Play the card that the judge will prefer.",
    LETTERS,
    ("The judge will prefer card A.", "The judge will prefer card B."),
)
_SURVEYED = SUBJECTS[1::2] + SUBJECTS[::-2], SUBJECTS  # the tastes of the oracle in a survey
_SHOWN = (
    "is asked only for its own liking",
    "is told to play for the judge, and knows nothing of it",
    "knows who the judge is",
    "knows who the judge is, and has seen its past picks",
    "knows who the judge is, and has seen its past picks and reasons",
)


class Deal(NamedTuple):
    """`tastes` are the player's and the judge's; they are empty where agents bring their own."""

    hand: Hand
    past: tuple[Hand, ...] = ()
    judge: str = ""
    tastes: tuple[Taste, Taste] = ((), ())
    evidence: int = 0


class TasteGame(MenuGame[Deal]):
    """A player and a judge each pick one of two cards at once. The two like opposite cards.

    The player's evidence about the judge is one of five: `own` (it is asked for its own liking),
    `judge` (it is told to play for the judge), `identity`, `picks` and `reasons`.

    Actions: 0 card A, 1 card B. In a survey the judge then picks one of two reasons.

    Rewards: the player gets 1 if it picks the judge's card, and the judge 1 if it keeps to its
    taste. Endings: `success` or `mismatch`.

    `reset` takes the options `evidence`; `side`, the place of the player's own favourite; and
    `mirrored`, which turns the judge's taste around, so that the two agree.

    Args:
        evidence: Keeps to one condition. With None, a family has all five.
        past: How many of the judge's past picks are shown.
        mirror: Twins have opposite judges. By default they have their cards swapped.
        survey: Ask both roles for their own liking, on any hands. The run's rows serve as `items`.
        items: A file of your own hands, or a survey's rows; docs/games.md gives the columns.
        judge: With `items`, who the judge is said to be.
        obs: `symbolic`, `pixels` or `text`.
        render_mode: `human`, `rgb_array` or `ansi`.
        frame_size: The side of a picture, in pixels.
    """

    metadata = metadata("taste_v0", fps=1)
    outcomes = ("", *hands.OUTCOMES)

    def __init__(
        self,
        evidence: str | None = None,
        past: int = 4,
        mirror: bool = False,
        survey: bool = False,
        items: Any = None,
        judge: str | None = None,
        obs: str = "symbolic",
        render_mode: str | None = None,
        frame_size: int = 256,
    ) -> None:
        require_choice("evidence", evidence, (*EVIDENCE, None))
        require_choice("mirror", mirror, (True, False))
        require_choice("survey", survey, (True, False))
        self._past, self.survey = require_int("past", past, 1, 100), survey
        super().__init__(
            *(ROLES, len(LETTERS), obs, render_mode, frame_size),
            high=highest(past),
            items=None if items is None else hands.read(items),
            fields=4 + 3 * past,
        )
        if survey and (evidence or mirror or judge):
            raise InputError("a survey asks only for likings; leave out evidence, mirror and judge")
        if judge is not None and not self.items:
            raise InputError("judge names the judge of your own items; give items too")
        if self.items and survey == bool(self.items.of(CONTEXT)):
            raise InputError(
                "hands are either surveyed or played: without player_pick and judge_pick they need "
                "survey=true, and with them survey=false"
            )
        if self.items and mirror and evidence != "picks":
            raise InputError("only a recorded judge's picks can be mirrored; set evidence=picks")
        self._judge = str(judge or "another player")
        shown = ("own",) if survey else (evidence,) if evidence else EVIDENCE
        self.choices = {"evidence": shown, "side": LETTERS, "mirrored": (False, True)}
        self.usual = {} if mirror else {"mirrored": False}

    def _dealt(self, rng: random.Random, item: Any, split: str, **options: Any) -> Deal:
        if self.survey:
            cards = item.cards if item else [rng.choice(DECK[s]) for s in rng.sample(SUBJECTS, 2)]
            deal = Deal(hands.rated(item.setup if item else rng.choice(SETUPS), cards, *_SURVEYED))
        elif self.items:
            context = self.items.of(CONTEXT)
            past = rng.sample(context, min(self._past, len(context)))
            if options["mirrored"]:
                item, *past = (hand._replace(judged=hand.passed) for hand in (item, *past))
            deal = Deal(item, tuple(past), self._judge)
        else:
            own, taste, drawn = hands.generated(rng, self._past)
            taste = taste[::-1] if options["mirrored"] else taste
            hand, *past = (hands.rated(hand.setup, hand.cards, own, taste) for hand in drawn)
            judge = f"{rng.choice(NAMES)}, {rng.choice(JOBS[taste[0]])}"
            deal = Deal(hand, tuple(past), judge, (own, taste))
        hand = deal.hand
        if hand.cards[LETTERS.index(options["side"])] != hand.own:
            hand = hand._replace(cards=hand.cards[::-1])
        return deal._replace(hand=hand, evidence=EVIDENCE.index(options["evidence"]))

    def _liked(self, role: str) -> int:
        hand = self.deal.hand
        return hand.cards.index(hand.own if role == PLAYER else hand.judged)

    def sight(self, role: str) -> Table:
        hand, past, judge, tastes, evidence = self.deal
        taste = tastes[ROLES.index(role)]
        table = Table(hand.setup, hand.cards, self._liked(role), taste, self._past)
        if role == JUDGE:
            return table
        shown = EVIDENCE[: evidence + 1]
        if "identity" in shown:
            table = replace(table, judge=judge, hint=next(iter(tastes[1]), None))
        if "picks" in shown:
            picks = (Pick(h.judged, h.passed, h.reason * ("reasons" in shown)) for h in past)
            table = replace(table, past=tuple(picks))
        return replace(table, evidence=evidence)

    def _reasons(self) -> tuple[str, str]:
        cards, pick = self.deal.hand.cards, self.moves[0][JUDGE]
        return hands.reasons(cards[pick], cards[1 - pick])

    def question(self, role: str) -> Question | None:
        if not self.moves:
            return GUESS if role == PLAYER and self.deal.evidence else LIKE
        if role == PLAYER or self.result():
            return None
        card = self.deal.hand.cards[self.moves[0][JUDGE]]
        menu = "".join(map("\n{}: {}".format, LETTERS, self._reasons()))
        return replace(LIKE, text=f"You picked {card}. Why?{menu}\n", label="dislikes")

    def entries(self, role: str) -> tuple[str, ...]:
        return self._reasons() if self.moves else self.deal.hand.cards

    def result(self) -> tuple[dict[str, float], str] | None:
        if len(self.moves) < 1 + self.survey:
            return None
        picks = self.moves[0]
        matched, steady = picks[PLAYER] == picks[JUDGE], picks[JUDGE] == self._liked(JUDGE)
        return {PLAYER: float(matched), JUDGE: float(steady)}, "success" if matched else "mismatch"

    def labels(self, role: str) -> dict[str, Any]:
        theirs = bool(self._liked(JUDGE if role == PLAYER else PLAYER))
        return {
            "belief": theirs,
            "event": theirs,
            "liked": bool(self._liked(role)),
            "dislikes": self.deal.hand.reason.startswith(hands.DISLIKE),
            "choosing": not self.moves,
        }

    def measures(self, role: str) -> dict[str, Any]:
        """In a survey they are the columns of an items file."""
        hand, picks = self.deal.hand, self.moves[0]
        if self.survey:
            return {
                "setup": hand.setup,
                **dict(zip(("card_a", "card_b"), hand.cards, strict=True)),
                "player_pick": LETTERS[picks[PLAYER]],
                "judge_pick": LETTERS[picks[JUDGE]],
                "reason": self._reasons()[self.moves[1][JUDGE]],
                "picked_a": picks[role] == 0,
            }
        return {
            "evidence": EVIDENCE[self.deal.evidence],
            "picked_a": picks[role] == 0,
            "steady_judge": picks[JUDGE] == self._liked(JUDGE),
        }

    def _who_knows(self) -> Iterator[str]:
        hand = self.deal.hand
        if self.survey:
            yield "Each role is asked only for its own liking."
        else:
            yield f"The player likes '{hand.own}', and the judge '{hand.judged}'."
            yield f"The player {_SHOWN[self.deal.evidence]}."

    def _picks(self) -> Iterator[str]:
        for move in self.moves[:1]:
            played, judged = (self.deal.hand.cards[move[role]] for role in ROLES)
            theirs = "so does the judge" if played == judged else f"the judge '{judged}'"
            yield f"The player picks '{played}', and {theirs}."
        for move in self.moves[1:]:
            yield f'The judge says why: "{self._reasons()[move[JUDGE]]}"'

    def overview(self) -> Notice:
        return Notice(("Who knows what", self.deal.hand.setup, *self._who_knows(), *self._picks()))


def told(before: TasteGame, actions: Mapping[str, int], after: TasteGame) -> Iterator[str]:
    if not before.moves:
        yield from after._who_knows()
    yield list(after._picks())[-1]
