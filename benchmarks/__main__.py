"""`python -m benchmarks`, from the root of the repository."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Annotated, Literal, get_args

import torch
import transformers
import tyro
from threadpoolctl import threadpool_limits

import agents
from agents.lm.agent import LanguageAgent
from benchmarks import command, fitting, loop, matrix, worlds
from benchmarks.timing import Figure, print_figures
from eval.core.options import DEMO_MODEL
from relay_env.errors import InputError, require_int

Part = Literal["worlds", "probes", "matrix", "loop"]
PACKAGES = ("torch", "transformers", "scikit-learn", "multigrid", "minigrid", "nnsight", "pyvene")


@dataclass(frozen=True)
class Options:
    """Time relay-chain beside its peers on the CPU. The status is 1 if a target is missed."""

    parts: tuple[Part, ...] = get_args(Part)
    model: str = DEMO_MODEL
    """A SmolVLM, by hub id or folder."""
    threads: int = 2
    """For the model. Worlds and probes always get one."""
    cases: int = 8
    """How many of the matrix's 444 cases are timed, each under all its conditions."""
    peer_rows: int = 8
    """How many answers nnsight and pyvene give. From 55 on, they do a whole case."""
    episodes: int = 4
    """Episodes in closed loop."""
    steps: int = 4000
    """Steps of one env in a round."""
    layers: int = 28
    """Layers of heads to probe."""
    relay: Annotated[str | None, tyro.conf.arg(metavar="ARGUMENTS")] = None
    """Also time this whole command, such as `demo`."""

    def __post_init__(self) -> None:
        for name in ("threads", "cases", "peer_rows", "episodes", "layers"):
            require_int(name, getattr(self, name), 1)
        require_int("steps", self.steps, 20)


def measure(options: Options) -> Iterator[Figure]:
    with threadpool_limits(1):
        if "worlds" in options.parts:
            yield from worlds.figures(options.steps)
        if "probes" in options.parts:
            yield from fitting.figures(options.layers)
    if {"matrix", "loop"} & set(options.parts):
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(options.threads)
        agent = agents.load(options.model, frames=4, device="cpu", dtype="float32")
        if not isinstance(agent, LanguageAgent) or agent.engine is None:
            raise InputError(f"{options.model} is not a model that the fast path serves")
        if "matrix" in options.parts:
            yield from matrix.figures(agent, options.cases, options.peer_rows)
        if "loop" in options.parts:
            yield from loop.figures(agent, options.episodes, batch_size=8)
    if options.relay:
        yield from command.figures(shlex.split(options.relay))


def _versions() -> Iterator[str]:
    for name in PACKAGES:
        try:
            yield f"{name} {version(name)}"
        except PackageNotFoundError:
            yield f"no {name}"


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = tyro.cli(Options, args=arguments, prog="python -m benchmarks")
        print(f"{', '.join(_versions())}; threads for the model: {options.threads}\n")
        figures = print_figures(measure(options))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return int(any(one.verdict == "MISSED" for one in figures))


if __name__ == "__main__":
    sys.exit(main())
