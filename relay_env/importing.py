"""Importing by a name such as `my_module:factory`: a user's own code, or ours when it is used."""

import os
import re
import sys
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from contextvars import ContextVar
from importlib import import_module, invalidate_caches
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from relay_env.context import set_to
from relay_env.errors import InputError
from relay_env.sources import OUR_PACKAGES, Source, is_installed, sources_of

_NAME = re.compile(r"(?P<module>.+\.py|\w+(?:\.\w+)*):(?P<inner>[^\W\d]\w*(?:\.\w+)*)")

_loaded: dict[str, Source] = {}
"""The users' modules that were imported here, each with its file as that was then."""
_added_folders: list[str] = []
_allowed: ContextVar[Collection[str] | None] = ContextVar("allowed", default=None)


def names_code(name: str) -> bool:
    """Whether a name has the form `module:name` or `file.py:name`."""
    return _NAME.fullmatch(name) is not None


def _place(name: str) -> tuple[str, Path]:
    """The module of a name, and the folder in which to look for it first."""
    module = name.rpartition(":")[0]
    if not module.endswith(".py"):
        return module, Path.cwd()
    file = Path(os.path.expanduser(module)).resolve()
    return file.stem, file.parent


def sources(name: str) -> dict[str, Source]:
    """By module, the file that defines `name` and the user's other files that it imports.

    None of them is run. It is empty if there is no such module.
    """
    return sources_of(*_place(name))


def importing_only(names: Collection[str]) -> AbstractContextManager[None]:
    """In this block, no other name is imported, whatever a folder's files may say."""
    return set_to(_allowed, names)


def may_import(name: str) -> bool:
    """Whether the code behind a name may be run here. See `importing_only`."""
    return (allowed := _allowed.get()) is None or name in allowed


def imported(name: str) -> Any:
    """What `module:name` or `file.py:name` stands for. This runs the module's code."""
    if not may_import(name):
        raise InputError(
            f"this would run {name}, with the settings in the folder's config.json. If you trust "
            f"both, add --world {name}"
        )
    (module, folder), (typed, _, inner) = _place(name), name.rpartition(":")
    is_file = typed.endswith(".py")
    if is_file and not (folder / f"{module}.py").is_file():
        raise InputError(f"there is no file {typed}")
    if module.partition(".")[0] in sys.stdlib_module_names:
        raise InputError(f"{module} is a module of Python's own; give yours another name")
    if module.partition(".")[0] not in OUR_PACKAGES:
        _make_way(sources(name), folder)
    try:
        file = import_module(module).__file__
    except ImportError as error:
        raise InputError(
            f"cannot import {name}: {error}. Its module must be installed, or lie in this folder"
        ) from None
    if is_file and Path(file or "").resolve().parent != folder:
        raise InputError(f"{file or module} has taken the name of {typed}; give yours another one")
    try:
        return resolve_name(f"{module}:{inner}")
    except AttributeError:
        raise InputError(f"{file or module} defines no {inner!r}") from None


def is_outdated(name: str) -> bool:
    """Whether a module of `name` was imported from another file, or before its file was edited."""
    return any(_loaded.get(module, source) != source for module, source in sources(name).items())


def _make_way(wanted: dict[str, Source], folder: Path) -> None:
    """Python knows a module by its name alone, so v1/policy.py would stand in for v2/policy.py."""
    wanted = {module: source for module, source in wanted.items() if not is_installed(source.file)}
    rivals = {module: old for module, old in _loaded.items() if wanted.get(module, old) != old}
    for module, old in rivals.items():
        new = wanted[module]
        if (old.deferred or new.deferred) and old.file != new.file and old.checksum != new.checksum:
            raise InputError(
                f"{old.file} and {new.file} are both imported as {module}, one of them inside a "
                "function, which could get either. Import it at the top of the file, or rename it"
            )
    for module in wanted if rivals else ():  # each may hold on to a rival
        sys.modules.pop(module, None)
    _loaded.update(wanted)
    if str(folder) in _added_folders or str(folder) not in sys.path:
        # Last, so that nothing in them hides an installed package; and the latest of them first.
        _added_folders[:] = dict.fromkeys([str(folder), *_added_folders])
        sys.path[:] = [entry for entry in sys.path if entry not in _added_folders] + _added_folders
    invalidate_caches()


def on_first_use(**places: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, which imports each of these `module:name` only when it is used."""

    def look_up(name: str) -> Any:
        if name not in places:
            raise AttributeError(name)
        return resolve_name(places[name])

    return look_up
