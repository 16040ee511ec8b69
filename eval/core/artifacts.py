"""Options that name wandb artifacts, made into what a study can use and store."""

from dataclasses import replace
from typing import Any

from relay_runs.artifacts import SCHEME, download, names_artifact, pinned
from relay_runs.nesting import run_at


def with_artifacts(options: Any) -> Any:
    """`agent` names a fixed version, and `probes` a folder. A run that has begun keeps the versions
    that it began with, wherever an alias such as `latest` has moved since."""
    run = getattr(options, "run", None)
    begun = run_at(run.out) if run and run.out else None
    earlier, used = begun.config.get("artifacts", {}) if begun else {}, {}

    def fixed(word: str) -> str:
        role, scheme, rest = word.partition(SCHEME)
        if not scheme:
            return word
        name = f"{scheme}//{rest.lstrip('/')}"
        used[name] = earlier.get(name) or pinned(name)
        return f"{role}{used[name]}"

    agent, probes = getattr(options, "agent", None), getattr(options, "probes", None)
    changed: dict[str, Any] = {}
    if agent and SCHEME in str(agent):
        changed["agent"] = fixed(agent) if isinstance(agent, str) else tuple(map(fixed, agent))
    if probes and names_artifact(probes):
        changed["probes"] = download(fixed(str(probes)))
    if used and run:
        changed["run"] = replace(run, artifacts=tuple(used.items()))
    return replace(options, **changed) if changed else options
