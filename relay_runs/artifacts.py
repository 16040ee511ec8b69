"""Probe sets and agents that are named as wandb artifacts."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from relay_env.errors import InputError

SCHEME = "wandb-artifact:"
# A Path turns the two slashes into one.
_NAME = re.compile(
    rf"{SCHEME}//?(?P<collection>\w[^/:]*/\w[^/:]*/[\w.-]+):(?P<version>[^/:]+)(?P<inner>/.*)?"
)


def names_artifact(name: str | Path) -> bool:
    return str(name).startswith(SCHEME)


def _parts(name: str) -> tuple[str, str, str]:
    if not (match := _NAME.fullmatch(name)):
        raise InputError(f"name an artifact as {SCHEME}//ENTITY/PROJECT/NAME:VERSION, not {name}")
    return match["collection"], match["version"], match["inner"] or ""


def bare(name: str) -> str:
    """The artifact's name as wandb's functions take it."""
    return ":".join(_parts(name)[:2])


def pinned(name: str) -> str:
    """The name with a version such as `v3`, in place of an alias such as `latest`."""
    collection, version, inner = _parts(name)
    if not re.fullmatch("v[0-9]+", version):
        with _asking_for(name) as artifact:
            version = artifact.version
    return f"{SCHEME}//{collection}:{version}{inner}"


def download(name: str) -> Path:
    """The folder of an artifact's files. A version is downloaded once, and then needs no server.

    Args:
        name: `wandb-artifact://ENTITY/PROJECT/NAME:VERSION`. A path inside it may follow.
    """
    collection, version, inner = _parts(name := pinned(name))
    folder = Path(os.environ.get("WANDB_ARTIFACT_DIR", "artifacts"), collection, version).absolute()
    if not folder.is_dir():
        with _asking_for(name) as artifact:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                artifact.download(whole := Path(scratch, version))
                with suppress(OSError):  # another worker may have been quicker
                    whole.rename(folder)
    if not (path := folder / inner.lstrip("/")).exists():
        raise InputError(f"there is no {path}; see what the artifact {bare(name)} holds")
    return path


@contextmanager
def _asking_for(name: str) -> Iterator[Any]:
    import wandb

    remedy = "Without a server, name a version (such as :v0) that has been used here before"
    # wandb's Api goes online in any mode, and would wait at a prompt for a key.
    if (mode := wandb.setup().settings.mode) in ("offline", "dryrun", "disabled"):
        raise InputError(f"cannot get {name}, since wandb's mode is {mode}. {remedy}")
    try:
        if not wandb.login(prompt=False, verify=False):
            raise InputError(f"cannot get {name} without an API key; run `wandb login`")
        yield wandb.Api().artifact(bare(name))
    except wandb.Error as error:
        raise InputError(f"cannot get {name}: {error}. {remedy}") from None
