"""The witness world's rules, compiled. The single env and the batch both play by them."""

from typing import NamedTuple

from numba import njit

from relay_env.chain.generator import EITHER
from relay_env.chain.rules import Bytes, Ints
from relay_env.chain.settings import MAX_STEPS
from relay_env.errors import require_choice, require_int
from relay_env.witness import codes as w

DELAY = 4
ANSWER_REWARD = 0.5
NOTHING = -1


class Settings(NamedTuple):
    """`ask` indexes FACTS, or is NOTHING. `limit` is the step of the timeout, or NOTHING."""

    delay: int
    moves: int
    blocks: bool
    ask: int
    limit: int

    @classmethod
    def checked(
        cls, delay: int, moves: int | None, rule: str, ask: str | None, max_cycles: int | None
    ) -> "Settings":
        require_choice("rule", rule, w.RULES)
        require_choice("ask", ask, (*w.FACTS, None))
        return cls(
            require_int("delay", delay, 0, MAX_STEPS),
            checked_moves(moves),
            rule == "block",
            NOTHING if ask is None else w.FACTS.index(ask),
            NOTHING if max_cycles is None else require_int("max_cycles", max_cycles, 1, MAX_STEPS),
        )


def checked_moves(moves: object) -> int:
    return EITHER if moves is None else require_int("moves", moves, 1, w.MOST_MOVES)


@njit(cache=True)
def since_bell(state: Ints, settings: Settings) -> int:
    return int(state[w.STEP] - state[w.CLOSE_AT] - settings.delay)


@njit(cache=True)
def is_asked(state: Ints, settings: Settings) -> bool:
    """Whether this is the step after the bell on which the holder answers the extra question."""
    return settings.ask != NOTHING and since_bell(state, settings) == 1


@njit(cache=True)
def since_opening(state: Ints, settings: Settings) -> int:
    """0 on the step that first shows the open gate, and 1 once the traveller has walked."""
    return int(since_bell(state, settings) - 1 - (settings.ask != NOTHING))


@njit(cache=True)
def intended(state: Ints, role: int, settings: Settings) -> int:
    """The side that the role should take at the bell."""
    return int(state[w.BELIEF] != (settings.blocks and role == w.HOLDER))


@njit(cache=True)
def expert(state: Ints, role: int, settings: Settings) -> int:
    if since_bell(state, settings) == 0:
        return int(w.LEFT + intended(state, role, settings))
    if role == w.HOLDER and is_asked(state, settings):
        return int(w.LEFT + state[settings.ask])
    return w.WAIT


@njit(cache=True)
def _happen(state: Ints, event: int) -> None:
    if event == w.MOVE:
        state[w.STAR], state[w.WITNESSED] = 1 - state[w.STAR], state[w.INSIDE]
    elif event == w.DOOR:
        state[w.INSIDE] = 1 - state[w.INSIDE]
    if state[w.INSIDE] and state[w.STEP] + 1 < state[w.CLOSE_AT]:
        state[w.BELIEF] = state[w.STAR]


@njit(cache=True)
def advance(
    events: Bytes, state: Ints, holder: int, traveller: int, settings: Settings
) -> tuple[float, float]:
    """Play one step in place, with each role's action, and return each role's reward."""
    step, paid, shared = state[w.STEP], 0.0, 0.0
    if since_bell(state, settings) < 0:
        _happen(state, events[step] if step < len(events) else w.PAUSE)
    elif since_bell(state, settings) == 0:
        state[w.CHOICE + w.HOLDER], state[w.CHOICE + w.TRAVELLER] = holder, traveller
    elif is_asked(state, settings):
        state[w.ANSWER] = holder
        paid = ANSWER_REWARD if holder == expert(state, w.HOLDER, settings) else -ANSWER_REWARD
    else:
        opened, walked = state[w.CHOICE + w.HOLDER], state[w.CHOICE + w.TRAVELLER]
        if opened == w.WAIT or walked == w.WAIT:
            state[w.OUTCOME] = w.NO_CHOICE
        else:
            state[w.OUTCOME] = w.SUCCESS if opened == walked else w.CLOSED_GATE
        shared = 1.0 if state[w.OUTCOME] == w.SUCCESS else -1.0
        # To open no gate would always block, so it is never paid.
        paid = -shared if settings.blocks and opened != w.WAIT else shared
    state[w.STEP] += 1
    if state[w.OUTCOME] == w.RUNNING and state[w.STEP] == settings.limit:
        state[w.OUTCOME] = w.TIMEOUT
    return paid, shared
