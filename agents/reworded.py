"""An agent that gets every question in the words of `--prompts`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agents.lm.wording import ORIGINAL, Wording
from agents.protocol import Agent, Decision, Request, identity_of, repeats
from relay_env import InputError


class Reworded:
    """All else is the inner agent's: its sites, its memory and its caches.

    Args:
        agent: One that reads words.
        wording: What its questions are changed by.
    """

    def __init__(self, agent: Agent, wording: Wording) -> None:
        self.agent: Any = agent
        self._wording = wording
        self._originals: dict[tuple[str, str], str] = {}
        self.sites, self.start, self.observe = agent.sites, agent.start, agent.observe
        self.repeats = repeats(agent)

    def __getattr__(self, name: str) -> Any:
        """A method that takes requests is there only if the inner agent has it."""
        inner = getattr(vars(self).get("agent"), name)  # a copy is asked before it has one
        if name == "prompt":
            return lambda request: inner(self._reworded(request))
        if name == "log_probabilities":
            return lambda requests: inner(list(map(self._reworded, requests)))
        return inner

    @property
    def identity(self) -> dict[str, Any]:
        return identity_of(self.agent) | {"prompts": self._wording.text}

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        return list(self.agent.decide(list(map(self._reworded, requests))))

    def _reworded(self, request: Request) -> Request:
        """Two rules or roles that got one briefing would be compared with no warning."""
        old, new = request.question, self._wording(request.question)
        for part, name in (("briefing", "briefings"), ("text", "questions")):
            original = getattr(old, part)
            if (
                other := self._originals.setdefault((part, getattr(new, part)), original)
            ) != original:
                raise InputError(
                    f"--prompts gives the same words to two {name} that the study needs apart: "
                    f"{other!r} and {original!r}. Keep {ORIGINAL} in the new one, or reword each "
                    "under `replace`"
                )
        return replace(request, question=new)
