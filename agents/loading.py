"""From a name to an agent. Each kind registers a loader, and is imported only when used."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from agents.own import from_factory
from agents.protocol import Agent
from agents.scripted import SCRIPTED, scripted, world_players
from agents.vlm.options import VLMOptions
from relay_env import InputError
from relay_env.importing import names_code
from relay_runs.artifacts import download, names_artifact
from relay_runs.files import user_path
from relay_runs.nesting import run_at

Loader = Callable[[str, VLMOptions], Agent | None]
"""Gives the agent of a name, or None if the name is not of its kind."""

TUNED = "tuned"
_LOADERS: list[Loader] = []


def loader(function: Loader) -> Loader:
    """Let `load` try this loader, after those that were registered before."""
    _LOADERS.append(function)
    return function


def load(name: str | Path, **options: Any) -> Agent:
    """The agent of a name. docs/agents.md lists the names.

    Args:
        name: A scripted agent such as `oracle`, a model's hub id or folder, a folder from
            `relay train`, a wandb artifact, or `module:factory`. A Path always means a folder.
        **options: The fields of `agents.VLMOptions`. Other agents ignore them.
    """
    checked = VLMOptions(**options)
    for attempt in _LOADERS if isinstance(name, str) else _LOADERS[_LOADERS.index(_trained) :]:
        if agent := attempt(str(name), checked):
            return agent
    raise InputError(
        f"unknown agent {str(name)!r}: use {', '.join([*SCRIPTED, *world_players(), TUNED])}, "
        "a hub id such as HuggingFaceTB/SmolVLM-256M-Instruct, a folder that exists, or "
        "module:factory"
    )


@loader
def _scripted(name: str, _: VLMOptions) -> Agent | None:
    return scripted(name)


@loader
def _artifact(name: str, options: VLMOptions) -> Agent | None:
    return load(download(name), **asdict(options)) if names_artifact(name) else None


@loader
def _own_code(name: str, options: VLMOptions) -> Agent | None:
    return from_factory(name, options) if names_code(name) and not Path(name).exists() else None


@loader
def _shipped(name: str, options: VLMOptions) -> Agent | None:
    if name != TUNED:
        return None
    from agents.vlm.tuned import load_tuned

    agent = load_tuned(Path(__file__).with_name("shipped"), options)
    agent.name = TUNED
    agent.forget(keep_frames=True)
    return agent


@loader
def _trained(name: str, _: VLMOptions) -> Agent | None:
    if not (user_path(name) / "policy.safetensors").exists():
        return None
    from agents.checkpoint import load_policy

    return load_policy(user_path(name))


@loader
def _adapter(name: str, options: VLMOptions) -> Agent | None:
    if not (user_path(name) / "adapter_config.json").exists():
        return None
    from agents.vlm.tuned import load_tuned

    return load_tuned(user_path(name), options)


@loader
def _model(name: str, options: VLMOptions) -> Agent | None:
    path = user_path(name)
    if path.exists() or Path(f"{path}.zip").exists():
        from agents.checkpoint import refuse_sb3_archive

        refuse_sb3_archive(path)
    if run := run_at(path):
        raise InputError(
            f"{name} holds a run of `relay {run.config['command']}`, and no finished agent. If it "
            "is a training that was stopped, run its command again"
        )
    if not path.is_dir() and (len(path.parts) != 2 or name.startswith((".", "/", "~"))):
        return None
    from agents.vlm.loading import load_vlm

    return load_vlm(str(path) if path.is_dir() else name, options)
