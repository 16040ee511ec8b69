"""Agents, and the runner that plays them. Torch is imported only when a model is loaded."""

from agents.conditions import NO_EDIT, Condition
from agents.lm.options import VLMOptions
from agents.loading import load
from agents.protocol import Abilities, Agent, Decision, Request, Sampling
from agents.runner import run
from agents.sites import Edit, Placed, Site

__all__ = [
    "NO_EDIT",
    "Abilities",
    "Agent",
    "Condition",
    "Decision",
    "Edit",
    "Placed",
    "Request",
    "Sampling",
    "Site",
    "VLMOptions",
    "load",
    "run",
]
