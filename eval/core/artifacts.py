"""Options that name wandb artifacts, made into what a study can use and store."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from relay_runs.artifacts import SCHEME, download, pinned
from relay_runs.nesting import run_at


def with_artifacts(options: Any, versions: Mapping[str, str] | None = None) -> Any:
    """The options, in which a name gives a fixed version, and a path the downloaded files.

    Wherever an alias such as `latest` has moved since, a begun run keeps the versions that it began
    with. `versions` are those that other runs of the same study took.
    """
    run = getattr(options, "run", None)
    begun = run_at(run.out) if run and run.out else None
    earlier, used = {**(versions or {}), **(begun.config.get("artifacts", {}) if begun else {})}, {}

    def fixed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(fixed, value))
        role, _, rest = str(value).partition(SCHEME)
        if not (rest and isinstance(value, str | Path)):
            return value
        name = f"{SCHEME}//{rest.lstrip('/')}"
        used[name] = earlier.get(name) or pinned(name)
        return download(used[name]) if isinstance(value, Path) else f"{role}{used[name]}"

    changed = {name: fixed(value) for name, value in vars(options).items()}
    if used and "run" in changed:
        changed["run"] = replace(changed["run"], artifacts=tuple(used.items()))
    return replace(options, **changed) if used else options
