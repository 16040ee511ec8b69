"""Chain of thought: the model thinks aloud, and is then asked again."""

from collections.abc import Sequence

from agents.scaffolds.drafts import Draft, Writer
from relay_env import Question


def with_thoughts(agent: Writer, drafts: Sequence[Draft], tokens: int) -> list[Draft]:
    """Each draft with the model's own reasoning before its question."""
    found, due = list(drafts), [n for n, draft in enumerate(drafts) if not draft.fault]
    requests = [found[n].asking(_think(found[n].request.question)) for n in due]
    for n, thought in zip(due, agent.write(requests, tokens), strict=True):
        text = f"You have reasoned: {thought.text.strip()}\n{found[n].request.question.text}"
        found[n] = found[n].after("Reasoning", thought).with_text(text)
    return found


def _think(question: Question) -> str:
    # Sorted, so that one question with its options in two orders needs one thought.
    options = ", ".join(sorted(question.options))
    return (
        f"{question.text.strip()}\nThe options are: {options}. Before you choose, think step by "
        "step, in a few sentences."
    )
