"""`python -m benchmarks.text`: 50 conditions on a text prompt, against one plain forward pass."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
import transformers
import tyro

import agents
import relay_env
from agents import Placed, Request
from agents.lm.agent import LanguageAgent
from agents.lm.gradients import fast_engine
from agents.lm.prompts import Job
from agents.protocol import watched
from benchmarks.timing import Figure, print_figures, race, require_same
from interventions import Shift
from relay_env import stories

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONDITIONS, TARGET = 50, 1.5
_HEADS = 16  # that each condition edits, drawn from all layers
_COMPARED = 3  # conditions of each prompt that also take the reference path


def random_shifts(agent: LanguageAgent, count: int) -> list[tuple[Placed, ...]]:
    """So many different edits, each of some heads at the last token."""
    heads = [name for name, site in agent.sites.items() if site.kind == "head"]
    rng = np.random.default_rng(0)
    return [
        (Placed(Shift({head: rng.normal(size=agent.sites[head].width) for head in drawn})),)
        for drawn in (rng.choice(heads, _HEADS, replace=False).tolist() for _ in range(count))
    ]


def figures(agent: LanguageAgent, rounds: int) -> Iterator[Figure]:
    """A figure for each kind of prompt, from short to long. Every round starts with no cache."""
    edits = random_shifts(agent, CONDITIONS)

    def ours(request: Request) -> float:
        with agent.afresh():
            agent.decide([replace(request, edits=own) for own in edits])
        return 1

    @torch.no_grad()
    def plain(request: Request) -> float:
        inputs = agent.adapter.inputs(agent.prompt(request))
        agent.model(**inputs, logits_to_keep=1, use_cache=False)
        return 1

    for name, requests in _requests(agent, rounds).items():
        jobs = [Job(agent.prompt(requests[0]), own) for own in edits]
        fast = torch.stack([result.logits for result in fast_engine(agent).run(jobs)])
        slow = torch.stack([result.logits for result in agent.reference.run(jobs[:_COMPARED])])
        apart = float((fast[:_COMPARED] - slow).abs().max())
        require_same("the fast path and the reference", apart, 1e-3)
        costs = race({"ours": ours, "plain": plain}, requests)
        tokens = np.mean([len(agent.adapter.tokens(agent.prompt(r)).ids) for r in requests])
        yield Figure(
            f"{CONDITIONS} conditions on {name}",
            "one forward pass",
            costs["ours"],
            costs["plain"],
            TARGET,
            floor=True,
            note=f"{tokens:.0f} tokens; logits within {apart:.0e} of the reference",
        )


def _requests(agent: LanguageAgent, count: int) -> dict[str, list[Request]]:
    def decisions(world: str, views: int = 0) -> list[Request]:
        """The holder's question, after its whole history or after the last `views` of it."""
        twins = relay_env.episodes(2 * count, world=world)
        question = relay_env.worlds.quiz(world, "holder_0").cells[0]
        pairs = relay_env.worlds.spec_of(world).pairs(twins, "holder_0")
        return [Request(watched(agent, "holder_0", p.seen)[-views:], question) for p in pairs]

    told = [
        Request(watched(agent, "", story.views("unseen")), story.question("belief"))
        for story in stories.generated(count)
    ]
    return {"a story": told, "witness": decisions("witness"), "Relay Chain": decisions("chain", 2)}


def main(arguments: Sequence[str] | None = None) -> int:
    def run(model: str = MODEL, rounds: int = 6, threads: int = 1) -> int:
        """Time 50 conditions on text against one forward pass. The status is 1 above 1.5 times.

        Args:
            model: A text model, by hub id or folder.
            rounds: Prompts of each kind.
            threads: For the model.
        """
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(threads)
        agent = agents.load(model, memory="all", device="cpu", dtype="float32")
        assert isinstance(agent, LanguageAgent)
        return int(any(own.verdict == "MISSED" for own in print_figures(figures(agent, rounds))))

    return tyro.cli(run, args=arguments, prog="python -m benchmarks.text")


if __name__ == "__main__":
    sys.exit(main())
