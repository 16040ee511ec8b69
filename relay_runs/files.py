"""Writing files so that a kill at any moment leaves the old one or the new one, whole."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from relay_env.errors import InputError

_SCRATCH = ".partial-"


def user_path(path: str | os.PathLike[str]) -> Path:
    """A path as a person typed it, with a leading `~` or `~name` replaced by that home folder."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(
            f"{path}: there is no home folder for {Path(path).parts[0]}; give the full path, or "
            "write ./ before a name that begins with ~"
        ) from None


def is_there(file: Path) -> bool:
    """Whether a file can be opened. On NFS, `exists` may repeat a cached "no such file"."""
    try:
        file.open("rb").close()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Two shards may write the same file at once.
    scratch = path.with_name(f"{_SCRATCH}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(folder: Path) -> None:
    """Delete what killed writers left. Run folders inside this one see to their own."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not is_there(Path(parent, name, "config.json"))]
        for name in files:
            if name.startswith(_SCRATCH):
                Path(parent, name).unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} does not hold a JSON object")
    return value


def require_version(path: Path, version: object, newest: int) -> None:
    """Refuse a file whose format version is missing, or above the `newest` known."""
    if not isinstance(version, int):
        raise InputError(f"{path} has no format version, so relay-chain did not write it")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {newest}; "
            "upgrade relay-chain"
        )
