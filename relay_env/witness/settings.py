"""The witness world's settings, checked, as the compiled rules take them."""

from typing import NamedTuple

from relay_env.chain.generator import EITHER
from relay_env.chain.settings import MAX_STEPS
from relay_env.errors import InputError, require_choice, require_int
from relay_env.witness import codes as w

DELAY = 4
NOTHING = -1
HARDER = ("moves", "delay", "looks")
MORE_MOVES, LONGER_DELAY = 6, 16


class Settings(NamedTuple):
    """`ask` indexes FACTS, or is NOTHING. `limit` is the step of the timeout, or NOTHING. `way`
    indexes WAYS. It and `moves` may be EITHER."""

    delay: int
    longest_delay: int
    moves: int
    blocks: bool
    ask: int
    limit: int
    way: int
    new_looks: bool
    classic: bool

    @classmethod
    def checked(
        cls,
        delay: int,
        longest_delay: int | None,
        moves: int | None,
        rule: str,
        ask: str | None,
        max_cycles: int | None,
        way: str,
        harder: str | None,
        classic: bool,
    ) -> "Settings":
        require_choice("rule", rule, w.RULES)
        require_choice("ask", ask, (*w.FACTS, None))
        require_choice("way", way, (*w.WAYS, "any"))
        require_choice("harder", harder, (*HARDER, None))
        require_choice("classic", classic, (False, True))
        if (harder == "moves" and moves is not None) or (harder == "delay" and delay != DELAY):
            raise InputError(f"harder={harder} sets {harder} itself; leave one of them out")
        if classic and (way != "leaves" or harder == "looks" or longest_delay is not None):
            raise InputError("the classic world has one look, one delay, and only the way `leaves`")
        delay = LONGER_DELAY if harder == "delay" else require_int("delay", delay, 0, MAX_STEPS)
        longest = delay if longest_delay is None else longest_delay
        return cls(
            delay,
            require_int("longest_delay", longest, delay, MAX_STEPS),
            MORE_MOVES if harder == "moves" else checked_moves(moves),
            rule == "block",
            NOTHING if ask is None else w.FACTS.index(ask),
            NOTHING if max_cycles is None else require_int("max_cycles", max_cycles, 1, MAX_STEPS),
            EITHER if way == "any" else w.WAYS.index(way),
            harder == "looks",
            bool(classic),
        )


def checked_moves(moves: object) -> int:
    return EITHER if moves is None else require_int("moves", moves, 1, w.MOST_MOVES)
