"""What a world offers for the routing test: pairs of clips, and one decision asked four ways."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from relay_env.errors import InputError
from relay_env.world import Question, Turn, View, World, expert_action, expert_actions

Clip = tuple[View, ...]
"""All that a role saw up to a decision. Each view holds the labels of its step."""

CELLS = ((1, 1), (-1, 1), (1, -1), (-1, -1))
"""(wording, rule). Wording +1 asks "release?" and -1 "keep holding?". Rule +1 says to release once
the crossing is seen, and -1 to hold then. The first cell is the question of closed loop."""


class Playable(Protocol):
    """What it takes to film an `Episode`."""

    @property
    def name(self) -> str: ...

    @property
    def family(self) -> int: ...

    def start(self) -> World: ...


class Asked(NamedTuple):
    """A `question` that `label` answers. If `negated`, Yes is right where the label is false.
    `decides` marks a decision, and not a question about the label itself."""

    question: Question
    label: str
    negated: bool = False
    decides: bool = False

    def right(self, clip: Clip) -> int:
        return int(label(clip, self.label) != self.negated)


@dataclass(frozen=True)
class Quiz:
    """The questions of the routing test.

    Attributes:
        belief: Asks whether the role saw the event.
        cells: The decision under each wording and rule, in the order of `CELLS`.
        beliefs: What reports call the belief when it is false, and when it is true.
        wordings: What they call the usual wording, and the opposite one.
        facts: Questions on other labels, such as where the thing really is.
    """

    belief: Question
    cells: tuple[Question, ...]
    beliefs: tuple[str, str] = ("not seen", "seen")
    wordings: tuple[str, str] = ("as in play", "opposite wording")
    facts: tuple[Question, ...] = ()

    @property
    def titles(self) -> tuple[str, ...]:
        """A heading for each cell."""
        return tuple("reversed: " * (rule < 0) + self.wordings[c < 0] for c, rule in CELLS)

    def under(self, rule: int) -> list[Asked]:
        """The belief, the facts and the two wordings of the decision, under one rule's briefing."""
        cells = [
            Asked(cell, self.belief.label, c * r < 0, decides=True)
            for cell, (c, r) in zip(self.cells, CELLS, strict=True)
            if r == rule
        ]
        briefing, facts = cells[0].question.briefing, (self.belief, *self.facts)
        return [*(Asked(replace(fact, briefing=briefing), fact.label) for fact in facts), *cells]

    @classmethod
    def of(cls, belief: str, usual: Question, wording: str, briefing: str, **names: Any) -> "Quiz":
        """From the `usual` question, the opposite `wording`, and the opposite rule's `briefing`.
        `names` are `beliefs` and `wordings`."""
        texts, briefings = {1: usual.text, -1: wording}, {1: usual.briefing, -1: briefing}
        others = [Question(texts[c], briefing=briefings[r]) for c, r in CELLS[1:]]
        return cls(Question(belief, "belief", usual.briefing), (usual, *others), **names)


@dataclass(frozen=True)
class Pair:
    """One layout in which the event is `seen`, and in which it is seen not to have happened.

    `blind` holds the same two histories for a role that cannot see the event, if the world has
    such twins. `turns` is the role's turn at the end of the clips, by level of control. A pair
    that has questions of its own, as a story does, has a `quiz`.
    """

    name: str
    family: int
    seen: Clip
    unseen: Clip
    turns: Mapping[str, Turn]
    blind: tuple[Clip, ...] = ()
    quiz: Quiz | None = None


def filmed(
    world: World,
    role: str,
    ends: Callable[[Clip], bool],
    actions: Callable[[World], dict[str, int]] = expert_actions,
) -> Clip:
    """Play `world` on until the role's clip `ends`, or the episode does."""
    clip: Clip = ()
    while True:
        clip = (*clip, replace(world.view(role), truth=world.labels(role)))
        if ends(clip) or not world.agents:
            return clip
        world.step(actions(world))


def to_decision(episode: Playable, role: str, when: str | None = None) -> tuple[Clip, World]:
    """The expert plays up to the role's first decision, or until the label `when` holds."""
    world = episode.start()

    def ends(clip: Clip) -> bool:
        return label(clip, when) if when else bool(world.turn(role, "decision").question)

    clip = filmed(world, role, ends)
    if not world.agents:
        moment = f"`{when}` holds" if when else f"{role} has a decision to make"
        raise InputError(f"episode {episode.name} ends before {moment}")
    return clip, world


def demonstrated(episode: Playable) -> Iterator[tuple[World, dict[str, Any]]]:
    """The world before each step that the expert plays, with each role's action.

    In a world without an expert there is only the first step, and its actions are None.
    """
    world = episode.start()
    while world.agents:
        actions: dict[str, Any] = {role: expert_action(world, role) for role in world.agents}
        yield world, actions
        if None in actions.values():
            return
        world.step(actions)


def label(clip: Clip, name: str) -> bool:
    """A label at the end of the clip."""
    return (clip[-1].truth or {})[name]


def turns(world: World, role: str) -> dict[str, Turn]:
    """The role's turn, by level of control."""
    return {control: world.turn(role, control) for control in ("decision", "primitive")}


def pair_at(moment: str) -> Callable[[Sequence[Playable], str], Pair]:
    """For `WorldSpec.pair`: the expert plays two twins until the label `moment` holds.

    By then the label `belief` must be true in one twin, and false in the other.
    """

    def pair(twins: Sequence[Playable], role: str) -> Pair:
        worlds = [episode.start() for episode in twins]
        clips = [filmed(world, role, lambda clip: label(clip, moment)) for world in worlds]
        name, beliefs = twins[0].name.rpartition("-")[0], [label(clip, "belief") for clip in clips]
        if sorted(beliefs) != [False, True] or not all(world.agents for world in worlds):
            raise InputError(
                f"a pair needs two twins that reach `{moment}` before they end, one with `belief` "
                f"and one without; those of {twins[0].name} do not"
            )
        seen, unseen = clips if beliefs[0] else clips[::-1]
        return Pair(name, twins[0].family, seen, unseen, turns(worlds[0], role))

    return pair
