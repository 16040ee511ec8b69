"""`python -m benchmarks.writing`: steered replies, beside transformers writing them unsteered."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args
from unittest.mock import patch

import torch
import transformers
import tyro

import agents
from agents import Request
from agents.lm.agent import LanguageAgent
from agents.lm.prompts import Prompt
from agents.protocol import watched
from benchmarks.text import MODEL, random_shifts
from benchmarks.timing import Figure, print_figures, race, require_same
from relay_env import Question, stories
from relay_env.errors import require_int

Peer = Literal["generate", "generate_batch"]
Prompts = Literal["different", "same"]
Replies = list[list[int]]
TARGET = 1.2
_ASKED = Question("Tell what happened, and what each person knows.")
_PAGE = 32  # tokens in a page of generate_batch's cache


@dataclass(frozen=True)
class Options:
    """Time writing. The status is 1 unless it is 1.2 times as fast as each peer."""

    model: str = MODEL
    """A text model, by hub id or folder."""
    replies: int = 64
    tokens: int = 48
    """The length of every reply: stop tokens are ignored."""
    prompts: tuple[Prompts, ...] = get_args(Prompts)
    """Each reply is about a story of its own, or all are about the same one."""
    peers: tuple[Peer, ...] = get_args(Peer)
    device: str = "cpu"
    threads: int = 1

    def __post_init__(self) -> None:
        for name in ("replies", "tokens", "threads"):
            require_int(name, getattr(self, name), 1)


def by_generate(model: Any, prompts: Sequence[Sequence[int]], tokens: int) -> Replies:
    """One batch, padded on the left."""
    longest = max(map(len, prompts))
    ids = torch.tensor([[0] * (longest - len(prompt)) + list(prompt) for prompt in prompts])
    mask = torch.arange(longest) >= torch.tensor([[longest - len(prompt)] for prompt in prompts])
    inputs = {"input_ids": ids.to(model.device), "attention_mask": mask.to(model.device)}
    replies: Replies = model.generate(**inputs, max_new_tokens=tokens)[:, longest:].tolist()
    return replies


def by_generate_batch(model: Any, prompts: Sequence[Sequence[int]], tokens: int) -> Replies:
    """Continuous batching, with shared prefixes, and a cache that holds all replies at once."""
    pages = sum((len(prompt) + tokens) // _PAGE + 2 for prompt in prompts)
    batching = transformers.ContinuousBatchingConfig(
        page_size=_PAGE,
        num_blocks=2 * pages,
        max_batch_tokens=512 if model.device.type == "cpu" else None,
    )
    outputs = model.generate_batch(
        list(map(list, prompts)), continuous_batching_config=batching, max_new_tokens=tokens
    )
    return [output.generated_tokens for output in outputs.values()]


PEERS = {"generate": by_generate, "generate_batch": by_generate_batch}


def figures(agent: LanguageAgent, plain: Any, options: Options) -> Iterator[Figure]:
    """`plain` is the same model as transformers loads it. Our caches start empty."""
    told = stories.generated(options.replies)
    memories = [watched(agent, "", story.views("unseen")) for story in told]
    for kind in options.prompts:
        shown = memories if kind == "different" else memories[:1] * options.replies
        edits = random_shifts(agent, options.replies)
        requests = [
            Request(memory, _ASKED, some) for memory, some in zip(shown, edits, strict=True)
        ]
        with patch.object(agent.adapter, "stop_ids", set()):
            yield from _race(agent, plain, requests, kind, options)


def _race(
    agent: LanguageAgent, plain: Any, requests: list[Request], kind: str, options: Options
) -> Iterator[Figure]:
    """The first reply of each peer must be ours without its edit, and ours the reference's."""
    ids = [agent.adapter.tokens(Prompt("", one.memory, _ASKED.text)).ids for one in requests]
    texts: dict[str, list[str]] = {}

    def ours(_: object) -> int:
        agent.forget()
        texts["ours"] = [reply.text for reply in agent.write(requests, options.tokens)]
        return len(requests)

    def theirs(name: str, _: object) -> int:
        replies = PEERS[name](plain, ids, options.tokens)
        missing = len(ids) * options.tokens - sum(map(len, replies))
        require_same(f"the tokens of {name} and those asked for", missing, 0)
        texts[name] = list(map(agent.adapter.reply, replies))
        return len(requests)

    costs = race({"ours": ours, **{name: partial(theirs, name) for name in options.peers}}, [None])
    with agent.afresh(), patch.object(agent, "engine", None):
        first = [requests[0], replace(requests[0], edits=())]
        steered, unsteered = (reply.text for reply in agent.write(first, options.tokens))
    require_same("our reply and the reference path's", texts["ours"][0] != steered, 0)
    for name in options.peers:
        require_same(f"the replies of {name} and ours", texts[name][0] != unsteered, 0)
        changed = sum(a != b for a, b in zip(texts["ours"], texts[name], strict=True))
        yield Figure(
            f"one of {len(ids)} replies of {options.tokens} tokens, to {kind} prompts",
            f"{name}, unsteered",
            costs["ours"],
            costs[name],
            TARGET,
            note=f"prompts of {sum(map(len, ids)) / len(ids):.0f} tokens; edits changed {changed}",
        )


def main(arguments: Sequence[str] | None = None) -> int:
    options = tyro.cli(Options, args=arguments, prog="python -m benchmarks.writing")
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(options.threads)
    agent = agents.load(options.model, memory="all", device=options.device, dtype="float32")
    assert isinstance(agent, LanguageAgent)
    plain: Any = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=torch.float32, device_map=agent.model.device
    )
    plain.generation_config = transformers.GenerationConfig(do_sample=False, pad_token_id=0)
    return int(
        any(one.verdict == "MISSED" for one in print_figures(figures(agent, plain, options)))
    )


if __name__ == "__main__":
    sys.exit(main())
