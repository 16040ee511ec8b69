"""What a language model is tuned on: an expert's decisions, or questions about stories."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from agents import Agent, Decision, Request
from agents.protocol import watched
from relay_env import Episode, InputError, Question
from relay_env.pairs import Clip, demonstrated
from relay_env.stories import MultipleChoice, Story, trials_of
from relay_env.stories.story import ROLE
from relay_env.world import NO_EXPERT


@dataclass(frozen=True, eq=False)
class Example:
    """A question after a clip, with its right answer.

    Attributes:
        role: Who sees the clip.
        clip: The views so far.
        question: As an agent gets it in play.
        right: The number of the right option.
        allowed: Marks the legal options, where only some are.
        reasoning: A chain of thought that leads to the answer, if one is given.
    """

    role: str
    clip: Clip
    question: Question
    right: int
    allowed: tuple[bool, ...] | None = None
    reasoning: str = ""

    def request(self, agent: Agent) -> Request:
        """The question, put to an agent that has watched the clip."""
        return Request(watched(agent, self.role, self.clip), self.question, allowed=self.allowed)

    def is_answered_by(self, decision: Decision) -> bool:
        """Whether the likeliest legal option is the right one."""
        choice = np.where(self.allowed or True, decision.logits, -np.inf).argmax()
        return not decision.fault and bool(choice == self.right)

    def size(self) -> int:
        """A rough measure of its prompt's length."""
        views = sum(view.array.size for view in self.clip)
        return views + len(self.question.text) + len(self.reasoning)


Group = Sequence[Example]
"""Examples that are learned in one step, such as twins. What they share cancels in the gradient."""


def decisions(twins: Sequence[Episode], role: str, control: str) -> list[Group]:
    """The expert's decisions in these episodes. A group has each one's n-th decision."""
    groups = defaultdict(list)
    for episode in twins:
        for number, example in enumerate(_decisions_in(episode, role, control)):
            groups[number].append(example)
    return list(groups.values())


def _decisions_in(episode: Episode, role: str, control: str) -> Iterator[Example]:
    """A decision that only repeats the one before, in the same view, is left out."""
    clip: Clip = ()
    previous = None
    for world, actions in demonstrated(episode):
        if None in actions.values():
            raise InputError(f"{NO_EXPERT}. `relay train grpo --reward return` needs none")
        if role not in actions:
            continue
        clip, turn = (*clip, world.view(role)), world.turn(role, control)
        situation = clip[-1].key, turn, actions[role]
        if turn.question and situation != previous:
            yield Example(
                role, clip, turn.question, turn.actions.index(actions[role]), turn.allowed
            )
        previous = situation


def questions_about(
    item: Story | MultipleChoice, kinds: Collection[str], chains: bool
) -> list[Group]:
    """For a pair, a group for each of these kinds of question: both twins, in both orders.

    For an unpaired question, one group with all the rotations of its options. With `chains` its
    given chain of thought is copied, which may name a letter, so it keeps the file's order.
    """
    groups, reasoning = defaultdict(list), getattr(item, "reasoning", "") if chains else ""
    for trial in trials_of(item, 1 if reasoning else None):
        if (kind := trial.key.get("question")) in (None, *kinds):
            example = Example(ROLE, trial.clip(), trial.question, trial.right, None, reasoning)
            groups[kind].append(example)
    return list(groups.values())
