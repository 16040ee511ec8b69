"""Named arrays with a JSON header, in one safetensors file. Nothing is ever unpickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from relay_env.errors import InputError
from relay_runs.files import require_version, write_bytes

Arrays = dict[str, NDArray[Any]]
_KEY = "relay_chain"


def save_arrays(
    path: Path,
    kind: str,
    version: int,
    arrays: Mapping[str, NDArray[Any]],
    header: Mapping[str, Any],
) -> None:
    fields = json.dumps({"format": kind, "format_version": version, **header}, allow_nan=False)
    packed = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_bytes(path, save(packed, {_KEY: fields}))


def load_arrays(path: Path, kind: str, version: int) -> tuple[Arrays, dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"there is no {kind} file at {path}")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get(_KEY, "{}"))
            found = header.get("format") if isinstance(header, dict) else None
            ours = found == kind
            arrays = {name: file.get_tensor(name) for name in file.keys() if ours}  # noqa: SIM118
    except (SafetensorError, OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} is cut short, or is no safetensors file ({error}). Copy it again, or delete "
            "it and repeat the command that wrote it"
        ) from None
    if not ours:
        raise InputError(
            f"{path} is a safetensors file, but not a relay-chain {kind} file"
            + (f": it is marked {found!r}" if found else "")
            + f". Name the folder of the run that wrote the {kind}"
        )
    require_version(path, header.get("format_version"), version)
    return arrays, header
