"""From a name to an agent. Each kind registers a loader, and is imported only when used."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from agents.lm.options import VLMOptions
from agents.lm.wording import Wording
from agents.own import from_factory
from agents.protocol import Agent, abilities_of
from agents.reworded import Reworded
from agents.scaffolds import Scaffolded
from agents.scripted import SCRIPTED, scripted, world_players
from agents.shipped import ROLE, SHIPPED
from relay_env import InputError
from relay_env.importing import names_code
from relay_runs.artifacts import download, names_artifact
from relay_runs.files import user_path
from relay_runs.nesting import run_at

Loader = Callable[[str, VLMOptions], Agent | None]
"""Gives the agent of a name, or None if the name is not of its kind."""

CHAT = "chat:"
_LOADERS: list[Loader] = []


def loader(function: Loader) -> Loader:
    """Let `load` try this loader, after those that were registered before."""
    _LOADERS.append(function)
    return function


def load(name: str | Path, **options: Any) -> Agent:
    """The agent of a name. docs/agents.md lists the names.

    Args:
        name: A scripted agent such as `oracle`, a model's folder, its hub id or
            `MODEL@REVISION`, a folder from `relay train`, a wandb artifact, `chat:MODEL`, or
            `module:factory`. A Path always means a folder.
        **options: The fields of `agents.VLMOptions`. Other agents ignore them.
    """
    checked = VLMOptions(**options)
    if not isinstance(name, str) and not user_path(name).exists():
        name = user_path(name).absolute()  # as a relative path it could pass for a hub id
    for attempt in _LOADERS if isinstance(name, str) else _LOADERS[_LOADERS.index(_trained) :]:
        if agent := attempt(str(name), checked):
            return _reworded(_in_scaffolds(agent, checked), checked)
    raise InputError(
        f"unknown agent {str(name)!r}: use {', '.join([*SCRIPTED, *world_players(), *SHIPPED])}, "
        "a hub id such as HuggingFaceTB/SmolVLM-256M-Instruct, a folder that exists, "
        "chat:MODEL, or module:factory"
    )


def _in_scaffolds(agent: Any, options: VLMOptions) -> Agent:
    """Only an agent that can write takes them. A tuned model may have changed the options."""
    if not (options.scaffolded and hasattr(agent, "write")):
        return agent
    inner_options = getattr(agent, "options", None)
    return Scaffolded(agent, inner_options if isinstance(inner_options, VLMOptions) else options)


def _reworded(agent: Any, options: VLMOptions) -> Agent:
    """A loader or a factory that called `load` has it done already."""
    if options.prompts is None or isinstance(agent, Reworded) or not abilities_of(agent).text:
        return agent
    return Reworded(agent, Wording.read(options.prompts))


@loader
def _scripted(name: str, _: VLMOptions) -> Agent | None:
    return scripted(name)


@loader
def _chat(name: str, options: VLMOptions) -> Agent | None:
    if not name.startswith(CHAT):
        return None
    from agents.chat.agent import ChatAgent

    return ChatAgent(name.removeprefix(CHAT), options)


@loader
def _artifact(name: str, options: VLMOptions) -> Agent | None:
    return load(download(name), **asdict(options)) if names_artifact(name) else None


@loader
def _own_code(name: str, options: VLMOptions) -> Agent | None:
    return from_factory(name, options) if names_code(name) and not Path(name).exists() else None


@loader
def _shipped(name: str, options: VLMOptions) -> Agent | None:
    if name not in SHIPPED:
        return None
    from agents.lm.peft_adapters import load_tuned

    agent = load_tuned(SHIPPED[name].folder, options)
    agent.name = name
    agent.abilities = replace(agent.abilities, roles=(ROLE,))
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
    from agents.lm.peft_adapters import load_tuned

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
    if path.is_dir():
        name = str(path)
    elif path.is_file():
        raise InputError(f"{name} is a file; name the folder that holds the model and its config")
    else:
        name, options = _at_revision(name, options)
        if len(Path(name).parts) != 2 or name.startswith((".", "/", "~")):
            return None
    from agents.lm.loading import load_vlm

    return load_vlm(name, options)


def _at_revision(name: str, options: VLMOptions) -> tuple[str, VLMOptions]:
    """The model of `MODEL@REVISION`, and the options with that revision."""
    model, at, revision = name.partition("@")
    if not at:
        return name, options
    if not revision or Path(model).is_dir():
        raise InputError(f"{name} is no MODEL@REVISION: that takes a hub id and a branch or commit")
    if options.revision not in (None, revision):
        raise InputError(f"{name} names its revision; leave out --revision {options.revision}")
    return model, replace(options, revision=revision)
