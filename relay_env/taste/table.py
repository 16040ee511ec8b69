"""What a role sees at the table, and the scripted players."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

from relay_env.menus import Sight
from relay_env.strategy import Strategy
from relay_env.taste.cards import SUBJECT_OF, SUBJECTS
from relay_env.taste.hands import DISLIKE, FAVOURITES, LETTERS, LOVE, Taste

ROLES = PLAYER, JUDGE = "guesser_0", "judge_0"
EVIDENCE = ("own", "judge", "identity", "picks", "reasons")
"""The five conditions. Each shows all that the one before it does."""


class Pick(NamedTuple):
    """One of the judge's past picks. `reason` is empty if it is not shown."""

    picked: str
    passed: str
    reason: str

    def named(self, verb: str) -> list[str]:
        """The subjects that the reason says the judge loves, or dislikes."""
        return [s for s in SUBJECTS if self.reason.startswith(verb) and s in self.reason]


def _code(subject: str | None) -> int:
    return 1 + SUBJECTS.index(subject) if subject else 0


@dataclass(frozen=True)
class Table(Sight):
    """`liked` is the card that the role itself prefers, and `taste` the one it was given, if any.

    `hint` is the subject that the judge's job goes with. `room` is the most picks that are shown.
    """

    setup: str
    cards: tuple[str, ...]
    liked: int
    taste: Taste
    room: int
    evidence: int = 0
    judge: str = ""
    hint: str | None = None
    past: tuple[Pick, ...] = ()

    def paragraphs(self) -> Sequence[str]:
        picks = [
            f"- {pick.picked}, over {pick.passed}." + f' "{pick.reason}"' * bool(pick.reason)
            for pick in self.past
        ]
        return (
            "Two cards",
            f"Your own taste, best first: {', '.join(self.taste)}." * bool(self.taste),
            f"The judge is {self.judge}." * bool(self.judge),
            "\n".join(["Earlier, the judge picked:", *picks]) * bool(picks),
            "\n".join([self.setup, *map("{}: {}".format, LETTERS, self.cards)]),
        )

    def symbols(self) -> Sequence[int]:
        loved, disliked = self._named(LOVE), self._named(DISLIKE)
        feelings = [1 if subject in loved else 2 * (subject in disliked) for subject in SUBJECTS]
        cards = [*self.cards, *(card for pick in self.past for card in pick[:2])]
        subjects = [_code(SUBJECT_OF.get(card)) for card in cards]
        padding = [0, 0] * (self.room - len(self.past))
        return (self.evidence, self.liked, *feelings, _code(self.hint), *subjects, *padding)

    def _named(self, verb: str) -> set[str]:
        return {subject for pick in self.past for subject in pick.named(verb)}

    def _likeliest(self) -> list[Taste]:
        """The tastes that fit the most clues: the job, each pick, and each subject of a reason."""
        loved, disliked = self._named(LOVE), self._named(DISLIKE)
        known = [pick for pick in self.past if SUBJECT_OF.keys() >= set(pick[:2])]
        beats = [(SUBJECT_OF[pick.picked], SUBJECT_OF[pick.passed]) for pick in known]
        fits = {
            taste: (taste[0] == self.hint)
            + sum(taste.index(winner) < taste.index(loser) for winner, loser in beats)
            + len(loved.intersection(taste[:FAVOURITES]))
            + len(disliked.intersection(taste[-FAVOURITES:]))
            for taste in permutations(SUBJECTS)
        }
        best = max(fits.values())
        return [taste for taste, fit in fits.items() if fit == best]

    def learned(self) -> int | list[int]:
        """Asked to play for the judge, it lets the likeliest tastes vote. Chance settles a tie."""
        if not self.evidence:
            return self.liked
        if not SUBJECT_OF.keys() >= set(self.cards):
            return [0, 1]
        first, second = (SUBJECT_OF[card] for card in self.cards)
        votes = [taste.index(second) < taste.index(first) for taste in self._likeliest()]
        return [0, 1] if 2 * sum(votes) == len(votes) else int(2 * sum(votes) > len(votes))


def highest(room: int) -> tuple[int, ...]:
    """The largest value of each symbol."""
    count = len(SUBJECTS)
    return (len(EVIDENCE) - 1, 1, *[2] * count, *[count] * (3 + 2 * room))


PLAYERS = {
    "own-taste": Strategy((PLAYER,), lambda table: table.liked),
    "contrary": Strategy((PLAYER,), lambda table: 1 - table.liked),
    "learner": Strategy((PLAYER,), Table.learned),
}
