"""The Agent protocol: what the runner, the probes and the edits may assume of any agent."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from inspect import getattr_static
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from agents.fingerprint import fingerprint
from agents.sites import Placed, Site
from relay_env import Question, View
from relay_env.errors import InputError, require_choice

Memory = Any
"""Whatever an agent keeps between steps. It is immutable, so a fork is a reference."""

Vector = NDArray[np.float32]
CONTROLS = ("decision", "primitive")
FAULTS = {
    "refused": "refused",
    "cut_off": "cut off",
    "failed": "failed",
    "unparsed": "not parsed",
    "illegal": "illegal",
}
"""Why a question may get no answer, by the name in rows and in words."""


@dataclass(frozen=True)
class Sampling:
    """How a model chooses each token that it writes.

    Attributes:
        temperature: 0 takes the likeliest token. Above 0, the logits are divided by it and sampled.
        top_p: Only the fewest likeliest tokens whose probability reaches this can be drawn.
    """

    temperature: float = 0.0
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise InputError(f"a reply's temperature must be 0 or more, not {self.temperature}")
        if not 0 < self.top_p <= 1:
            raise InputError(f"a reply's top-p must be above 0 and at most 1, not {self.top_p}")
        if self.top_p < 1 and not self.temperature:
            raise InputError("a reply's top-p needs a reply temperature above 0")


GREEDY = Sampling()


@dataclass(frozen=True)
class Thought:
    """An earlier exchange: the model was `asked` this after its views, and wrote these `tokens`.

    `edits` hold in that exchange as they did while it was written.
    """

    asked: str
    tokens: tuple[int, ...]
    edits: tuple[Placed, ...] = ()


@dataclass(frozen=True)
class Request:
    """One question for one memory.

    Attributes:
        memory: From the agent's `start` and `observe`.
        question: What is asked, with its options.
        edits: Applied in this order while the agent answers.
        record: The sites whose values to return, after the edits.
        record_at: The tokens to record at, named as for an edit. A single one (`last`,
            `vision_end` or `token:I`) gives (width,), and any other choice (tokens, width).
        gradients: The sites at which to return the margin's gradient.
        allowed: Marks the legal options, where only some are. The runner takes no other.
        attention: The heads of a language model whose attention patterns to return.
        sampling: How a model writes for this request; by default, as its options say.
        seed: Picks one of the replies that sampling can give. It does not depend on the edits, so
            conditions are paired.
        thought: From a local model's `think`. The question then comes as a second turn after it.
    """

    memory: Memory
    question: Question
    edits: tuple[Placed, ...] = ()
    record: tuple[str, ...] = ()
    record_at: str = "last"
    gradients: tuple[str, ...] = ()
    allowed: tuple[bool, ...] | None = None
    attention: tuple[str, ...] = ()
    sampling: Sampling | None = None
    seed: int | tuple[int, ...] = 0
    thought: Thought | None = None


@dataclass(frozen=True)
class Decision:
    """An agent's answer to a `Request`.

    Attributes:
        logits: One for each of the question's options.
        temperature: The runner takes the largest logit at 0, and samples otherwise.
        memory: If set, it replaces the agent's memory.
        activations: By site, the values that `Request.record` asked for.
        gradients: By site, those that `Request.gradients` asked for.
        kl: The divergence of the whole output from the unedited one, in nats.
        answer_mass: The probability on the options.
        reply: What a model wrote, if it answered in words.
        parsed: False where there is no answer. The logits then only let a world go on.
        prompt: The text that a model was given.
        fault: Why there is no answer: `refused`, `cut_off`, `failed` or `unparsed`.
        reasoning: What a scaffold had the model work out first.
        attention: By head, the weights from the tokens of `Request.record_at` to each token of
            the prompt, under the request's edits.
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
    fault: str | None = None
    reasoning: str | None = None
    attention: Mapping[str, Vector] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.fault or not self.parsed:
            object.__setattr__(self, "fault", self.fault or "unparsed")
            object.__setattr__(self, "parsed", False)
            require_choice("fault", self.fault, FAULTS)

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
        return margin if math.isfinite(margin) else None

    def offset(self, amount: float) -> "Decision":
        """The same decision with a constant added to its margin."""
        if not amount:
            return self
        logits = np.array(self.logits, np.float64)
        logits[-1] += amount
        return replace(self, logits=logits)


@dataclass(frozen=True)
class Abilities:
    """What an agent can do. Studies ask this, and never look at the agent's type or options.

    Attributes:
        control: `primitive` if it picks every action. `decision` if the world's script walks,
            and the agent only answers its role's question.
        privileged: It gets the world's labels with each view.
        questions: It reads the question. If not, it scores the same options whatever is asked.
        margins: Its logits are graded, so that a small edit shows in them.
        gradients: It answers `Request.gradients`. For learned subspaces it also needs a method
            `log_probabilities(requests)`: a tensor (requests, options), with gradients to the
            tensors of the requests' edits.
        pictures: Its memory is a list of frames, which its method `views_in(memory)` returns.
        text: It reads words, so a world may describe a scene to it in place of drawing it.
        roles: The roles that it can play, or None for any.
    """

    control: str = "primitive"
    privileged: bool = False
    questions: bool = True
    margins: bool = True
    gradients: bool = False
    pictures: bool = False
    text: bool = False
    roles: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        require_choice("control", self.control, CONTROLS)


class Agent(Protocol):
    """Anything that can play a role.

    Attributes:
        abilities: Optional. An `Abilities`.
        identity: Optional. A dict of all that decides the agent's answers: a run folder resumes
            only with the same one, and its `weights` entry ties probe sets to the agent.
        repeats: Optional. If True, a memory, a question and edits always get the same decision,
            whatever the request's seed. The runner then asks only when one of them changes, and
            lets other episodes go on while a question waits, so that it asks more at once.
    """

    @property
    def sites(self) -> Mapping[str, Site]:
        """The vectors that can be read and edited, by name and in running order. May be empty."""

    def start(self, role: str) -> Memory:
        """The memory of `role` before it has seen anything."""

    def observe(self, memories: Sequence[Memory], observations: Sequence[View]) -> list[Memory]:
        """Each memory after its observation. The old memories must stay as they are."""

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        """An answer to each request, in order."""


def abilities_of(agent: Agent) -> Abilities:
    """What `agent` declares. Without `abilities`: the defaults, and gradients if it has sites."""
    return getattr(agent, "abilities", None) or Abilities(gradients=bool(agent.sites))


def control_of(agent: Agent) -> str:
    """`primitive` or `decision`; see `Abilities`."""
    return abilities_of(agent).control


def is_privileged(agent: Agent) -> bool:
    return abilities_of(agent).privileged


def repeats(agent: Agent) -> bool:
    """See `Agent`. A wrapper that forwards attributes may add chance, so it must say so itself."""
    return getattr_static(agent, "repeats", False) is True


def identity_of(agent: Agent) -> dict[str, Any]:
    """What the agent declares. Failing that, its class's name and a checksum of what it holds."""
    declared = getattr(agent, "identity", None)
    return dict(declared or {"name": type(agent).__name__, "contents": fingerprint(agent)})


def views_in(agent: Any, memory: Memory) -> tuple[View, ...]:
    """The frames that a prompt made from `memory` would hold; none if the agent keeps no frames."""
    return tuple(agent.views_in(memory)) if abilities_of(agent).pictures else ()


def shown(agent: Agent, view: View, labels: Mapping[str, bool]) -> View:
    """`view` as this agent may have it: with the truth only if it is privileged."""
    truth = labels if is_privileged(agent) else None
    return view if view.truth is truth else replace(view, truth=truth)


def watched(agent: Agent, role: str, views: Iterable[View]) -> Memory:
    """The agent's memory after a clip. Each view's `truth` holds the labels of its step."""
    memory = agent.start(role)
    for view in views:
        [memory] = agent.observe([memory], [shown(agent, view, view.truth or {})])
    return memory
