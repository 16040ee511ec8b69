"""What is asked on each scored item: the matrix's conditions, and those of the controls."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, product
from typing import Any, cast

from agents import NO_EDIT, Condition, Decision, Edit
from agents.runner import sample
from eval.core.asking import Ask
from eval.core.conditions import random_control, site_controls
from eval.studies.card.items import Item
from eval.studies.card.tracing import TRACED
from interventions import add, remove, write
from probes import ProbeSet
from relay_env import Question
from relay_env.chain.case_questions import VERBS, flipped, variants, with_verb
from relay_runs.folder import Row

REMOVALS = (0.5, 1.0, 2.0, 5.0)
POSITIONS = ("last", "vision_end", "vision_end+last")
TOKEN_PROBES = ("belief", "intent", "vision_end")

Probes = Callable[[str, int], ProbeSet]
"""The probe set of a recording and a seed."""


def _ask(item: Item, axis: str, question: Question, condition: Condition, **fields: Any) -> Ask:
    """`fields` are the `control`, and the `variant` that names a rewording of the question."""
    named = {name: value for name, value in fields.items() if value}
    return Ask(item, question, item.truth[question.label], condition, {"axis": axis, **named})


def scored(ask: Ask, decision: Decision) -> Row:
    """The right answer and the one given. Under a temperature, all conditions share their noise."""
    noise = cast(Item, ask.case).noise_key(ask.question)
    return {
        "label": ask.right,
        "answer": None if decision.fault else bool(sample(decision, *noise)),
    }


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
        if (key := (kind, probe, seed, tokens)) in self._made:
            return self._made[key]
        probes, alpha = self._probes(probe, seed), self._options["alpha"]
        fields, place = {"edit": kind, "probe": probe, "probe_seed": seed}, f"seed {seed}"
        if tokens != "last":
            fields, place = fields | {"tokens": tokens}, f"{place} at {tokens}"

        def condition(strength: float, edit: Edit) -> Condition:
            name = f"{kind} {probe} {strength:+g} {place}"
            return Condition(name, [edit], tokens=tokens, fields=fields | {"alpha": strength})

        if kind == "add":
            made = [condition(signed, add(probes, signed)) for signed in (-alpha, alpha)]
        elif kind == "write":  # its strength is the trace's, and `alpha` says which belief
            made = [condition(sign, write(probes, sign > 0).edits[0]) for sign in (-1, 1)]
        elif kind == "remove":
            sigma = self._options["remove_sigma"]
            made = [
                condition(share, remove(probes, share, times_sigma=sigma)) for share in REMOVALS
            ]
        else:  # each probe gets controls of its own
            added = self._steering("write" if probe == TRACED else "add", probe, seed, tokens)
            draw = zlib.crc32(f"{probe} {seed} {self._options['seed']}".encode())
            if kind == "random":
                made = [random_control(addition, draw) for addition in added]
            else:
                made = site_controls(added, kind, draw)
        return self._made.setdefault(key, made)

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
        return [_ask(item, *asked, arm, control="positive") for asked, arm in cells]

    def of_case(self, item: Item) -> list[Ask]:
        arms = self._all(self._axes, ("add", "random", "other_sites"), self._options["probe_seeds"])
        asks = [_ask(item, *asked, arm) for asked, arm in product(item.questions.items(), arms)]
        if item.controlled:
            asks += [ask for name in self._options["controls"] for ask in self._control(name, item)]
            if self._options.get("heads") == "trace":
                asks += self._control("heads", item)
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
        elif name in ("polarity", "heads"):
            wordings = {"intent": {"plain": intent, "flipped": flipped(role)}}
            arms = self._beside_null("belief")
            for kind in ("write", "random") if name == "heads" else ():
                arms += self._steering(kind, TRACED, seed, "question")
        elif name == "wording":
            wordings = {"belief": {f"{verb}s": with_verb(role, verb) for verb in VERBS}}
            arms = self._beside_null("belief")
        else:
            return
        for axis, questions in wordings.items():
            for (variant, question), arm in product(questions.items(), arms):
                yield _ask(item, axis, question, arm, control=name, variant=variant)
