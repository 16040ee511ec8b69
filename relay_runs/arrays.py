"""Named arrays with a JSON header, in one safetensors file. Nothing is ever unpickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from relay_env.errors import InputError
from relay_runs.files import require_version, write_bytes

Arrays = dict[str, NDArray[Any]]
HEADER_KEY = "relay_chain"


def save_arrays(
    path: Path,
    kind: str,
    version: int,
    arrays: Mapping[str, NDArray[Any]],
    header: Mapping[str, Any],
) -> None:
    """Write the arrays, and a JSON `header` marked with the file's `kind` and format `version`."""
    fields = json.dumps({"format": kind, "format_version": version, **header}, allow_nan=False)
    packed = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_bytes(path, save(packed, {HEADER_KEY: fields}))


def read_header(path: Path) -> dict[str, Any]:
    """The header of a safetensors file. It is empty if another program wrote the file."""
    try:
        with safe_open(path, "numpy") as file:
            return dict(json.loads((file.metadata() or {}).get(HEADER_KEY, "{}")))
    except (SafetensorError, OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} is cut short, or is no safetensors file ({error}). Copy it again, or delete "
            "it and repeat the command that wrote it"
        ) from None


def load_arrays(path: Path, kind: str, version: int) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and the header. Another `kind` of file, or a newer `version`, is refused."""
    if not path.is_file():
        raise InputError(f"there is no {kind} file at {path}")
    header = read_header(path)
    if (stored_kind := header.get("format")) != kind:
        raise InputError(
            f"{path} is a safetensors file, but not a relay-chain {kind} file"
            + (f": it is marked {stored_kind!r}" if stored_kind else "")
            + f". Name the folder of the run that wrote the {kind}"
        )
    require_version(path, header.get("format_version"), version)
    return load_file(path), header
