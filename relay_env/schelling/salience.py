"""What a player sees, the model of salience, and the scripted players."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from relay_env.menus import Sight
from relay_env.strategy import Strategy

ROLES = ("picker_0", "picker_1")
LETTERS = ("A", "B", "C", "D")
NONE, WEAK, STRONG = range(3)


class Word(NamedTuple):
    """A word with its links to the player's persona, and to the partner's if that is known."""

    text: str
    mine: int
    theirs: int
    common: bool


@dataclass(frozen=True)
class Menu(Sight):
    """`partner` is the other's persona, or None. `known` says if the other knows `persona`."""

    persona: str
    partner: str | None
    known: bool
    words: tuple[Word, ...]

    def paragraphs(self) -> Sequence[str]:
        return (
            f"You are {self.persona}.",
            f"Your partner is {self.partner}."
            if self.partner
            else "You do not know who your partner is.",
            f"Your partner {'knows' if self.known else 'does not know'} who you are.",
            "\n".join(f"{k}: {word.text}" for k, word in zip(LETTERS, self.words, strict=True)),
        )

    def symbols(self) -> Sequence[int]:
        return (bool(self.partner), self.known, *(n for word in self.words for n in word[1:]))

    def most_salient(self, mine: bool, theirs: bool) -> int:
        """The word that stands out, if these personas are taken to be mutual knowledge.

        A word is as salient as its weakest link to those personas. Commonness settles a tie.
        """

        def salience(word: Word) -> tuple[int, bool]:
            return min([word.mine] * mine + [word.theirs] * theirs, default=NONE), word.common

        return self.words.index(max(self.words, key=salience))

    def focal(self) -> int:
        """The right pick. A persona is mutual knowledge once the other player knows it."""
        return self.most_salient(self.known, bool(self.partner))

    def conflated(self) -> int:
        """The pick of one who knows its partner, and so takes it that they know each other."""
        return self.most_salient(self.known or bool(self.partner), bool(self.partner))


PLAYERS = {
    "focal": Strategy(ROLES, Menu.focal),
    "conflating": Strategy(ROLES, Menu.conflated),
    "egocentric": Strategy(ROLES, lambda menu: menu.most_salient(True, False)),
}
