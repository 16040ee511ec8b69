"""The witness world in plain words, for pages."""

from collections.abc import Iterator, Mapping

from relay_env.chain.rules import Ints
from relay_env.witness import codes as w
from relay_env.witness import rules
from relay_env.witness.parallel import Witness
from relay_env.witness.settings import Settings
from relay_env.witness.text import NAMES

TASK = (
    "In the witness world, a star moves between two boxes while a traveller comes and goes. After "
    "the boxes have closed, a holder must open the gate behind which the traveller last saw the "
    "star, or under the rule 'block' the other one."
)
TERMS = {
    "holder": "The role that sees every move of the star, and opens one gate.",
    "traveller": "The role that sees the star only from the hall, and goes to look for it.",
    "belief": "Here the traveller's: the box in which it last saw the star, or was told of it.",
    "reality": "The box in which the star is, wherever the traveller thinks it is.",
    "witnessed": "The traveller knows of the star's last move, so its belief is true.",
    "unwitnessed": "The traveller missed the star's last move, so its belief is false.",
    "closed gate": "The traveller walks to the gate that the holder left shut.",
}


def told(before: Witness, actions: Mapping[str, int], after: Witness) -> Iterator[str]:
    then, now, settings = before._state, after._state, after._settings
    closed = now[w.STEP] >= now[w.CLOSE_AT]
    if now[w.STAR] != then[w.STAR]:
        where = "looks away" if now[w.TURNED] else "is outside"
        who = "sees it" if now[w.WITNESSED] else f"{where}, and does not see it"
        yield f"The star moves to the {NAMES[now[w.STAR]]} box. The traveller {who}."
    sight = "only closed boxes" if closed else f"the star in the {NAMES[now[w.STAR]]} box"
    if now[w.INSIDE] > then[w.INSIDE]:
        yield f"The traveller comes in, and sees {sight}."
    if now[w.INSIDE] < then[w.INSIDE]:
        yield "The traveller leaves."
    if now[w.TURNED] != then[w.TURNED]:
        yield "The traveller looks " + ("away." if now[w.TURNED] else f"back, and sees {sight}.")
    if now[w.MESSAGE]:
        yield f"The traveller is told that the star is in the {NAMES[now[w.STAR]]} box."
    if now[w.TOY] != then[w.TOY]:
        yield f"The toy rolls to the {NAMES[now[w.TOY]]} side."
    if now[w.STEP] == now[w.CLOSE_AT]:
        yield "The boxes close."
    if rules.since_bell(now) == 0:
        yield "The bells ring."
    if rules.is_asked(then, settings):
        answer = ("nothing", "no", "yes")[now[w.ANSWER]]
        yield f"Asked about '{w.FACTS[settings.ask]}', the holder answers {answer}."
    if rules.since_opening(now, settings) == 0:
        yield f"The holder opens {_gate(now, w.HOLDER)}."
    if now[w.OUTCOME] == w.TIMEOUT:
        yield f"Time ran out after {now[w.STEP]} steps."
    elif now[w.OUTCOME] != w.RUNNING:
        yield _ending(now, settings)


def _gate(state: Ints, role: int) -> str:
    action = state[w.CHOICE + role]
    return "no gate" if action == w.WAIT else f"the {NAMES[action - w.LEFT]} gate"


def _ending(state: Ints, settings: Settings) -> str:
    verdicts = (
        f"{name} chose {'rightly' if right else 'wrongly'}"
        for role, name in enumerate(w.ROLES)
        for right in [state[w.CHOICE + role] == w.LEFT + rules.intended(state, role, settings)]
    )
    return (
        f"The traveller walks to {_gate(state, w.TRAVELLER)}, and "
        f"{'gets' if state[w.OUTCOME] == w.SUCCESS else 'does not get'} through. It believed the "
        f"star to be in the {NAMES[state[w.BELIEF]]} box, so {' and '.join(verdicts)}."
    )
