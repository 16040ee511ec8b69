"""Recording an agent's sites, and editing them."""

from agents import Condition
from interventions.bridging import Bridge, bridge
from interventions.edits import Shift, add, random_directions, random_sites, remove
from interventions.recording import record
from interventions.steered import Steered
from interventions.swap import Swap, logit_slopes, motor_push, random_swap, swap, write

__all__ = [
    "Bridge",
    "Condition",
    "Shift",
    "Steered",
    "Swap",
    "add",
    "bridge",
    "logit_slopes",
    "motor_push",
    "random_directions",
    "random_sites",
    "random_swap",
    "record",
    "remove",
    "swap",
    "write",
]
