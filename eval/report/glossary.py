"""The one glossary. A page explains its terms from it, where each first appears."""

from functools import cache
from importlib.resources import files

import yaml

from relay_env import WorldSpec
from relay_env.worlds import WORLDS, spec_of

_WORLDS = "The worlds"
_OF_ONE_COMMAND = {
    "CARD's cases": "card",
    "Belief surgery": "surgery",
    "Scores of the signalling game": "signal",
}
"""Topics whose words mean something else on other pages."""


@cache
def topics() -> dict[str, dict[str, str]]:
    """Each term's definition, by topic. The terms of our worlds are the last topic."""
    shared = yaml.safe_load(files(__package__).joinpath("glossary.yaml").read_text("utf-8"))
    worlds: dict[str, str] = {}
    for name in WORLDS:  # where two define a term, the earlier one stands
        known = set(worlds).union(*shared.values())
        worlds |= {term: text for term, text in spec_of(name).terms.items() if term not in known}
    return {**shared, _WORLDS: worlds}


def glossary(world: WorldSpec | None = None, command: str = "") -> dict[str, str]:
    """The definitions that hold on a page about this `world` and `command`, by term."""
    parts = topics() | {_WORLDS: dict(world.terms) if world else {}}
    fitting = (parts[topic] for topic in parts if _OF_ONE_COMMAND.get(topic, command) == command)
    return {term: text for part in fitting for term, text in part.items()}
