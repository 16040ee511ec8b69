"""The one glossary. A page explains its terms from it, where each first appears."""

from functools import cache
from importlib.resources import files

import yaml

from relay_env import WorldSpec
from relay_env.worlds import WORLDS, spec_of

_WORLDS = "The worlds"


@cache
def topics() -> dict[str, dict[str, str]]:
    """Each term's definition, by topic. The terms of our worlds are the last topic."""
    shared = yaml.safe_load(files(__package__).joinpath("glossary.yaml").read_text("utf-8"))
    worlds: dict[str, str] = {}
    for name in WORLDS:  # where two define a term, the earlier one stands
        known = set(worlds).union(*shared.values())
        worlds |= {term: text for term, text in spec_of(name).terms.items() if term not in known}
    return {**shared, _WORLDS: worlds}


def glossary(world: WorldSpec | None = None) -> dict[str, str]:
    """Each term's definition. With a `world`, its terms stand in place of all worlds' terms."""
    parts = topics() | ({_WORLDS: dict(world.terms)} if world else {})
    return {term: text for part in parts.values() for term, text in part.items()}
