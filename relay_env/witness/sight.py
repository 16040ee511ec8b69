"""What each role sees of the witness world."""

from relay_env.chain import codes as c
from relay_env.chain.rules import Bytes, Ints, in_place
from relay_env.witness import codes as w
from relay_env.witness.rules import is_asked, since_bell, since_opening
from relay_env.witness.settings import Settings


@in_place
def gate_column(state: Ints, side: int) -> int:
    """Each box stands right behind its gate."""
    return int((w.MIDDLE + 1) * side + (state[w.PLAN] >> side & 1))


@in_place
def position(state: Ints, role: int, settings: Settings) -> tuple[int, int]:
    if role == w.HOLDER:
        return w.HALL_ROW, w.MIDDLE
    walked = state[w.CHOICE + w.TRAVELLER]
    if since_opening(state, settings) > 0 and walked != w.WAIT:
        row = w.GATE_ROW if state[w.OUTCOME] == w.SUCCESS else w.HALL_ROW
        return row, gate_column(state, walked - w.LEFT)
    if state[w.INSIDE]:
        return w.HALL_ROW, w.MIDDLE - 1 + 2 * (state[w.PLAN] >> 2)
    return w.YARD_ROW, w.MIDDLE


@in_place
def _furnish(state: Ints, settings: Settings, fog: bool, out: Bytes) -> None:
    for row in range(w.SIDE):
        for col in range(w.SIDE):
            room = 0
            if row == w.BOX_ROW and col != w.MIDDLE:
                room = w.BOX_ROOM
            elif row == w.HALL_ROW:
                room = w.HALL
            elif row == w.YARD_ROW or (row == w.DOOR_ROW and col == w.MIDDLE):
                room = w.YARD
            out[row, col, c.TILE], out[row, col, c.ROOM] = c.FLOOR if room else c.WALL, room
    shown = state[w.STEP] < state[w.CLOSE_AT] or since_opening(state, settings) > 0
    for side in range(2):
        col, has_star = gate_column(state, side), state[w.STAR] == side
        if shown:
            out[w.BOX_ROW, col, c.TILE] = w.STAR_BOX if has_star else w.EMPTY_BOX
        else:
            out[w.BOX_ROW, col, c.TILE] = w.HIDDEN_STAR if has_star and not fog else w.CLOSED_BOX
        is_open = since_opening(state, settings) >= 0 and state[w.CHOICE] == w.LEFT + side
        out[w.GATE_ROW, col, c.TILE] = c.GATE_TILE + 2 * side + is_open
        if state[w.TOY] == side and not settings.classic:
            out[w.BOX_ROW, 2 * (w.MIDDLE + 1) * side + 1 - col, c.AGENTS] = w.TOY_MARK
        if state[w.MESSAGE] and has_star:
            out[w.DOOR_ROW, (w.SIDE - 1) * side, c.TILE] = w.STAR_BOX


@in_place
def observe(state: Ints, role: int, settings: Settings, fog: bool, out: Bytes) -> None:
    """Fill `out`, zeroed and of SHAPE, with the role's view. Both sides see the doorway."""
    _furnish(state, settings, fog, out)
    turned = state[w.TURNED] and since_opening(state, settings) <= 0
    traveller = w.TURNED_MARK if turned else w.TRAVELLER_MARK
    for other, mark in ((w.HOLDER, w.HOLDER_MARK), (w.TRAVELLER, traveller)):
        row, col = position(state, other, settings)
        out[row, col, c.AGENTS] = mark
    own_row, own_col = position(state, role, settings)
    for row in range(w.SIDE):
        near = row == w.DOOR_ROW or (row == w.YARD_ROW) == (own_row == w.YARD_ROW)
        if near and not (turned and role == w.TRAVELLER and row < w.HALL_ROW):
            for col in range(w.SIDE):
                out[row, col, c.SIGHT] = c.SEEN
        elif fog:
            out[row] = 0
    out[own_row, own_col, c.SIGHT] = c.SELF
    if since_bell(state) == 0:
        out[w.DOOR_ROW, w.MIDDLE - 1, c.TILE] = out[w.DOOR_ROW, w.MIDDLE + 1, c.TILE] = w.BELL
    elif role == w.HOLDER and is_asked(state, settings):
        out[w.GATE_ROW, w.MIDDLE, c.TILE] = w.QUESTION
