"""A trained policy on disk: weights and trainer state in one file, so they cannot fall apart."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from agents.network import NetworkAgent
from relay_env import InputError
from relay_runs.arrays import load_arrays, save_arrays

FILE_NAME = "policy.safetensors"
_FORMAT = ("checkpoint", 1)
_BUILDERS = {"recurrent": "agents.recurrent", "sb3": "agents.sb3"}


@dataclass(frozen=True)
class Checkpoint:
    """`config` is all that `builder` needs to make the network that `weights` fit.

    `trainer` and `progress` hold the tensors and the plain values from which training resumes.
    """

    builder: str
    config: Mapping[str, Any]
    weights: Mapping[str, Tensor]
    trainer: Mapping[str, Tensor] = field(default_factory=dict)
    progress: Mapping[str, Any] = field(default_factory=dict)


def save_checkpoint(file: Path, checkpoint: Checkpoint) -> None:
    arrays, shapes = {}, {}
    for group in ("weights", "trainer"):
        for name, tensor in getattr(checkpoint, group).items():
            arrays[f"{group}/{name}"] = tensor.detach().cpu().numpy().ravel()
            shapes[f"{group}/{name}"] = list(tensor.shape)
    header = {name: getattr(checkpoint, name) for name in ("builder", "config", "progress")}
    save_arrays(file, *_FORMAT, arrays, {**header, "shapes": shapes})


def load_checkpoint(file: Path) -> Checkpoint:
    arrays, header = load_arrays(file, *_FORMAT)
    groups: dict[str, dict[str, Tensor]] = {"weights": {}, "trainer": {}}
    try:
        for key, shape in header["shapes"].items():
            group, name = key.split("/", 1)
            groups[group][name] = torch.tensor(arrays[key]).reshape(shape)
        weights, trainer = groups.values()
        return Checkpoint(header["builder"], header["config"], weights, trainer, header["progress"])
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"{file} is a damaged checkpoint: {error!r}") from None


def load_policy(folder: Path) -> NetworkAgent:
    """The agent in a folder that `relay train` filled. Its `progress` says how far that got."""
    file = folder / FILE_NAME
    checkpoint = load_checkpoint(file)
    if checkpoint.builder not in _BUILDERS:
        raise InputError(f"{file} holds a {checkpoint.builder!r} policy; upgrade relay-chain")
    builder = import_module(_BUILDERS[checkpoint.builder])
    try:
        agent: NetworkAgent = builder.from_checkpoint(checkpoint, str(folder))
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"the weights in {file} do not fit its config: {error}") from None
    agent.progress = dict(checkpoint.progress)
    return agent


def refuse_sb3_archive(path: Path) -> None:
    """Raise if `path` names a model that Stable-Baselines3 saved, or a folder with only such."""
    files = [path, Path(f"{path}.zip")]  # SB3 adds the ending itself
    if path.is_dir():
        files = [] if any(path.glob("*.safetensors")) else sorted(path.glob("*.zip"))
    for file in files:
        if zipfile.is_zipfile(file) and zipfile.Path(file, "policy.pth").exists():
            raise InputError(
                f"{file} is a Stable-Baselines3 model. Opening one can run code, so relay does "
                "not. If you trust it, load it in Python and pass it to agents.sb3.from_sb3, as "
                "docs/training.md shows"
            )


def optimiser_tensors(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    """An optimiser's state, for `Checkpoint.trainer`."""
    return {
        f"optimiser/{number}/{name}": value
        for number, state in optimiser.state_dict()["state"].items()
        for name, value in state.items()
    }


def restore_optimiser(optimiser: torch.optim.Optimizer, trainer: Mapping[str, Tensor]) -> None:
    """The inverse of `optimiser_tensors`."""
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in trainer.items():
        if key.startswith("optimiser/"):
            _, number, name = key.split("/")
            state.setdefault(int(number), {})[name] = value
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
