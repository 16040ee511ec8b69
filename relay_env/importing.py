"""Importing by a name such as `my_module:factory`: a user's own code, or ours when it is used."""

import hashlib
import os
import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from relay_env.errors import InputError

_NAME = re.compile(r"(?P<module>.+\.py|\w+(?:\.\w+)*):(?P<inner>[^\W\d]\w*(?:\.\w+)*)")


def names_code(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def _parts(name: str) -> tuple[str, str]:
    """The module, which is made importable, and the name inside it."""
    module, _, inner = name.rpartition(":")
    folder = os.getcwd()
    if module.endswith(".py"):
        file = Path(os.path.expanduser(module)).resolve()
        if not file.is_file():
            raise InputError(f"there is no file {module}")
        folder, module = str(file.parent), file.stem
    if module.partition(".")[0] in sys.stdlib_module_names:
        raise InputError(f"{module} is a module of Python's own; give yours another name")
    if folder not in sys.path:
        sys.path.append(folder)  # last, so that nothing in it hides an installed package
    return module, inner


def imported(name: str) -> Any:
    """What `module:name` or `file.py:name` stands for. This runs the module's code."""
    module, inner = _parts(name)
    try:
        loaded = import_module(module)
    except ImportError as error:
        raise InputError(
            f"cannot import {name}: {error}. Its module must be installed, or lie in this folder"
        ) from None
    try:
        return resolve_name(f"{module}:{inner}")
    except AttributeError:
        raise InputError(f"{loaded.__file__ or module} defines no {inner!r}") from None


def source_checksum(name: str) -> str:
    """Of the file that defines `name`. What that file imports is not covered."""
    imported(name)
    file = getattr(sys.modules[_parts(name)[0]], "__file__", None)
    return hashlib.sha256(Path(file).read_bytes() if file else b"").hexdigest()[:16]


def on_first_use(**places: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, which imports each of these `module:name` only when it is used."""

    def look_up(name: str) -> Any:
        if name not in places:
            raise AttributeError(name)
        return resolve_name(places[name])

    return look_up
