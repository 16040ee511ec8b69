"""The files behind a user's own module, found by reading its import statements. None is run."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

OUR_PACKAGES = (
    *("agents", "eval", "interventions", "probes"),
    *("relay_cli", "relay_env", "relay_runs", "train"),
)


@dataclass(frozen=True)
class Source:
    """A module's file. It is `deferred` if it is imported inside a function, at some later time."""

    file: Path
    checksum: str
    deferred: bool = field(default=False, compare=False)


def file_checksum(file: Path) -> str:
    """The start of the SHA-256 of a file's bytes."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:16]


def is_installed(file: Path) -> bool:
    """Whether a file belongs to Python or to an installed package. An editable one does not."""
    homes = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    return any(file.is_relative_to(Path(home).resolve()) for home in homes)


def sources_of(module: str, folder: Path) -> dict[str, Source]:
    """The source of `module`, and of all that it imports, however indirectly, by name.

    Imports of installed packages and of our own are not followed.

    Args:
        module: A dotted name. It comes first in the result, if it has a file.
        folder: Where modules are looked for before the path.
    """
    invalidate_caches()
    sources: dict[str, Source] = {}
    waiting = [(module, False)]
    while waiting:
        name, deferred = waiting.pop(0)
        if (name in sources and deferred <= sources[name].deferred) or not name:
            continue
        spec = _spec(name, folder)
        if not (spec and spec.has_location and spec.origin):
            continue
        file = Path(spec.origin).resolve()
        followed = not is_installed(file) and name.partition(".")[0] not in OUR_PACKAGES
        if followed or name == module:
            sources[name] = Source(file, file_checksum(file), deferred)
        if followed and file.suffix == ".py":
            if (package := name.rpartition(".")[0]) not in sources:
                waiting.append((package, deferred))  # it runs first
            waiting += _imports(file.read_bytes(), spec.parent or "")
    return sources


def _spec(module: str, folder: Path) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, which would run the packages above the module."""
    top, *inner = module.split(".")
    if top in sys.stdlib_module_names:
        return None
    spec = PathFinder.find_spec(top, [str(folder), *sys.path])
    with suppress(ValueError):  # `__main__` may have no spec
        spec = spec or find_spec(top)  # some editable installs are not on the path
    for part in inner:
        if not (spec and spec.submodule_search_locations):
            return None
        # Under its bare name, a namespace package does not look for a parent that was never run.
        package, spec = spec.name, PathFinder.find_spec(part, [*spec.submodule_search_locations])
        if spec:
            spec.name = f"{package}.{part}"
    return spec


@lru_cache(4096)
def _imports(code: bytes, package: str) -> list[tuple[str, bool]]:
    """Each name that may be a module which the code imports, and whether a function imports it."""

    def names_in(node: ast.AST, deferred: bool) -> Iterator[tuple[str, bool]]:
        if isinstance(node, ast.Import):
            yield from ((alias.name, deferred) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield base, deferred
            yield from ((f"{base}.{alias.name}", deferred) for alias in node.names)
        for child in ast.iter_child_nodes(node):
            yield from names_in(child, deferred or isinstance(node, ast.FunctionDef))

    try:
        return list(names_in(ast.parse(code), False))
    except (SyntaxError, ValueError, ImportError):
        return []  # importing it will say what is wrong
