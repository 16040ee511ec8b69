"""Digests of what an agent is shown, by which a test item is found among the fitting ones."""

import hashlib
from collections.abc import Iterable

from agents.lm.context import Shown
from agents.protocol import Agent, Memory, abilities_of, identity_of, views_in
from relay_env import View


def digest(parts: Iterable[bytes]) -> bytes:
    """Eight bytes that stand for these parts, in their order."""
    joined = b"".join(len(part).to_bytes(8, "big") + part for part in parts)
    return hashlib.blake2b(joined, digest_size=8).digest()


def forms_of(agent: Agent | None, views: Iterable[View]) -> list[bytes]:
    """Each view as the agent gets it: a model's pixels and words, and otherwise the symbols."""
    if agent is None or not abilities_of(agent).pictures:
        return [view.key for view in views]
    identity = identity_of(agent)
    form = identity.get("obs", "pixels"), identity.get("frame_size", 256)
    keys = (Shown.of(view, *form).key for view in views)
    return [pixels + words.encode() for pixels, words in keys]


def sight_of(agent: Agent, memory: Memory, history: bytes) -> bytes:
    """What a decision can go by: the views in a model's prompt, or else the `history`.

    Args:
        memory: The agent's memory at the decision.
        history: A digest of every view so far.
    """
    views = views_in(agent, memory)
    return digest(forms_of(agent, views)) if views else history
