"""Whether the agents that would resume a run are those that began it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

Identity = Mapping[str, Any]

# These say where an agent came from or where it runs. Checksums cover what a revision holds.
_INCIDENTAL = {"device", "engine", "revision", "sites", "address"}


def deciding(identity: Identity) -> dict[str, Any]:
    """The entries that can change an answer. With weights to go by, a name cannot."""
    skipped = _INCIDENTAL | ({"name"} if "weights" in identity else set())
    return {key: value for key, value in identity.items() if key not in skipped}


def changes(config: Mapping[str, Any], agents: Mapping[str, Identity]) -> Iterator[str]:
    """In words, each way in which `agents` differ from those in a run's stored `config`."""
    for role, identity in agents.items():
        new = deciding(json.loads(json.dumps(identity, default=str)))
        old = deciding(config["agents"].get(role, new))
        # The first release, which recorded no `code`, knew less of an agent.
        known = {**old, **new} if "code" in config else [*old, "condition"]
        for key in known:
            if old.get(key) != new.get(key):
                yield f"{role}'s {key} was {old.get(key)!r} and is now {new.get(key)!r}"
