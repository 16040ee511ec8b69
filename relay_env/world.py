"""What agents and studies may assume of any world."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import compress, repeat
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from relay_env.errors import InputError

Frame = NDArray[np.uint8]
"""An RGB picture, (height, width, 3)."""

EXPERT = "expert"
"""The label that names the right action, in a world whose questions offer all its actions."""
NO_EXPERT = (
    "this needs an expert: give the WorldSpec `expert`, from (env, role) to the right action"
)
SPLITS = ("test", "fit", "validation")
MAX_EPISODES = 1_000_000


@dataclass(frozen=True)
class Question:
    """Something to ask an agent.

    Attributes:
        text: The question itself.
        label: The world's label whose value is the index of the right option.
        briefing: It stands before the frames, so that all questions with one briefing share the
            work on a clip.
        options: The possible answers. The first is the safe one.
        statements: The sentences that hold when the answer is No and when it is Yes.
        chain: The characters whose nested beliefs it asks about, outermost first. It is empty for
            a question about reality, and where they are not known.
        plain: The same question with no mind in it, to be asked inside the chain's perspective.
    """

    text: str
    label: str = ""
    briefing: str = ""
    options: tuple[str, ...] = ("No", "Yes")
    statements: tuple[str, ...] = ()
    chain: tuple[str, ...] = ()
    plain: str = ""

    def statement(self, answer: bool) -> "Question":
        """Whether the statement that goes with `answer` is true, as a question."""
        if len(self.statements) != 2:
            raise InputError(f"the question {self.text!r} has no pair of statements")
        return Question(f"{self.statements[answer]} Is that true?", briefing=self.briefing)


@dataclass(frozen=True)
class Turn:
    """What a role must decide on one step.

    Attributes:
        question: None where there is nothing to decide, and then there is one action.
        actions: `actions[i]` carries out the question's option i.
        allowed: Marks the legal options, where only some are.
    """

    question: Question | None
    actions: tuple[int, ...]
    allowed: tuple[bool, ...] | None = None

    @property
    def legal_actions(self) -> tuple[int, ...]:
        return tuple(compress(self.actions, self.allowed or repeat(True)))


def _no_picture(array: NDArray[np.uint8], size: int) -> Frame:
    raise InputError("this observation has only words, so it needs an agent that reads text")


@dataclass(frozen=True, eq=False)
class View:
    """One observation. Pixels are drawn from the array alone, and only when they are wanted.

    Attributes:
        array: The observation in symbols, or as a small picture.
        draw: From the array and a height in pixels to a picture.
        truth: The world's labels for a privileged agent, and None for all others.
        pinned: It is part of a fixed clip: an agent may not skip it as old or as a repeat.
        describe: Gives `text`.
        observation: In a user's own env, what the env itself gave.
        legend: Says how to read `text`. A model that reads the text gets this once, before it.
        extra: In a user's own env, the bytes of any words and picture that the array lacks.
        actions: In a user's own env, the role's actions. `number_of` gives the option for one.
    """

    array: NDArray[np.uint8]
    draw: Callable[[NDArray[np.uint8], int], Frame] = field(repr=False)
    truth: Mapping[str, bool] | None = None
    pinned: bool = False
    describe: Callable[[], str] = field(default=str, repr=False)
    observation: Any = field(default=None, repr=False)
    legend: str = field(default="", repr=False)
    extra: bytes = field(default=b"", repr=False)
    actions: Any = field(default=None, repr=False)

    @classmethod
    def of_text(cls, text: str) -> "View":
        """A pinned view that has words and no picture. Its array holds their bytes."""
        array = np.frombuffer(text.encode(), np.uint8)
        return cls(array, _no_picture, pinned=True, describe=lambda: text)

    @property
    def key(self) -> bytes:
        """Equal for two views of one world that show the same."""
        return self.array.tobytes() + self.extra

    @property
    def has_picture(self) -> bool:
        return self.draw is not _no_picture

    @property
    def text(self) -> str:
        """The same observation in words; empty if the world has none for it."""
        return self.describe()

    def pixels(self, size: int) -> Frame:
        """The observation as a picture, `size` pixels high."""
        return self.draw(self.array, size)


@runtime_checkable
class World(Protocol):
    """A PettingZoo parallel env that can be cloned, and that labels and narrates itself.

    Attributes:
        possible_agents: The roles.
        agents: The roles still playing; empty once the episode is over.
    """

    possible_agents: list[str]
    agents: list[str]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any: ...

    def step(self, actions: dict[str, int]) -> Any: ...

    def clone(self) -> Self:
        """An independent world with the same future."""

    def view(self, role: str, fog: bool = True) -> View:
        """What `role` sees; without fog, the whole world with its field of view marked."""

    def labels(self, role: str) -> dict[str, bool]:
        """Ground truth about `role`. It includes `event`, and the label of every question."""

    def turn(self, role: str, control: str) -> Turn:
        """What `role` must decide now, at the `decision` or `primitive` level of control."""

    def measures(self, role: str) -> dict[str, Any]:
        """Figures about `role` in the episode so far, for its row."""


def expert_action(world: World, role: str) -> int | None:
    """The role walks by the world's script, and answers its question rightly. None if the world
    does not know the right answer."""
    turn = world.turn(role, "decision")
    if turn.question is None:
        return turn.actions[0]
    return turn.actions[world.labels(role)[turn.question.label]] if turn.question.label else None


def expert_actions(world: World) -> dict[str, int]:
    """The `expert_action` of each role."""
    actions: dict[str, Any] = {role: expert_action(world, role) for role in world.agents}
    if None in actions.values():
        raise InputError(NO_EXPERT)
    return actions


def family_seed(*key: object) -> int:
    """A seed below 2**48 for `key`; small enough to survive JSON in any language."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:6], "big")


def family_of(seed: int, number: int, split: str) -> int:
    """The split is in the family's residue, so no two splits can ever share one."""
    return family_seed(int(seed), number) * len(SPLITS) + SPLITS.index(split)
