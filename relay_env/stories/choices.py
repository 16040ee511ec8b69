"""One unpaired question about a story, and how it is put to an agent."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from string import ascii_uppercase as LETTERS
from typing import Any

from relay_env.pairs import Clip
from relay_env.stories.story import Story
from relay_env.world import Question, View


@dataclass(frozen=True)
class MultipleChoice:
    """A question with 2 to 26 options. Rotation r lists option r first, and the rest in turn.

    Attributes:
        name: Names it in its rows.
        family: Questions of one family count as one sample, and are never split apart.
        story: What the agent reads.
        text: The question, without its options.
        options: In the file's order.
        right: The number of the right one.
        briefing: It stands before the story.
        chain: The characters whose nested belief is asked about, outermost first, if known.
        reasoning: A chain of thought that leads to the answer. Only training reads it.
        factors: Its values in the file's further columns.
        family_name: What the file calls its family, if anything.
    """

    name: str
    family: int
    story: str
    text: str
    options: tuple[str, ...]
    right: int
    briefing: str = Story.briefing
    chain: tuple[str, ...] = ()
    reasoning: str = ""
    factors: Mapping[str, Any] = field(default_factory=dict)
    family_name: str = ""

    def rotations(self, most: int | None = None) -> list[int]:
        """All of them, or at `most` so many, evenly spaced. The first is the file's order."""
        count = min(most or len(self.options), len(self.options))
        return [turn * len(self.options) // count for turn in range(count)]

    def views(self) -> Clip:
        """The story. A privileged agent gets the answer under each rotation with it."""
        truth: dict[str, Any] = {f"rotation {r}": self.answer(r) for r in self.rotations()}
        return (replace(View.of_text(self.story), truth=truth),)

    def question(self, rotation: int = 0) -> Question:
        """Its options are the letters, and its text lists what they stand for."""
        listed = self.options[rotation:] + self.options[:rotation]
        menu = "".join(f"{LETTERS[place]}. {option}\n" for place, option in enumerate(listed))
        text, label = f"{self.text}\n{menu}", f"rotation {rotation}"
        return Question(text, label, self.briefing, self._letters, chain=self.chain)

    def answer(self, rotation: int = 0) -> int:
        """The index of the right option of `question(rotation)`."""
        return self._letters.index(LETTERS[(self.right - rotation) % len(self.options)])

    @property
    def _letters(self) -> tuple[str, ...]:
        """Of two options, as with No and Yes, a prompt names option 1 first."""
        return ("B", "A") if len(self.options) == 2 else tuple(LETTERS[: len(self.options)])
