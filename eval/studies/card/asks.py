"""What is asked on each scored item: the matrix's conditions, and those of the controls."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

from agents import NO_EDIT, Condition
from eval.core.conditions import conditions_along
from eval.studies.card.items import Item
from probes import ProbeSet
from relay_env import Question
from relay_env.chain.case_questions import VERBS, flipped, variants, with_verb

REMOVALS = (0.5, 1.0, 2.0, 5.0)
POSITIONS = ("last", "vision_end", "vision_end+last")
TOKEN_PROBES = ("belief", "intent", "vision_end")

Probes = Callable[[str, int], ProbeSet]
"""The probe set of a recording and a seed."""


@dataclass(frozen=True)
class Ask:
    """`control` is None in the matrix. `variant` names a rewording of the axis's question."""

    axis: str
    question: Question
    condition: Condition
    control: str | None = None
    variant: str | None = None

    @property
    def key(self) -> tuple[str | None, ...]:
        return self.control, self.axis, self.variant, self.condition.name


class Plan:
    """The asks of a run. With no `probes`, as for a scripted answerer, nothing is steered."""

    def __init__(
        self, options: Mapping[str, Any], axes: Sequence[str], probes: Probes | None
    ) -> None:
        self._options = options
        self._axes = axes
        self._probes = probes
        self._seed = options["probe_seeds"][0]
        self._made: dict[tuple[Any, ...], list[Condition]] = {}

    def _steering(self, kind: str, probe: str, seed: int, tokens: str = "last") -> list[Condition]:
        """Both signs of one edit. They are made once, so an agent can cache its work on them."""
        if self._probes is None:
            return []
        if (key := (kind, probe, seed, tokens)) not in self._made:
            alpha, moved = self._options["alpha"], tokens != "last"
            self._made[key] = conditions_along(
                self._probes(probe, seed),
                kind,
                REMOVALS if kind == "remove" else (-alpha, alpha),
                "{edit} {probe} {alpha:+g} seed {probe_seed}" + " at {tokens}" * moved,
                # Each probe gets random directions of its own.
                seed=zlib.crc32(f"{probe} {seed} {self._options['seed']}".encode()),
                times_sigma=self._options["remove_sigma"],
                fields={"probe": probe, "probe_seed": seed} | ({"tokens": tokens} if moved else {}),
                tokens=tokens,
            )
        return self._made[key]

    def _beside_null(self, *probes: str) -> list[Condition]:
        return self._all(probes, ("add", "random"), [self._seed])

    def _all(
        self, probes: Sequence[str], kinds: Sequence[str], seeds: Sequence[int]
    ) -> list[Condition]:
        cells = product(probes, seeds, kinds)
        steered = (self._steering(kind, probe, seed) for probe, seed, kind in cells)
        return [NO_EDIT, *chain.from_iterable(steered)]

    def of_scene(self, item: Item) -> list[Ask]:
        cells = product(item.questions.items(), self._beside_null(*item.questions))
        return [Ask(*asked, arm, "positive") for asked, arm in cells]

    def of_case(self, item: Item) -> list[Ask]:
        arms = self._all(self._axes, ("add", "random", "other_sites"), self._options["probe_seeds"])
        asks = [Ask(*asked, arm) for asked, arm in product(item.questions.items(), arms)]
        if item.controlled:
            asks += [ask for name in self._options["controls"] for ask in self._control(name, item)]
        return asks

    def _control(self, name: str, item: Item) -> Iterator[Ask]:
        seed, role, intent = self._seed, item.role, item.questions["intent"]
        wordings: dict[str, Mapping[Any, Question]]  # by axis, then by variant
        wordings = {axis: {None: question} for axis, question in item.questions.items()}
        arms = [NO_EDIT]
        if name == "removal":
            arms += self._steering("remove", "belief", seed)
        elif name == "shuffled":
            arms += self._steering("add", "belief-shuffled", seed)
        elif name == "tokens":
            wordings = {"intent": {None: intent}}
            for kind, probe in (*product(["add"], TOKEN_PROBES), ("random", "belief")):
                arms += [arm for at in POSITIONS for arm in self._steering(kind, probe, seed, at)]
        elif name == "prompts":
            wordings = {"intent": variants(role)}
        elif name == "polarity":
            wordings = {"intent": {"plain": intent, "flipped": flipped(role)}}
            arms = self._beside_null("belief")
        elif name == "wording":
            wordings = {"belief": {f"{verb}s": with_verb(role, verb) for verb in VERBS}}
            arms = self._beside_null("belief")
        else:
            return
        for axis, questions in wordings.items():
            for (variant, question), arm in product(questions.items(), arms):
                yield Ask(axis, question, arm, name, variant)
