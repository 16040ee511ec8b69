"""`python -m benchmarks.tracing`: tracing against a published circuit, and its speed."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
import transformers
import tyro
from scipy import stats

import agents
from agents import Request
from agents.lm.agent import LanguageAgent
from agents.lm.prompts import Prompt
from benchmarks.timing import Cost, Figure, print_figures
from interventions import route
from interventions.interchange import Twins
from interventions.recording import sites_of
from interventions.tracing import POINTS, Counterfactual, Patcher
from relay_env import Question
from relay_env.worlds import spec_of

PUBLISHED = {
    "head.9.9": -0.67,
    "head.9.6": -0.26,
    "head.10.0": -0.22,
    "head.10.10": -0.14,
    "head.11.10": 0.25,
    "head.10.7": 0.41,
}
"""Each head's direct effect on GPT-2 small's logit difference in the indirect-object task, as a
share of it. From goodfire-ai/causalab's reproduction of Wang and others (2022)."""
TARGET = 20

_NAMES = ("Anna", "David", "Emma", "Frank", "Helen", "James", "Laura", "Paul", "Sarah", "Tom")
_SENTENCES = (
    "While {} and {} were waiting at the harbour, {} passed a ticket to",
    "Once {} and {} had finished in the kitchen, {} handed the towel to",
    "When {} and {} reached the library, {} gave a pencil to",
    "After {} and {} left the concert, {} lent an umbrella to",
)


class Continuing(LanguageAgent):
    """A base model whose answer is the next word of the question's text."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        tokenizer.chat_template = "{{ bos_token }}{{ messages[0].content }}"
        super().__init__(model, tokenizer)

    def prompt(self, request: Request) -> Prompt:
        return Prompt("", (), request.question.text)


def indirect_objects(count: int) -> list[Counterfactual]:
    """Each sentence has a source with three other names. The margin is receiver against giver."""
    rng, cases = np.random.default_rng(0), []
    for number in range(count):
        receiver, giver, *others = rng.choice(_NAMES, 5, replace=False).tolist()
        order = (
            (receiver, giver, giver) if number // len(_SENTENCES) % 2 else (giver, receiver, giver)
        )
        base, source = (
            Request((), Question(_SENTENCES[number % 4].format(*names), options=(giver, receiver)))
            for names in (order, others)
        )
        cases.append(Counterfactual(base, source))
    return cases


def direct_effects(agent: Any, cases: Sequence[Counterfactual]) -> tuple[float, dict[str, float]]:
    """The mean logit difference, and each head's effect straight on it, as a share of that."""
    heads = sites_of(agent, "head")
    held = (*heads, *sites_of(agent, "mlp"))
    clean = np.mean([case.margin(agent.decide([case.base])[0].logits) for case in cases])
    edges = [(head, None) for head in heads]
    effects = np.mean([Patcher(agent, case, held, "last").paths(edges) for case in cases], axis=0)
    return float(clean), dict(zip(heads, (effects / clean).tolist(), strict=True))


def circuit(sentences: int) -> bool:
    """Whether the six published heads have their signs and their order among themselves."""
    name = "openai-community/gpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
    agent = Continuing(model, transformers.AutoTokenizer.from_pretrained(name))
    clean, effects = direct_effects(agent, indirect_objects(sentences))
    ranks = sorted(effects, key=lambda head: -abs(effects[head]))
    print(f"{sentences} sentences; the logit difference is {clean:.2f}.\n")
    print("| head | published | here | rank by size, of 144 |\n|---|---|---|---|")
    for head, published in PUBLISHED.items():
        print(f"| {head} | {published:+.2f} | {effects[head]:+.2f} | {ranks.index(head) + 1} |")
    signs = all(effects[head] * published > 0 for head, published in PUBLISHED.items())
    order = stats.spearmanr([effects[head] for head in PUBLISHED], list(PUBLISHED.values()))
    return bool(signs and order.statistic > 0.9)


def ranking(agent: Any, pairs: int, seed: int, points: Sequence[int]) -> Iterator[Figure]:
    """Attribution patching against patching each head, on the same pairs and cells."""
    world, role, heads = spec_of("chain"), "holder_0", sites_of(agent, "head")
    episodes = world.episodes(2 * pairs, "validation", seed, role)
    twins = Twins(agent, role, world.questions(role), world.pairs(episodes, role))

    def timed(work: Callable[[], Any]) -> tuple[Any, Cost]:
        """Each side finds the frames encoded and the prefixes run, and nothing of the other's."""
        agent.forget(keep_frames=True)
        twins.margins()
        cpu, wall, result = time.process_time(), time.perf_counter(), work()
        return result, Cost(time.process_time() - cpu, time.perf_counter() - wall)

    alone = [[head] for head in heads]
    patched, theirs = timed(lambda: [route.patch_effects(twins, k, alone, 4) for k in range(pairs)])
    exact = np.mean([effects for effects, _ in patched], axis=0)
    for count in points:
        surveyed, ours = timed(partial(route.survey, twins, points=count))
        estimated = np.array([surveyed.effect[head] for head in heads])
        shared = set(np.argsort(-estimated)[:10]) & set(np.argsort(-exact)[:10])
        note = (
            f"Pearson {stats.pearsonr(estimated, exact).statistic:.2f}, Spearman "
            f"{stats.spearmanr(estimated, exact).statistic:.2f}; {len(shared)} of the best 10 agree"
        )
        work = f"ranking {len(heads)} heads at {count} points"
        yield Figure(work, "patching each", ours, theirs, TARGET, note=note)


def main(arguments: Sequence[str] | None = None) -> int:
    def run(
        parts: tuple[Literal["circuit", "ranking"], ...] = ("circuit", "ranking"),
        sentences: int = 24,
        model: str = "tuned",
        pairs: int = 1,
        seed: int = 0,
        points: tuple[int, ...] = (POINTS,),
    ) -> int:
        """Check tracing on GPT-2 small, and time it. The status is 1 if either falls short.

        Args:
            parts: Which of the two to do.
            sentences: For GPT-2's indirect-object task.
            model: The model whose heads are ranked in Relay Chain.
            pairs: Pairs of clips for that, each in four cells.
            seed: Picks those pairs.
            points: Gradients between the twins. Each number gets a row.
        """
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(1)
        passed = "circuit" not in parts or circuit(sentences)
        if "ranking" in parts:
            agent = agents.load(model, device="cpu", dtype="float32")
            figures = print_figures(ranking(agent, pairs, seed, points))
            passed &= all(figure.verdict == "met" for figure in figures)
        return int(not passed)

    return tyro.cli(run, args=arguments, prog="python -m benchmarks.tracing")


if __name__ == "__main__":
    sys.exit(main())
