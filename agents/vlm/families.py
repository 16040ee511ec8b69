"""The public names for adding a family of models. docs/models.md shows how."""

from agents.lm.families import Adapter, adapter_for, register

__all__ = ["Adapter", "adapter_for", "register"]
