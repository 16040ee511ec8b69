"""What the recall variant declares about itself. A family's twins cross, and turn back."""

from dataclasses import replace

from relay_env.chain.pairs import NAMES
from relay_env.chain.spec import SPEC as CHAIN
from relay_env.pairs import Quiz, pair_at
from relay_env.recall import story
from relay_env.recall.batch import RecallBatch
from relay_env.recall.parallel import Recall
from relay_env.recall.questions import DECISION
from relay_env.recall.rules import TWINS
from relay_env.spec import Fact, Label

_QUIZ = Quiz.of(
    "Did you see the traveller go through the gate?",
    DECISION,
    "The bell is ringing. Should you keep holding the lever now?",
    DECISION.briefing[: DECISION.briefing.index("Letting go")]
    + "Today the rule is reversed: keep holding if it has gone through, and let go if not.",
    **NAMES,
)

SPEC = replace(
    CHAIN,
    make=Recall,
    labels={
        **CHAIN.labels,
        **dict.fromkeys(("bell", "choosing"), Label("the bell is ringing")),
        "remembering": Label("the traveller has vanished, and the bell is not over"),
        "approaching": Label("the bell is three steps away"),
    },
    twins={twin: {"twin": twin} for twin in reversed(TWINS)},
    groups={"TB": "All episodes, whether the traveller crossed or turned back"},
    picture_key={**CHAIN.picture_key, "golden bell": "the moment to decide"},
    terms=story.TERMS,
    story=story.told,
    briefing=story.TASK,
    quiz=lambda role: _QUIZ,
    pair=pair_at("bell"),
    batch=lambda count, roles, **settings: RecallBatch(count, skip_ending=True, **settings),
    memory="all",
    fact=Fact("belief", tuple(twin.replace("_", " ") for twin in TWINS)),
)
