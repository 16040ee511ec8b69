"""The half of the routing test that needs no sites: does the answer follow the clip?"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from agents import Agent, Condition, Decision
from agents.protocol import abilities_of
from eval.core import contrasts, statistics
from eval.core.asking import Ask, ask_each
from eval.core.cases import twin_cases
from eval.core.methods.options import MIN_PAIRS
from eval.core.methods.verdict import (
    CONTRASTS,
    INCONCLUSIVE,
    NEGLIGIBLE,
    Floats,
    above,
    contrast,
)
from eval.core.statistics import Estimate
from eval.core.twins import COIN
from relay_env.pairs import CELLS, Pair, Quiz
from relay_runs.folder import Row, Run
from relay_runs.frames import frame_of

USED, ONLY_STATED = "used", "stated, but unused"
NEGLIGIBLE_SHARE = 0.05  # of the answers; what NEGLIGIBLE logits come to at most

TWINS = ("seen", "unseen")
ACTIONS = tuple(f"cell {number}" for number, _ in enumerate(CELLS, 1))
_YES_IF_SEEN = {"belief": True} | dict(zip(ACTIONS, CONTRASTS["routing"] > 0, strict=True))


def only_answers(agent: Agent) -> bool:
    """Whether this half is all that the agent can take. One that is told the truth takes none."""
    able = abilities_of(agent)
    return not agent.sites and able.questions and not able.privileged


def _scored(ask: Ask, decision: Decision) -> Row:
    yes = None if decision.fault else bool(decision.choice)
    return {"answer": yes, "correct": yes == ask.right}


def ask_pairs(
    run: Run,
    agent: Agent,
    role: str,
    quiz: Quiz,
    pairs: Sequence[Pair],
    batch_size: int,
    table: str = "rows",
) -> None:
    """Fill the run with a row for each clip under the belief question and each cell's."""

    def asks_of(pair: Pair) -> Iterator[Ask]:
        asked = pair.quiz or quiz
        questions = dict(zip(_YES_IF_SEEN, (asked.belief, *asked.cells), strict=True))
        for case, name in product(twin_cases(pair, role), questions):
            twin = case.fields["twin"]
            right = bool(_YES_IF_SEEN[name]) == (twin == "seen")
            yield Ask(
                case, questions[name], right, Condition(f"{twin}, {name}"), {"question": name}
            )

    key = ("pair", "condition")
    ask_each(run, "Asking about pairs", agent, pairs, asks_of, key, _scored, batch_size, table)


def summarise(rows: Iterable[Row]) -> dict[str, Any]:
    """The swap is measured in logits if all the answers have margins, else in answers."""
    table = contrasts.complete(frame_of(rows, "margin"), "pair")
    right = table.groupby(["family", "pair", "question"])["correct"].all().unstack().reset_index()
    right["gap"] = right["belief"] & ~right[ACTIONS[0]]
    summary: dict[str, Any] = {
        "pairs": len(right),
        "twin_accuracy": {name: contrasts.rate(right, name) for name in ("belief", *ACTIONS)},
        "stated_not_acted": contrasts.rate(right, "gap"),
    }
    for name, column in (("answer_swap", "answer"), ("swap", "margin")):
        swap, families = _swap(table, column)
        summary[name] = {c: statistics.mean(list(contrast(swap, c)), families) for c in CONTRASTS}
        summary[name]["cells"] = [statistics.mean(list(cell), families) for cell in swap.T]
    # A server leaves out a margin where the model is surest, so the rest would be no fair sample.
    graded = summary["swap"]["routing"]["n"] == summary["answer_swap"]["routing"]["n"] > 0
    if not graded:
        del summary["swap"]
    deciding, bound = ("swap", NEGLIGIBLE) if graded else ("answer_swap", NEGLIGIBLE_SHARE)
    summary["checks"] = checks = {
        "enough_pairs": summary[deciding]["routing"]["n"] >= MIN_PAIRS,
        "swap_above_zero": above(summary[deciding]["routing"]),
        "stated": above(summary["twin_accuracy"]["belief"], COIN),
        "swap_negligible": all(_within(cell, bound) for cell in summary[deciding]["cells"]),
    }
    return {"verdict": _verdict(**checks), "graded": graded, **summary}


def _swap(table: pd.DataFrame, column: str) -> tuple[Floats, list[Any]]:
    """(pairs, cells): seen less unseen, and the families, of the pairs that have all eight."""
    given = table[table["answer"].notna()]
    wide = given.pivot(index=["family", "pair"], columns=["twin", "question"], values=column)
    wide = wide.reindex(columns=list(product(TWINS, ACTIONS))).dropna()
    swap = np.subtract(*np.hsplit(wide.to_numpy(np.float64), 2))
    return swap, [family for family, _ in wide.index]


def _within(estimate: Estimate, bound: float) -> bool:
    return statistics.direction(estimate, -bound) > 0 > statistics.direction(estimate, bound)


def _verdict(enough_pairs: bool, swap_above_zero: bool, stated: bool, swap_negligible: bool) -> str:
    if enough_pairs and stated and swap_negligible:
        return ONLY_STATED
    return USED if enough_pairs and swap_above_zero else INCONCLUSIVE
