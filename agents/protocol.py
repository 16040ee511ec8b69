"""The Agent protocol: what the runner, the probes and the edits may assume of any agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from agents.sites import Placed, Site
from relay_env import Question, View

Memory = Any
"""Whatever an agent keeps between steps. It is immutable, so a fork is a reference."""

Vector = NDArray[np.float32]
CONTROLS = ("decision", "primitive")


@dataclass(frozen=True)
class Request:
    """One question for one memory.

    `record` names the sites to return, after the edits, at the token `record_at` (`last` or
    `vision_end`), or at all `vision` tokens as (tokens, width).
    `gradients` names the sites at which to return the margin's gradient.
    """

    memory: Memory
    question: Question
    edits: tuple[Placed, ...] = ()
    record: tuple[str, ...] = ()
    record_at: str = "last"
    gradients: tuple[str, ...] = ()


@dataclass(frozen=True)
class Decision:
    """An answer: one logit for each of the question's options.

    The runner takes the largest logit at `temperature` 0, and samples otherwise. `memory`, if
    set, replaces the agent's. `kl` is the divergence of the whole output from the unedited one,
    and `answer_mass` the probability on the options. `parsed` is False where a written `reply`
    named no option, and the safe one was taken. `prompt` is the text that a model was given.
    """

    logits: NDArray[np.float64]
    temperature: float = 0.0
    memory: Memory = None
    activations: Mapping[str, Vector] = field(default_factory=dict)
    gradients: Mapping[str, Vector] = field(default_factory=dict)
    kl: float | None = None
    answer_mass: float | None = None
    reply: str | None = None
    parsed: bool = True
    prompt: str | None = None

    @classmethod
    def certain(cls, choice: int, question: Question, **fields: Any) -> "Decision":
        logits = np.full(len(question.options), -np.inf)
        logits[choice] = 0.0
        return cls(logits, **fields)

    @property
    def choice(self) -> int:
        return int(self.logits.argmax())

    @property
    def margin(self) -> float | None:
        """Log-odds of the last option, so logit(Yes) - logit(No). None for a certain answer."""
        margin = float(self.logits[-1] - np.logaddexp.reduce(self.logits[:-1]))
        return margin if np.isfinite(margin) else None

    def offset(self, amount: float) -> "Decision":
        """The same decision with a constant added to its margin."""
        if not amount:
            return self
        return replace(self, logits=np.append(self.logits[:-1], self.logits[-1] + amount))


class Agent(Protocol):
    """Anything that can play a role.

    Four attributes are optional. `control` is `primitive` (the default) or `decision`.
    `privileged` agents get the world's labels with each view. `identity` is a dict that says
    what the agent is; its `weights` entry ties probe sets to the agent. `reads_questions` is
    False for an agent that scores the same options whatever it is asked.
    """

    @property
    def sites(self) -> Mapping[str, Site]: ...

    def start(self, role: str) -> Memory: ...

    def observe(self, memories: Sequence[Memory], observations: Sequence[View]) -> list[Memory]: ...

    def decide(self, requests: Sequence[Request]) -> list[Decision]: ...


def control_of(agent: Agent) -> str:
    return getattr(agent, "control", "primitive")


def is_privileged(agent: Agent) -> bool:
    return getattr(agent, "privileged", False)


def identity_of(agent: Agent) -> dict[str, Any]:
    return dict(getattr(agent, "identity", {"name": type(agent).__name__}))


def shown(agent: Agent, view: View, labels: Mapping[str, bool]) -> View:
    """`view` as this agent may have it: with the truth only if it is privileged."""
    return replace(view, truth=labels if is_privileged(agent) else None)
