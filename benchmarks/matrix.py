"""Scoring the CARD matrix, beside nnsight, pyvene, hooks written by hand, and the floor."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

import probes
from agents import Request
from agents.lm.agent import LanguageAgent
from agents.lm.prompts import Prompt
from agents.protocol import watched
from benchmarks import rivals
from benchmarks.timing import Figure, Work, peer, race, require_same
from eval.core.asking import Ask, answers
from eval.core.options import stored
from eval.studies.card.asks import Plan, scored
from eval.studies.card.items import Item, case_item
from eval.studies.card.options import Card
from eval.studies.check import FP32_TOLERANCE
from interventions.recording import sites_of
from relay_env.chain.cases import cases

Method = Callable[[LanguageAgent, Sequence[Prompt], rivals.Vectors], Tensor]


@dataclass(frozen=True)
class Rival:
    """One that needs a `package` runs whole forward passes, and so is timed on a few rows only."""

    name: str
    method: Method
    target: float | None
    package: str | None = None


RIVALS = (
    Rival("nnsight", rivals.by_nnsight, 30, "nnsight"),
    Rival("pyvene", rivals.by_pyvene, 30, "pyvene"),
    Rival(
        "nnsight, given the frames' features",
        partial(rivals.by_nnsight, encoded=True),
        None,
        "nnsight",
    ),
    Rival("hooks, a prefix cache for each prompt", rivals.by_hooks_alone, 2),
    Rival("hooks, a prefix cache for each case", rivals.by_hooks, 2),
)


def spread_cases(count: int) -> list[Item]:
    """Scored cases at even steps through the list, so that all protagonists and blocks are in."""
    options = stored(Card("benchmark"))
    tested = [case for case in cases() if case.split == "evaluation"]
    steps = (2 * np.arange(min(count, len(tested))) + 1) / (2 * min(count, len(tested)))
    return [case_item(tested[int(step * len(tested))], options) for step in steps]


def stand_in_probes(agent: LanguageAgent, item: Item) -> Callable[[str, int], probes.ProbeSet]:
    """Probes of noise a tenth as large as the heads' outputs. They cost what real ones do."""
    sites, question = sites_of(agent, "head"), item.questions["belief"]
    [seen] = agent.decide([Request(watched(agent, item.role, item.clip()), question, record=sites)])

    @cache
    def fitted(axis: str, seed: int) -> probes.ProbeSet:
        rng = np.random.default_rng([crc32(axis.encode()), seed])
        values = {
            site: rng.normal(0, z.std() / 10, (8, len(z))).astype(np.float32)
            for site, z in seen.activations.items()
        }
        noise = probes.Activations(values, np.arange(8) % 2 == 0, np.arange(8) // 2)
        return probes.fit(noise, method="mean-difference").transferred(agent)

    return fitted


def _vectors(agent: LanguageAgent, asks: Sequence[Ask]) -> dict[int, Tensor]:
    rows: dict[int, Tensor] = defaultdict(lambda: torch.zeros(len(asks), width))
    width = agent.adapter.layers[0].self_attn.o_proj.in_features
    for row, ask in enumerate(asks):
        for placed in ask.condition.placed:
            for name, vector in placed.edit.shifts.items():  # type: ignore[attr-defined]
                site = agent.sites[name]
                rows[site.layer][row].view(-1, site.width)[site.index] += vector
    return {layer: one.to(agent.model.device) for layer, one in rows.items()}


def figures(agent: LanguageAgent, count: int, peer_rows: int) -> Iterator[Figure]:
    """Costs are for one case. Our caches start empty, and nobody's answers are reused."""
    items = spread_cases(count)
    axes = list(items[0].questions)
    plan = Plan(stored(Card("benchmark")), axes, stand_in_probes(agent, items[0]))
    conditions = [ask for ask in plan.of_case(items[0]) if ask.fields["axis"] == axes[0]]
    no, yes = agent.adapter.option_ids(conditions[0].question.options)
    margins: dict[Item, Tensor] = {}
    apart: dict[str, float] = defaultdict(float)

    def prompts(item: Item) -> list[Prompt]:
        memory = watched(agent, item.role, item.clip())
        return [agent.prompt(Request(memory, question)) for question in item.questions.values()]

    def ours(item: Item) -> int:
        rows = answers(agent, plan.of_case(item), scored)
        margins[item] = torch.tensor([row["margin"] for row in rows]).view(len(axes), -1)
        return 1

    @torch.no_grad()
    def floor(item: Item) -> int:
        agent.model(**rivals.inputs_of(agent, prompts(item)[0]), logits_to_keep=1, use_cache=False)
        return 1

    def work(rival: Rival) -> Work:
        asked, rows = len(axes), np.arange(len(conditions))
        if rival.package and peer_rows < len(rows):
            asked, rows = 1, np.linspace(0, len(rows) - 1, peer_rows).astype(int)
        vectors = _vectors(agent, [conditions[row] for row in rows])
        # What a rival sets up once is not timed.
        rival.method(agent, [Prompt("", (), "?")], {i: one[:1] for i, one in vectors.items()})

        def run(item: Item) -> float:
            if rival.package and item is not items[len(items) // 2]:
                return 0
            logits = rival.method(agent, prompts(item)[:asked], vectors).float().cpu()
            theirs = logits[..., yes].logsumexp(-1) - logits[..., no].logsumexp(-1)
            gap = float((theirs - margins[item][:asked, rows]).abs().max())
            require_same(f"our margins and those of {rival.name}", gap, FP32_TOLERANCE)
            apart[rival.name] = max(apart[rival.name], gap)
            return theirs.numel() / margins[item].numel()

        return run

    present = [one for one in RIVALS if not one.package or peer(one.package)]
    agent.forget()
    costs = race({"ours": ours, "floor": floor, **{one.name: work(one) for one in present}}, items)
    moved = float(torch.cat([(m[:, 1:] - m[:, :1]).abs() for m in margins.values()]).median())
    name = f"a case of the matrix, {len(axes) * len(conditions)} answers"
    frames = len({one for item in items for one in prompts(item)[0].pictures}) / len(items)
    note = (
        f"{len(items)} cases with {frames:.2f} distinct frames each; "
        f"the median edit moves a margin by {moved:.1e}"
    )
    yield Figure(name, "one unsteered forward", costs["ours"], costs["floor"], 1.15, True, note)
    for one in RIVALS:
        note = f"margins within {apart[one.name]:.1e}" if one in present else ""
        if note and one.package:
            whole = peer_rows >= len(conditions)
            note += "; one case" if whole else f"; scaled up from a batch of {peer_rows} answers"
        yield Figure(name, one.name, costs["ours"], costs.get(one.name), one.target, note=note)
