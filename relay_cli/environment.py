"""What `relay` puts right, or refuses, in the Python environment before a command starts."""

import os
import sys
from collections.abc import Iterator
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from relay_env.errors import InputError

_COMMON_NAMES = ("agents", "eval", "interventions", "probes", "train")


def prepare_environment() -> None:
    """Drop an inherited plotting backend, and refuse a package that takes one of our names."""
    if "ipykernel" not in sys.modules:
        # A notebook hands its backend to the commands that it starts, where matplotlib may not
        # find it and then fails to import. Our figures go to files, and need no backend.
        os.environ.pop("MPLBACKEND", None)
    for clash in hidden_packages():
        raise InputError(clash)


def hidden_packages() -> Iterator[str]:
    """For each package that takes one of our names: the cause, and the remedy."""
    home = Path(__file__).resolve().parents[1]
    for name in _COMMON_NAMES:
        spec = find_spec(name)
        if spec is None or spec.origin is None:
            continue  # a bare folder has no origin, and hides no package that is on the path
        origin = Path(spec.origin).resolve()
        # Installed in the same place as ours, its files and ours have overwritten each other.
        if any(
            Path(str(rival.locate_file(name))).resolve() == origin.parent
            for rival in distributions(name="openai-agents")
        ):
            yield (
                f"openai-agents and relay-chain both install a package named `{name}`, and one "
                "breaks the other; install relay-chain in a virtual environment of its own"
            )
        elif origin.parent != home / name:
            yield (
                f"{origin} hides relay-chain's package `{name}`; rename it, take it off "
                "PYTHONPATH, or install relay-chain in a virtual environment of its own"
            )
