"""The witness world's rules, compiled. The single env and the batch both play by them."""

from relay_env.chain.rules import Bytes, Ints, in_place
from relay_env.witness import codes as w
from relay_env.witness.settings import NOTHING, Settings

ANSWER_REWARD = 0.5


@in_place
def since_bell(state: Ints) -> int:
    return int(state[w.STEP] - state[w.BELL_AT])


@in_place
def is_asked(state: Ints, settings: Settings) -> bool:
    """Whether this is the step after the bell on which the holder answers the extra question."""
    return settings.ask != NOTHING and since_bell(state) == 1


@in_place
def since_opening(state: Ints, settings: Settings) -> int:
    """0 on the step that first shows the open gate, and 1 once the traveller has walked."""
    return int(since_bell(state) - 1 - (settings.ask != NOTHING))


@in_place
def intended(state: Ints, role: int, settings: Settings) -> int:
    """The side that the role should take at the bell."""
    return int(state[w.BELIEF] != (settings.blocks and role == w.HOLDER))


@in_place
def expert(state: Ints, role: int, settings: Settings) -> int:
    if since_bell(state) == 0:
        return int(w.LEFT + intended(state, role, settings))
    if role == w.HOLDER and is_asked(state, settings):
        return int(w.LEFT + state[settings.ask])
    return w.WAIT


@in_place
def _happen(state: Ints, event: int) -> None:
    state[w.STAR] ^= event == w.MOVE
    state[w.INSIDE] ^= event == w.DOOR
    state[w.TURNED] ^= event == w.TURN
    state[w.TOY] ^= event == w.ROLL
    state[w.MESSAGE] = told = event == w.TELL
    could_see = state[w.INSIDE] and state[w.STEP] + 1 < state[w.CLOSE_AT]
    sees = could_see and not state[w.TURNED]
    if event == w.MOVE or told:
        state[w.WITNESSED] = sees or told
    if sees or told:
        state[w.BELIEF] = state[w.STAR]
    if could_see or told:
        state[w.BY_PRESENCE] = state[w.STAR]
    if sees:
        state[w.BY_SIGHT] = state[w.STAR]


@in_place
def advance(
    events: Bytes, state: Ints, holder: int, traveller: int, settings: Settings
) -> tuple[float, float]:
    """Play one step in place, with each role's action, and return each role's reward."""
    step, paid, shared = state[w.STEP], 0.0, 0.0
    if since_bell(state) < 0:
        _happen(state, events[step] if step < len(events) else w.PAUSE)
    elif since_bell(state) == 0:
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
