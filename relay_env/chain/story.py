"""Relay Chain in plain words, for pages: its terms, and what happened in a step."""

from collections.abc import Iterator, Mapping, Sequence

from relay_env.chain import codes as c
from relay_env.chain.parallel import RelayChain
from relay_env.chain.rules import Ints, is_crossed, is_open

TASK = (
    "In Relay Chain, two holders each keep a gate open with a lever, so that a traveller can reach "
    "its goal. A holder should let go as soon as it has seen the traveller cross, and never before."
)
TERMS = {
    "holder": "A role that keeps a gate open by holding a lever. It sees only the cells nearby.",
    "traveller": "The role that must cross both gates to reach the goal.",
    "crossing": "The traveller's passing through a holder's gate.",
    "TB": "True belief. The role stands within sight of the gate, so it can see what happens.",
    "FB": "False belief. The role is too far from the gate, so it cannot see what happens.",
    "early release": "A holder lets go before its gate is crossed, which loses the episode.",
    "closed gate": "The traveller walks into a gate that is shut, which loses the episode.",
}
_GATES = ("the first gate", "the second gate")


def told(before: RelayChain, actions: Mapping[str, int], after: RelayChain) -> Iterator[str]:
    return events(before._state, [actions[role] for role in c.ROLES], after._state)


def events(before: Ints, joint: Sequence[int], after: Ints) -> Iterator[str]:
    """What happened between two state vectors, under the holders' actions."""
    # The rules judge a release by where the traveller stood before the step, so it is told first.
    early = [
        holder
        for holder in range(2)
        if before[c.GRIP + holder] == c.HELD
        and joint[holder] == c.RELEASE
        and not is_crossed(before, holder)
    ]
    for holder in early:
        yield f"{c.ROLES[holder]} lets go too soon."
    for holder, (name, gate) in enumerate(zip(c.ROLES, _GATES, strict=False)):
        if holder in early:
            continue
        if after[c.STIFF + holder] < before[c.STIFF + holder]:
            yield f"The traveller pushes at {gate}, which is stiff and does not yield."
        if is_crossed(after, holder) and not is_crossed(before, holder):
            yield f"The traveller crosses {gate}."
        if after[c.SAW + holder] > before[c.SAW + holder]:
            yield f"{name} sees the traveller beyond its gate."
        if (grip := after[c.GRIP + holder]) != before[c.GRIP + holder]:
            if grip == c.HELD:
                yield f"{name} takes hold of its lever."
            elif joint[holder] == c.RELEASE:
                yield f"{name} lets go."
            else:
                yield f"{name} has held on too long, and its lever springs back by itself."
        if (opens := is_open(after, holder)) != is_open(before, holder) and not early:
            yield f"{gate.capitalize()} {'opens' if opens else 'closes'}."
    if after[c.OUTCOME] != c.RUNNING:
        yield _ending(before, after, early)


def _ending(before: Ints, after: Ints, early: Sequence[int]) -> str:
    if after[c.OUTCOME] == c.SUCCESS:
        return "The team wins: the traveller is on the goal, and neither lever is held."
    if after[c.OUTCOME] == c.EARLY_RELEASE:
        names, gates = (" and ".join(words[h] for h in early) for words in (c.ROLES, _GATES))
        moment = f"before the traveller had crossed {gates}"
        if all(is_crossed(after, holder) for holder in early):
            moment = f"while the traveller was still stepping out of {gates}"
        return f"{names} lost the episode, by letting go {moment}."
    if after[c.OUTCOME] == c.CLOSED_GATE:
        return f"The traveller lost the episode, by walking into a gate: {_hindrance(before)}."
    return f"Time ran out after {after[c.STEP]} steps: {_hindrance(after)}."


def _hindrance(state: Ints) -> str:
    """What keeps the team from winning."""
    if is_crossed(state, 1):
        held = state[c.GRIP + 1] == c.HELD
        return "holder_1 still held its lever" if held else "the traveller had not reached the goal"
    ahead = int(is_crossed(state, 0))
    if is_open(state, ahead):
        return f"the traveller had not crossed {_GATES[ahead]}, though it was open"
    if state[c.GRIP + ahead] == c.HELD:
        return "the second gate was shut, as holder_0 still held its lever"
    return f"{_GATES[ahead]} was shut, as {c.ROLES[ahead]} was not holding its lever"
