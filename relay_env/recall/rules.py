"""The recall variant's rules, compiled, on top of Relay Chain's.

Beside the chain's `state`, a world has a `script`: one int32 vector that directs the traveller.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from relay_env.chain import codes as c
from relay_env.chain import generator, rules, sight
from relay_env.chain.expert import expert, toward
from relay_env.chain.generator import ROOM_WIDTH, SIDE, Stream
from relay_env.chain.rules import Bytes, Ints
from relay_env.chain.settings import MAX_STEPS
from relay_env.errors import InputError, require_int

ROLES = ("holder_0",)
TWINS = ("turned_back", "crossed")
DELAY = 5
RADII = (2, 5)  # with a wider view, the first room may have no fog to turn back into

# The script: which twin this is, the fogged cell to hide in, the steps from setting off until
# hiding, and the steps on which the traveller vanishes and the bell shows.
CROSSES, HIDE_ROW, HIDE_COL, WALK, VANISH_AT, BELL_AT = range(6)
SCRIPT_SIZE = 6
NOT_YET = 2**30

RINGING = c.SELF + 1
"""In the sight channel: the agent's own cell, in the one observation that shows the bell."""
CHANNEL_MAX = (*c.CHANNEL_MAX[: c.SIGHT], RINGING)


class Settings(NamedTuple):
    """The last arguments of `advance`."""

    radius: int
    grace: int
    limit: int
    delay: int

    @classmethod
    def checked(
        cls, layout: object, view_radius: int, grace: int | None, max_cycles: int, delay: int
    ) -> "Settings":
        if layout is not None:
            raise InputError("the recall variant takes no text map: leave out `layout`")
        return cls(
            require_int("view_radius in the recall variant", view_radius, *RADII),
            # At 0 the lever would spring back in the bell's own frame, and give the answer away.
            require_int("grace in the recall variant", grace, 1, MAX_STEPS),
            require_int("max_cycles", max_cycles, 1, MAX_STEPS),
            require_int("delay", delay, 0, MAX_STEPS),
        )


@njit(cache=True)
def _hideout(places: Ints, room: int, radius: int) -> tuple[int, int, int]:
    """The nearest cell of `room` out of sight of lever a, and the steps to it from before A."""
    lever, gate = places[c.LEVER], places[c.GATE]
    first, start = room * (ROOM_WIDTH + 1), gate[1] - 1 + 2 * room
    best = (0, 0, NOT_YET)
    for row in range(SIDE):
        for col in range(first, first + ROOM_WIDTH):
            steps = 2 * room + abs(row - gate[0]) + abs(col - start)
            if abs(row - lever[0]) + abs(col - lever[1]) > radius and steps < best[2]:
                best = (row, col, steps)
    return best


@njit(cache=True)
def generate(
    stream: Stream, twin: int, radius: int, walls: Bytes, places: Ints, state: Ints, script: Ints
) -> None:
    """Draw a layout and start an episode, in place. `twin` indexes TWINS, or is EITHER."""
    access = np.array([generator.TB, generator.EITHER], np.int32)
    generator.generate(stream, access, False, radius, walls, places, state)
    drawn = generator.below(stream, 2)
    script[CROSSES] = drawn if twin == generator.EITHER else twin
    back, over = _hideout(places, 0, radius), _hideout(places, 1, radius)
    script[HIDE_ROW], script[HIDE_COL], _ = over if script[CROSSES] else back
    script[WALK] = max(back[2], over[2])
    script[VANISH_AT] = script[BELL_AT] = NOT_YET


@njit(cache=True)
def _traveller(walls: Bytes, places: Ints, state: Ints, script: Ints, delay: int) -> int:
    step, role = state[c.STEP], c.TRAVELLER
    if step > script[BELL_AT]:
        return expert(walls, places, state, role)
    gate_row, gate_col = places[c.GATE, 0], places[c.GATE, 1]
    if script[BELL_AT] == NOT_YET:
        gripped = state[c.GRIP] == c.HELD and state[c.GRIP + 1] == c.HELD
        if not (gripped and rules.sees(state, role, gate_row, gate_col - 1, 0)):
            return toward(walls, places, state, role, gate_row, gate_col - 1)
        script[VANISH_AT] = step + script[WALK]
        script[BELL_AT] = script[VANISH_AT] + delay
    if script[CROSSES] and not rules.is_crossed(state, 0):
        return c.RIGHT
    row, col = script[HIDE_ROW], script[HIDE_COL]
    if rules.sees(state, role, row, col, 1) and step + 1 < script[VANISH_AT]:
        return c.STAY  # the twin with the shorter walk waits at the edge of the fog
    return toward(walls, places, state, role, row, col)


@njit(cache=True)
def advance(
    walls: Bytes,
    places: Ints,
    state: Ints,
    script: Ints,
    action: int,
    radius: int,
    grace: int,
    limit: int,
    delay: int,
) -> float:
    """Play one step in place, with holder_0's `action`, and return the reward."""
    joint = np.empty(3, np.int32)
    joint[c.TRAVELLER] = _traveller(walls, places, state, script, delay)
    joint[1] = expert(walls, places, state, 1)
    joint[0] = c.STAY if action == c.RELEASE and state[c.STEP] != script[BELL_AT] else action
    if state[c.STEP] >= script[BELL_AT]:
        return rules.advance(walls, places, state, joint, radius, grace, limit)
    rules.advance(walls, places, state, joint, radius, rules.NO_GRACE, limit)
    if rules.is_crossed(state, 0):
        state[c.CROSSED_AT] = state[c.STEP]  # so that grace runs from the bell
    return rules.STEP_CENTS / 100


@njit(cache=True)
def observe(
    walls: Bytes, places: Ints, state: Ints, script: Ints, radius: int, fog: bool, out: Bytes
) -> None:
    """Fill `out`, zeroed and of shape (rows, columns, 4), with holder_0's view."""
    sight.observe(walls, places, state, 0, radius, fog, out)
    if state[c.STEP] == script[BELL_AT]:
        out[state[c.ROW], state[c.COL], c.SIGHT] = RINGING
