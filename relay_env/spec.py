"""What a world declares about itself. Commands, reports and trainers know a world only by this."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import gymnasium

from relay_env.errors import InputError, require_choice, require_int, require_known
from relay_env.outside.world import Additions, OutsideWorld, can_clone
from relay_env.pairs import Pair, Quiz
from relay_env.readings import Challenge, Label, Measure, Reading
from relay_env.world import MAX_EPISODES, SPLITS, Turn, World, family_of, family_seed

_OPEN_ENDED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_TWINS_APART = 2**33  # more than a run's seed, which may be added to an episode's `chance`

Twins = Mapping[str, Mapping[str, Any]]
"""The `reset` options of each episode in a family, by a short name."""


@dataclass(frozen=True)
class Episode:
    """How to start one episode, as often as it is needed.

    Attributes:
        name: Names the episode in its rows.
        family: Episodes of one family are never split apart, and count as one sample. They are
            twins, and any others with the same item.
        seed: For the world's `reset`. Twins share it.
        make: Makes a world that has not been reset.
        options: For the world's `reset`, such as which twin this is.
        spec: Describes the world.
        chance: An agent that samples its actions draws them from `seed` and this.
    """

    name: str
    family: int
    seed: int
    make: Callable[[], World] = field(repr=False)
    options: Mapping[str, Any] = field(default_factory=dict)
    spec: "WorldSpec | None" = field(default=None, repr=False, compare=False)
    chance: int = 0

    def start(self) -> World:
        world = self.make()
        world.reset(seed=self.seed, options=dict(self.options))
        return world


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


@dataclass(frozen=True)
class Coaching:
    """What helps PPO in a world that is hard to learn from its symbols and its reward alone.

    Attributes:
        features: `(arrays, roles)`, to the network's inputs. By default the symbols are encoded.
            A stored policy finds them again only through the registry of worlds.
        symbols: The largest value in each channel, if the observation space's are not to be used.
        potential: From those inputs to a number, whose rise is paid early in training.
        failures: The outcomes for which `refund` is paid early in training.
        refund: It keeps a learner from settling for doing nothing.
        memory_refund: Takes its place for a recurrent learner, in a batch that `needs_memory`.
    """

    features: Callable[[Any, Any], Any] | None = None
    symbols: tuple[int, ...] = ()
    potential: Callable[[Any], Any] | None = None
    failures: tuple[str, ...] = ()
    refund: float = 0.0
    memory_refund: float = 0.0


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
        actions: A name for each action, for people and models; or such names for each role.
        mask: Gives the role's action mask, or None, if the env keeps it in no usual place.
        briefing: Tells a person or a model what the task is.
        picture: Gives the role's own view as an RGB array, if its observation is no picture.
        outcome: Says in a word how the episode ended. Reports give the rate of `success`.
        max_steps: An episode that the env has not ended by then is cut off.
        labels: What each label means. Probes need labels.
        twins: The episodes that share a seed, or a function `(settings, role, number)` that gives
            them for one family. Twins are never split between fitting and testing.
        families: `(env, split)`, to how many families there are, or None if there is no end.
        item: From an env that has been reset, to a plain value that says which item it holds,
            where seeds can draw one twice. All episodes of an item are then one family.
        released: The settings under which runs were made before splits were checked.
        measures: The figures that reports show beside the return, by their field in a row.
        correct: The measure that says whether the role decided rightly, where twins call for
            opposite decisions. Reports then lead with twin accuracy, and audit its shortcuts.
        challenge: The question with which the page of a rollout opens.
        shortcuts: Labels that an agent might go by in place of the right reason, each in words.
        landmark: A label whose onset every clip shows. The audit also counts frames back from it.
        group_by: A field of the rows. Reports have a table for each of its values.
        groups: The titles of those tables.
        graded: The groups are rising steps, and each family has episodes in all of them. Reports
            then test each step against the next.
        baselines: The best and the plainest agent. Reports show what an edit recovers between them.
            By default the oracle, if there is an expert, and always-no or else random.
        yardsticks: `(settings, role)`, to the names of scripted agents that play beside the agent
            under study, also in `relay rollout`.
        players: Scripted agents of this world. Each is the label that it answers by, or a function
            from a role to a `agents.planner.Mind`.
        picture_key: What each thing in a frame stands for.
        quiz: `role -> Quiz`, the questions of the routing test.
        quiz_takes_settings: Its words depend on the world's settings, which it gets after the role.
        pair: `(twins, role) -> Pair`, its clips.
        batch: `(count, roles, **settings)`, many worlds stepped at once. It makes PPO faster.
        coaching: Features and reward shaping for PPO.
        embedded: For settings that name a file, a function that gives the file's content in its
            place. A run keeps that, and so replays after the file has moved or changed.
        fact: For belief surgery.
        terms: The world's own words, each with the definition that pages give for it.
        story: `(before, actions, after)`, two of your envs and each role's action between them.
            Gives a sentence for each event of that step, for the replay viewer. An episode's last
            sentence says who ended it and why.
        memory: What a language model keeps unless a command says otherwise: a `window` of its
            latest views, or `all` where the evidence is gone by the time of the decision.
        narrated: Its pictures are only pages of its words, so by default a VLM gets the words.
    """

    make: Callable[..., Any]
    _: KW_ONLY
    expert: Reading | None = None
    decision: Callable[[Any, str], Turn | None] | None = None
    actions: Sequence[str] | Mapping[str, Sequence[str]] = ()
    mask: Reading | None = None
    briefing: str = ""
    picture: Reading | None = None
    outcome: Reading | None = None
    max_steps: int = 10_000
    labels: Mapping[str, Label] = field(default_factory=dict)
    twins: Twins | Callable[[Mapping[str, Any], str, int], Twins] = field(default_factory=dict)
    families: Callable[[Any, str], int | None] | None = None
    item: Callable[[Any], object] | None = None
    released: Mapping[str, Any] = field(default_factory=dict)
    measures: Mapping[str, Measure] = field(default_factory=dict)
    correct: str | None = None
    challenge: Challenge | None = None
    shortcuts: Mapping[str, str] = field(default_factory=dict)
    landmark: str | None = None
    group_by: str | None = None
    groups: Mapping[str, str] = field(default_factory=dict)
    graded: bool = False
    baselines: tuple[str, ...] = ()
    yardsticks: Callable[[Mapping[str, Any], str], Sequence[str]] | None = None
    players: Mapping[str, str | Callable[[str], Any]] = field(default_factory=dict)
    picture_key: Mapping[str, str] = field(default_factory=dict)
    quiz: Callable[..., Quiz] | None = None
    quiz_takes_settings: bool = False
    pair: Callable[[Sequence[Episode], str], Pair] | None = None
    batch: Callable[..., Any] | None = None
    coaching: Coaching = Coaching()
    embedded: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    fact: Fact | None = None
    terms: Mapping[str, str] = field(default_factory=dict)
    story: Callable[[Any, Mapping[str, int], Any], Iterable[str]] | None = None
    memory: str = "window"
    narrated: bool = False
    name: str = "this world"

    def __post_init__(self) -> None:
        if not callable(self.make):
            raise InputError(f"a world is made by a function, and {self.make!r} is none")
        require_choice("a world's memory", self.memory, ("window", "all"))
        if self.correct:
            require_known("one of the world's measures", self.correct, self.measures)
        for label in (*self.shortcuts, *filter(None, [self.landmark])):
            require_known("one of the world's labels", label, self.labels)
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

    def as_released(self) -> "WorldSpec":
        """The world of a run that was begun before splits were checked."""
        return replace(self.configured(**self.released), item=None)

    @cached_property
    def prototype(self) -> World:
        """A world that is never played. Each episode starts from a clone of it."""
        try:
            env = self.make()
        except (TypeError, AssertionError, gymnasium.error.Error) as error:
            raise InputError(f"cannot make {self.name} with these settings: {error}") from error
        if isinstance(env, World) and can_clone(env):
            return env
        parts = {part.name: getattr(self, part.name) for part in fields(Additions)}
        return OutsideWorld(Additions(**parts), env)

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(self.prototype.possible_agents)

    def role(self, wanted: str | None) -> str:
        """`wanted` if the world has that role, or by default its first."""
        require_choice(f"a role in {self.name}", wanted or self.roles[0], self.roles)
        return wanted or self.roles[0]

    def twins_of(self, role: str, number: int) -> Twins:
        """The `reset` options of each episode in the family of this number."""
        twins = self.twins(self.settings, role, number) if callable(self.twins) else self.twins
        return twins or {"": {}}

    def beside(self, role: str, baselines: bool = True) -> list[str]:
        """The scripted agents that also play `role`: the yardsticks, and if asked the baselines."""
        yardsticks = self.yardsticks(self.settings, role) if self.yardsticks else ()
        return list(dict.fromkeys([*self.baselines * baselines, *yardsticks]))

    def episodes(
        self, count: int, split: str = "test", seed: int = 0, role: str | None = None
    ) -> list[Episode]:
        """`count` episodes, or all that there are, with `role`'s twins side by side."""
        require_int("episodes", count, 1, MAX_EPISODES)
        require_int("seed", seed, 0)
        require_choice("split", split, SPLITS)
        role = self.role(role)

        def family(number: int) -> list[Episode]:
            key, start = family_of(seed, number, split), self.prototype.clone
            found = [
                Episode(f"{split}-{number}-{twin}".rstrip("-"), key, key, start, options, self)
                for twin, options in self.twins_of(role, number).items()
            ]
            if self.item:
                shared = family_seed(self.item(_env_of(found[0].start())))
                found = [replace(twin, family=family_of(0, shared, split)) for twin in found]
            if not (self.correct or self.graded):
                return found
            # With one draw for both twins, a coin would never have both right.
            return [replace(twin, chance=k * _TWINS_APART) for k, twin in enumerate(found)]

        env = _env_of(self.prototype)
        if (most := self.families(env, split) if self.families else None) == 0:
            raise InputError(
                f"this needs episodes of the split {split}, and {self.name} has none; in a file "
                f"of items, write {split} in the column `split` of some rows"
            )
        families = map(family, itertools.islice(itertools.count(), most))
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
        quiz: Callable[..., Quiz] = self.needed("quiz", "the routing test")
        return quiz(role, self.settings) if self.quiz_takes_settings else quiz(role)

    def pairs(self, episodes: Sequence[Episode], role: str) -> list[Pair]:
        """A pair of clips for the twins of each seed among these episodes."""
        pair = self.needed("pair", "the routing test")
        families = itertools.groupby(episodes, lambda episode: episode.seed)
        return [pair(list(twins), role) for _, twins in families]


def _env_of(world: World) -> Any:
    return world.env if isinstance(world, OutsideWorld) else world
