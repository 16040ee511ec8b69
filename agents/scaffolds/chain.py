"""Chain of thought: the model thinks aloud, and is then asked again."""

from collections.abc import Sequence

from agents.protocol import Request
from agents.replies import offered
from agents.scaffolds.drafts import Draft, Writer, written


def with_thoughts(agent: Writer, drafts: Sequence[Draft], tokens: int) -> list[Draft]:
    """Each draft with the model's own reasoning before its question."""
    found, due = list(drafts), [n for n, draft in enumerate(drafts) if not draft.fault]
    requests = [found[n].asking(_think(found[n].request)) for n in due]
    for n, thought in zip(due, written(agent, requests, tokens), strict=True):
        text = f"You have reasoned: {thought.text}\n{found[n].request.question.text}"
        found[n] = found[n].after("Reasoning", thought).with_text(text)
    return found


def _think(request: Request) -> str:
    # Sorted, so that one question with its options in two orders needs one thought.
    options = ", ".join(sorted(offered(request.question, request.allowed)))
    return (
        f"{request.question.text.strip()}\nThe options are: {options}. Before you choose, think "
        "step by step, in a few sentences."
    )
