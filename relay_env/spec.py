"""What a world declares about itself. Commands, reports and trainers know a world only by this."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import gymnasium

from relay_env.errors import InputError, require_choice, require_int, require_known
from relay_env.outside.world import OutsideWorld
from relay_env.pairs import Pair, Quiz
from relay_env.world import MAX_EPISODES, SPLITS, Episode, Turn, World, family_of

_OPEN_ENDED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)

Twins = Mapping[str, Mapping[str, Any]]
"""The `reset` options of each episode in a family, by a short name."""


Reading = Callable[[Any, str], Any]
"""A function of your env, as your factory returned it, and of a role."""


@dataclass(frozen=True)
class Label:
    """A fact about a role that holds, or not, at each step.

    Attributes:
        meaning: What it says when it is true, such as "the cue was a key".
        read: Gives its value. A `World` gives its labels itself.
        options: If given, the label names one of these by its index, and is not True or False.
    """

    meaning: str
    read: Reading | None = None
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measure:
    """A figure of each episode, for reports.

    Attributes:
        title: Its column's heading.
        meaning: What it is, for the note under the table.
        form: A number format such as `.1f`. Without one the measure is True or False: a rate.
        read: Gives its value at the end of the episode. A `World` gives its measures itself.
    """

    title: str
    meaning: str = ""
    form: str | None = None
    read: Reading | None = None


@dataclass(frozen=True)
class Fact:
    """A remembered fact, as `relay surgery` needs it.

    `label` decodes into `classes`. Under the `plain` settings the fact is shown once, and never
    again. A world that can show it again lists those `recues`, and its action to `scout`.
    """

    label: str | tuple[str, ...]
    classes: tuple[str, ...]
    plain: Mapping[str, Any] = field(default_factory=dict)
    recues: tuple[str, ...] = ()
    scout: int | None = None


@dataclass(frozen=True, eq=False)
class WorldSpec:
    """A world's description. Only `make` is needed to play, replay and report it.

    Attributes:
        make: Builds a Gymnasium env, a PettingZoo parallel or AEC env, or a `World`. Its keyword
            arguments are the world's settings.
        expert: Gives the right action. It brings the `oracle` agent and imitation, and it plays
            while a probe is recorded. Without it, the agent under study plays then.
        decision: Gives a `Turn` with a Yes or No question where one is due, and otherwise None,
            in which case the expert acts. This is the `decision` level of control.
        actions: A name for each action, for people and models.
        briefing: Tells a person or a model what the task is.
        picture: Gives the role's own view as an RGB array, if its observation is no picture.
        outcome: Says in a word how the episode ended. Reports give the rate of `success`.
        max_steps: An episode that the env has not ended by then is cut off.
        labels: What each label means. Probes need labels.
        twins: The episodes that share a seed, or a function `(settings, role, number)` that gives
            them for one family. Twins are never split between fitting and testing.
        measures: The figures that reports show beside the return, by their field in a row.
        group_by: A field of the rows. Reports have a table for each of its values.
        groups: The titles of those tables.
        baselines: The best and the plainest agent. Reports show what an edit recovers between them.
            By default the oracle, if there is an expert, and always-no or else random.
        players: Scripted agents of this world. Each is the label that it answers by, or a function
            from a role to a `agents.planner.Mind`.
        picture_key: What each thing in a frame stands for.
        quiz: `role -> Quiz`, the questions of the routing test.
        pair: `(twins, role) -> Pair`, its clips.
        batch: `(count, roles, **settings)`, many worlds stepped at once, for PPO.
        embedded: For settings that name a file, a function that gives the file's content in its
            place. A run keeps that, and so replays after the file has moved or changed.
        fact: For belief surgery.
        terms: The world's own words, each with the definition that pages give for it.
        story: `(before, actions, after)`, two of your envs and each role's action between them.
            Gives a sentence for each event of that step, for the replay viewer. An episode's last
            sentence says who ended it and why.
    """

    make: Callable[..., Any]
    _: KW_ONLY
    expert: Reading | None = None
    decision: Callable[[Any, str], Turn | None] | None = None
    actions: Sequence[str] = ()
    briefing: str = ""
    picture: Reading | None = None
    outcome: Reading | None = None
    max_steps: int = 10_000
    labels: Mapping[str, Label] = field(default_factory=dict)
    twins: Twins | Callable[[Mapping[str, Any], str, int], Twins] = field(default_factory=dict)
    measures: Mapping[str, Measure] = field(default_factory=dict)
    group_by: str | None = None
    groups: Mapping[str, str] = field(default_factory=dict)
    baselines: tuple[str, ...] = ()
    players: Mapping[str, str | Callable[[str], Any]] = field(default_factory=dict)
    picture_key: Mapping[str, str] = field(default_factory=dict)
    quiz: Callable[[str], Quiz] | None = None
    pair: Callable[[Sequence[Episode], str], Pair] | None = None
    batch: Callable[..., Any] | None = None
    embedded: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    fact: Fact | None = None
    terms: Mapping[str, str] = field(default_factory=dict)
    story: Callable[[Any, Mapping[str, int], Any], Iterable[str]] | None = None
    name: str = "this world"

    def __post_init__(self) -> None:
        if not callable(self.make):
            raise InputError(f"a world is made by a function, and {self.make!r} is none")
        plainest = "always-no" if self.decision else "random"
        usual = ("oracle", plainest) if self.expert else (plainest,)
        object.__setattr__(self, "baselines", self.baselines or usual)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Each setting with its present value."""
        parameters = inspect.signature(self.make).parameters.values()
        named = {p.name: p.default for p in parameters if p.kind not in _OPEN_ENDED}
        return named | getattr(self.make, "keywords", {})

    def configured(self, **settings: Any) -> "WorldSpec":
        """The same world with some settings changed."""
        kinds = {parameter.kind for parameter in inspect.signature(self.make).parameters.values()}
        for name in () if inspect.Parameter.VAR_KEYWORD in kinds else settings:
            require_known(f"a setting of {self.name}", name, self.settings)
        return replace(self, make=partial(self.make, **settings)) if settings else self

    @cached_property
    def prototype(self) -> World:
        """A world that is never played. Each episode starts from a clone of it."""
        try:
            env = self.make()
        except (TypeError, AssertionError, gymnasium.error.Error) as error:
            raise InputError(f"cannot make {self.name} with these settings: {error}") from error
        return env if isinstance(env, World) else OutsideWorld(self, env)

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(self.prototype.possible_agents)

    def role(self, wanted: str | None) -> str:
        """`wanted` if the world has that role, or by default its first."""
        require_choice(f"a role in {self.name}", wanted or self.roles[0], self.roles)
        return wanted or self.roles[0]

    def episodes(
        self, count: int, split: str = "test", seed: int = 0, role: str | None = None
    ) -> list[Episode]:
        """`count` episodes, with `role`'s twins side by side. See `relay_env.episodes`."""
        require_int("episodes", count, 1, MAX_EPISODES)
        require_int("seed", seed, 0)
        require_choice("split", split, SPLITS)
        role = self.role(role)

        def family(number: int) -> list[Episode]:
            twins = self.twins(self.settings, role, number) if callable(self.twins) else self.twins
            key, start = family_of(seed, number, split), self.prototype.clone
            return [
                Episode(f"{split}-{number}-{twin}".rstrip("-"), key, key, start, options, self)
                for twin, options in (twins or {"": {}}).items()
            ]

        families = map(family, itertools.count())
        return list(itertools.islice(itertools.chain.from_iterable(families), count))

    def needed(self, part: str, job: str) -> Any:
        """One of the optional parts, or an error that says what to add."""
        if not (found := getattr(self, part)):
            raise InputError(
                f"{job} needs `{part}`, and {self.name} has none. For a world of your own, "
                "add it to a relay_env.WorldSpec, as docs/own-world.md shows"
            )
        return found

    def questions(self, role: str) -> Quiz:
        quiz: Quiz = self.needed("quiz", "the routing test")(role)
        return quiz

    def pairs(self, episodes: Sequence[Episode], role: str) -> list[Pair]:
        """A pair of clips for each family of these episodes."""
        pair = self.needed("pair", "the routing test")
        families = itertools.groupby(episodes, lambda episode: episode.family)
        return [pair(list(twins), role) for _, twins in families]
