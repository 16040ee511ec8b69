"""How a run came about: the command line, and the code that ran it."""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from relay_env.sources import OUR_PACKAGES
from relay_runs.keys import redacted

_LIBRARIES = ("relay-chain", "numpy", "pettingzoo", "scikit-learn", "torch", "transformers")

command_line: ContextVar[list[str] | None] = ContextVar("command_line", default=None)
"""The words of the `relay` command that is running, if one is."""


@cache
def _code() -> dict[str, str | None]:
    """The checksum tells two versions apart where there is no commit, or it has been changed."""
    home, digest, commit = Path(__file__).parents[1], hashlib.sha256(), None
    for file in sorted(file for package in OUR_PACKAGES for file in (home / package).rglob("*.py")):
        digest.update(file.read_bytes())
    if (home / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            asked = ["git", "-C", str(home), "describe", "--always", "--dirty", "--abbrev=12"]
            commit = subprocess.check_output(asked, text=True, stderr=subprocess.DEVNULL).strip()
    return {"commit": commit, "source": digest.hexdigest()[:16]}


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def provenance() -> dict[str, Any]:
    """The entries of a run's config that say how it began."""
    return {
        "command_line": shlex.join(map(redacted, command_line.get() or ["python", *sys.argv])),
        "working_folder": os.getcwd(),
        "code": _code(),
        "versions": dict(_versions()),
    }
