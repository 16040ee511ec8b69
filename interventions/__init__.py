"""Recording an agent's sites, and editing them."""

from agents import Condition
from interventions.bridging import Bridge, bridge
from interventions.edits import Shift, add, random_directions, random_sites, remove
from interventions.recording import record
from interventions.steered import Steered

__all__ = [
    "Bridge",
    "Condition",
    "Shift",
    "Steered",
    "add",
    "bridge",
    "random_directions",
    "random_sites",
    "record",
    "remove",
]
