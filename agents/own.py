"""A user's own agent, from `module:factory`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from agents.lm.options import VLMOptions
from agents.protocol import Abilities, Agent, Decision, Request
from agents.sites import Site
from relay_env import InputError, View
from relay_env.errors import require_int
from relay_env.importing import imported

_PROTOCOL = ("sites", "start", "observe", "decide")


@dataclass(frozen=True, eq=False)
class Reactive:
    """A plain function from an observation to an action, or to a logit for each action.

    In a user's env the action is one of its action space. Elsewhere it is an option's number.
    """

    policy: Callable[[Any], Any]
    sites: Mapping[str, Site] = field(default_factory=dict)
    abilities: Abilities = field(default_factory=lambda: Abilities(questions=False, margins=False))

    def start(self, role: str) -> None:
        return None

    def observe(self, memories: Sequence[Any], observations: Sequence[View]) -> list[Any]:
        return list(observations)

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        return [self._decide(request) for request in requests]

    def _decide(self, request: Request) -> Decision:
        view, question = request.memory, request.question
        said = self.policy(view.array if view.observation is None else view.observation)
        said = said.tolist() if hasattr(said, "tolist") else said
        if _are_logits(said, view):
            return Decision(np.array(said, float))
        if view.actions is not None:
            said = view.actions.number_of(said, "its action")
        return Decision.certain(
            require_int("its action", said, 0, len(question.options) - 1), question
        )


def _are_logits(said: Any, view: View) -> bool:
    """Where an action is itself a list of whole numbers, only floats are logits."""
    if not isinstance(said, list | tuple):
        return False
    if view.actions is None or isinstance(view.actions.space, spaces.Discrete):
        return True
    return len(said) == len(view.actions) and all(isinstance(x, float) for x in said)


def from_factory(name: str, options: VLMOptions) -> Agent:
    """Call the factory with those of the `options` that it names, and check what it returns."""
    factory = imported(name)
    if not callable(factory):
        raise InputError(f"{name} must be a function or class that makes an agent")
    signature = inspect.signature(factory)
    wanted = {key: value for key, value in asdict(options).items() if key in signature.parameters}
    try:
        signature.bind(**wanted)
    except TypeError as error:
        raise InputError(
            f"{name} is called without arguments, to make the agent ({error}). If it is the policy "
            "itself, name a function that returns it"
        ) from None
    made = factory(**wanted)
    if len(lacking := [part for part in _PROTOCOL if not hasattr(made, part)]) == len(_PROTOCOL):
        if hasattr(made, "predict"):
            from agents.sb3 import from_sb3

            return from_sb3(made, name=name)
        if callable(made) and not hasattr(made, "state_dict"):
            return Reactive(made)
    if lacking:
        raise InputError(
            f"{name} returns a {type(made).__name__}, which lacks {', '.join(lacking)}. Add what "
            "agents.Agent lists, wrap a torch module in agents.network.NetworkAgent, or return a "
            "function from an observation to an action"
        )
    agent: Agent = made
    return agent
