"""What is asked on each scored item: the matrix's conditions, and those of the controls."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

import interventions
from agents import NO_EDIT, Condition, Edit
from eval.card.items import Item
from interventions.edits import has_other_sites
from probes import ProbeSet
from relay_env import Question
from relay_env.chain import case_questions
from relay_runs.folder import Row

REMOVALS = (0.5, 1.0, 2.0, 5.0)
POSITIONS = ("last", "vision_end", "vision_end+last")

Probes = Callable[[str, int], ProbeSet]
"""The probe set of a recording and a seed."""


@dataclass(frozen=True)
class Arm:
    """A condition, and what its rows say about it."""

    condition: Condition = NO_EDIT
    fields: Row = field(default_factory=dict)


@dataclass(frozen=True)
class Ask:
    """`control` is None in the matrix. `variant` names a rewording of the axis's question."""

    axis: str
    question: Question
    arm: Arm
    control: str | None = None
    variant: str | None = None

    @property
    def key(self) -> tuple[str | None, ...]:
        return self.control, self.axis, self.variant, self.arm.condition.name


def _arm(
    kind: str, probe: str, seed: int, strength: float, edit: Edit, tokens: str = "last"
) -> Arm:
    name = f"{kind} {probe} {strength:+g} seed {seed}" + (
        "" if tokens == "last" else f" at {tokens}"
    )
    fields = {"edit": kind, "probe": probe, "probe_seed": seed, "alpha": strength}
    return Arm(
        Condition(name, [edit], tokens=tokens),
        fields | ({} if tokens == "last" else {"tokens": tokens}),
    )


class Plan:
    """The asks of a run. With no `probes`, as for a scripted answerer, nothing is steered."""

    def __init__(
        self, options: Mapping[str, Any], axes: Sequence[str], probes: Probes | None
    ) -> None:
        self._options = options
        self._axes = axes
        self._probes = probes
        self._seed = options["probe_seeds"][0]
        self._made: dict[tuple[Any, ...], list[Arm]] = {}

    def _steering(self, kind: str, probe: str, seed: int, tokens: str = "last") -> list[Arm]:
        """Both signs of one edit. They are made once, so an agent can cache its work on them."""
        if self._probes is None:
            return []
        if (key := (kind, probe, seed, tokens)) not in self._made:
            probes, alpha = self._probes(probe, seed), self._options["alpha"]
            # Each probe gets random directions of its own.
            chance = zlib.crc32(f"{probe} {seed} {self._options['seed']}".encode())
            makers: dict[str, Callable[[ProbeSet, float], Edit]] = {
                "add": interventions.add,
                "random": partial(interventions.random_directions, seed=chance),
                "other_sites": partial(interventions.random_sites, seed=chance),
                "remove": partial(interventions.remove, times_sigma=self._options["remove_sigma"]),
            }
            strengths: Sequence[float] = REMOVALS if kind == "remove" else (-alpha, alpha)
            if kind == "other_sites" and not has_other_sites(probes):
                strengths = ()
            self._made[key] = [
                _arm(kind, probe, seed, one, makers[kind](probes, one), tokens) for one in strengths
            ]
        return self._made[key]

    def _beside_null(self, *probes: str) -> list[Arm]:
        pairs = product(probes, ("add", "random"))
        return [
            Arm(),
            *(arm for probe, kind in pairs for arm in self._steering(kind, probe, self._seed)),
        ]

    def of_scene(self, item: Item) -> list[Ask]:
        arms = self._beside_null(*item.questions)
        return [
            Ask(axis, question, arm, "positive")
            for axis, question in item.questions.items()
            for arm in arms
        ]

    def of_case(self, item: Item) -> list[Ask]:
        cells = product(self._axes, self._options["probe_seeds"], ("add", "random", "other_sites"))
        arms = [
            Arm(),
            *(arm for probe, seed, kind in cells for arm in self._steering(kind, probe, seed)),
        ]
        asks = [
            Ask(axis, question, arm) for axis, question in item.questions.items() for arm in arms
        ]
        if item.controlled:
            asks += [ask for name in self._options["controls"] for ask in self._control(name, item)]
        return asks

    def _control(self, name: str, item: Item) -> Iterator[Ask]:
        seed, asked = self._seed, item.questions
        wordings: list[tuple[str, str | None, Question]] = [
            (axis, None, one) for axis, one in asked.items()
        ]
        arms = [Arm()]
        if name == "removal":
            arms += self._steering("remove", "belief", seed)
        elif name == "shuffled":
            arms += self._steering("add", "belief-shuffled", seed)
        elif name == "tokens":
            wordings = [("intent", None, asked["intent"])]
            sources = (
                ("add", "belief"),
                ("add", "intent"),
                ("add", "vision_end"),
                ("random", "belief"),
            )
            arms += [
                arm
                for source, at in product(sources, POSITIONS)
                for arm in self._steering(*source, seed, at)
            ]
        elif name == "prompts":
            wordings = [("intent", *pair) for pair in case_questions.variants(item.role).items()]
        elif name == "polarity":
            wordings = [
                ("intent", "plain", asked["intent"]),
                ("intent", "flipped", case_questions.flipped(item.role)),
            ]
            arms = self._beside_null("belief")
        elif name == "wording":
            wordings = [
                ("belief", f"{verb}s", case_questions.with_verb(item.role, verb))
                for verb in case_questions.VERBS
            ]
            arms = self._beside_null("belief")
        else:
            return
        for (axis, variant, question), arm in product(wordings, arms):
            yield Ask(axis, question, arm, name, variant)
