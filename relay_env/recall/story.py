"""The recall variant in plain words, for pages."""

from collections.abc import Iterator, Mapping

from relay_env.chain import codes as c
from relay_env.chain import story
from relay_env.chain.expert import expert
from relay_env.recall.parallel import HOLDER, Recall

TASK = (
    "In the recall world, a holder keeps a gate open and sees a traveller either cross it or turn "
    "back. When a bell rings later, it should let go only if the traveller crossed."
)
TERMS = {**story.TERMS, "bell": "The one moment at which the holder can let go."}


def told(before: Recall, actions: Mapping[str, int], after: Recall) -> Iterator[str]:
    then, now = before.labels(HOLDER), after.labels(HOLDER)
    if now["remembering"] and not then["remembering"]:
        way = "beyond the gate" if now["crossed"] else "having turned back from the gate"
        yield f"The traveller vanishes into the fog, {way}."
    if now["bell"]:
        yield "The bell rings."
    if actions[HOLDER] == c.RELEASE and not then["bell"]:
        yield f"{HOLDER} tries to let go, which works only at the bell."
    joint = [actions[HOLDER] if then["bell"] else c.STAY, expert(*before._arrays(), 1)]
    yield from story.events(before._state, joint, after._state)
