"""Chain of thought: the model thinks aloud, and is then asked for its answer."""

from collections.abc import Iterator, Sequence
from typing import Any

from agents.protocol import Request
from agents.replies import free_text, offered
from agents.scaffolds.drafts import Draft, Writer, written


def with_thoughts(agent: Writer, drafts: Sequence[Draft], tokens: int) -> list[Draft]:
    """Each draft with the model's own reasoning before its question."""
    thought_over, due = list(drafts), [n for n, draft in enumerate(drafts) if not draft.fault]
    requests = [thought_over[n].asking(thinking_prompt(thought_over[n].request)) for n in due]
    for n, thought in zip(due, written(agent, requests, tokens), strict=True):
        text = f"You have reasoned: {thought.text}\n{thought_over[n].request.question.text}"
        thought_over[n] = thought_over[n].after("Reasoning", thought).with_text(text)
    return thought_over


def after_thoughts(agent: Any, drafts: Sequence[Draft], tokens: int) -> Iterator[dict[int, Draft]]:
    """Each draft, by its number, as a second turn after the model's reasoning.

    They come some at a time. Answer those before asking for more, while their caches are held.

    Args:
        agent: A local model, which has `think`.
        drafts: One that has a fault stays as it is.
        tokens: The longest reasoning.
    """
    yield {number: draft for number, draft in enumerate(drafts) if draft.fault}
    due = [number for number, draft in enumerate(drafts) if not draft.fault]
    for wave in agent.think(
        [drafts[n].asking(thinking_prompt(drafts[n].request)) for n in due], tokens
    ):
        yield {
            due[n]: drafts[due[n]].after("Reasoning", free_text(reply)).with_thought(thought)
            for n, (reply, thought) in wave.items()
        }


def thinking_prompt(request: Request) -> str:
    """The words that ask a model to reason about the request's question."""
    # Sorted, so that one question with its options in two orders needs one thought.
    options = ", ".join(sorted(offered(request.question, request.allowed)))
    return (
        f"{request.question.text.strip()}\nThe options are: {options}. Before you choose, think "
        "step by step, in a few sentences."
    )
