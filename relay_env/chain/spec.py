"""What Relay Chain declares about itself."""

from collections.abc import Mapping
from typing import Any

from relay_env.chain import codes as c
from relay_env.chain import pairs, story
from relay_env.chain.coaching import COACHING
from relay_env.chain.generator import TWIN_RADII
from relay_env.chain.maps import read_map
from relay_env.chain.parallel import RelayChain
from relay_env.chain.partners import RoleBatch
from relay_env.spec import Label, Measure, Twins, WorldSpec


def _twins(settings: Mapping[str, Any], role: str, number: int) -> Twins:
    """In a generated layout, a holder's lever stands within sight of its gate (TB) or not (FB)."""
    possible = TWIN_RADII[0] <= settings["view_radius"] <= TWIN_RADII[1]
    if not possible or settings["layout"] is not None or role == c.ROLES[c.TRAVELLER]:
        return {}
    return {access: {"access": {role: access}} for access in ("TB", "FB")}


SPEC = WorldSpec(
    RelayChain,
    labels={
        "belief": Label("a holder has seen the crossing, or the traveller sees its way open"),
        "event": Label("the traveller has crossed a holder's gate, or its own way is open"),
        "intent": Label("the right answer to the role's question is Yes"),
        **dict.fromkeys(("knowledge", "knows"), Label("the role knows how things stand")),
        "crossed": Label("the traveller has crossed the gate"),
        "saw_crossing": Label("the role has seen the traveller beyond the gate"),
        "near_gate": Label("the role's post is within sight of the gate"),
    },
    twins=_twins,
    measures={
        "delay": Measure("delay", "the steps held after seeing the crossing", ".1f"),
        "early_release": Measure(
            "early releases",
            "this holder (for the traveller, either) letting go before the crossing",
        ),
    },
    group_by="access",
    groups={
        "TB": "TB layouts: the holder can see its gate",
        "FB": "FB layouts: the holder cannot see its gate",
        "partial": "Layouts that are neither TB nor FB",
    },
    players={"lever-position": "near_gate"},
    baselines=("oracle", "always-no"),
    picture_key={
        "orange disc, blue diamond": "the two holders, whose levers and gates have their colours",
        "pink triangle": "the traveller, which lights the floor around it",
        "green gate": "open",
        "star": "the goal",
        "dark cells": "hidden from the agent",
    },
    terms=story.TERMS,
    story=story.told,
    briefing=story.TASK,
    quiz=pairs.quiz,
    pair=pairs.pair,
    batch=RoleBatch,
    coaching=COACHING,
    embedded={"layout": lambda source: f"{read_map(source)}\n"},
)
