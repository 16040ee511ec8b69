"""One small adapter for each model family that the fast path serves."""

from agents.vlm.adapter import Adapter
from agents.vlm.families.smolvlm import SmolVLM

FAMILIES: list[type[Adapter]] = [SmolVLM]


def adapter_for(model_type: str) -> type[Adapter]:
    return next((family for family in FAMILIES if model_type in family.model_types), Adapter)
