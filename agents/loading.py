"""From a name to an agent."""

from pathlib import Path
from typing import Any

from agents.planner import Planner
from agents.protocol import Agent
from agents.scripted import SCRIPTED, scripted
from relay_env import InputError, signalling_v0


def load(name: str | Path, **options: Any) -> Agent:
    """A scripted agent by name, a VLM by hub id or folder, or what `relay train` left in a folder.

    `options` are the fields of `agents.VLMOptions`. Other agents ignore them.
    """
    if isinstance(name, str) and (agent := scripted(name)):
        return agent
    if name == "reference":
        return Planner("reference", signalling_v0.reference)
    path = Path(name).expanduser()
    if not path.is_dir() and (len(path.parts) != 2 or str(name).startswith((".", "/", "~"))):
        raise InputError(
            f"unknown agent {str(name)!r}: use {', '.join(SCRIPTED)}, reference, "
            "a hub id such as HuggingFaceTB/SmolVLM-256M-Instruct, or a folder that exists"
        )
    if (path / "policy.safetensors").exists():
        from agents.checkpoint import load_policy

        return load_policy(path)
    from agents.vlm.options import VLMOptions

    checked = VLMOptions(**options)

    if (path / "adapter_config.json").exists():
        from agents.vlm.tuned import load_tuned

        return load_tuned(path, checked)
    from agents.vlm.loading import load_vlm  # torch and transformers take seconds to import

    return load_vlm(str(path) if path.is_dir() else str(name), checked)
