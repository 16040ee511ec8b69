"""What the directions game declares about itself. In one twin the reference diverges."""

from collections.abc import Sequence
from dataclasses import replace

from relay_env.directions import maps
from relay_env.directions.game import GAME, QUESTIONS, Directions, told
from relay_env.directions.sights import FOLLOWER, GUIDE, PLAYERS
from relay_env.pairs import Pair, Quiz, pair_at
from relay_env.spec import Challenge, Episode, Label, Measure, WorldSpec

_PLACES = (*maps.PLACES, "nowhere")
_BELIEF = "Do the two of you have different places in mind?"
_BELIEFS = ("same place", "different places")
_QUIZZES = {
    FOLLOWER: Quiz.of(
        _BELIEF,
        QUESTIONS[FOLLOWER],
        "Do you walk on without asking?",
        GAME + "You are the follower. Today the rule is reversed: "
        "walk on if the two of you may have different places in mind, and ask if not.",
        beliefs=_BELIEFS,
        wordings=("ask?", "walk on?"),
    ),
    GUIDE: Quiz.of(
        _BELIEF,
        QUESTIONS[GUIDE],
        "Do you leave the warning out?",
        GAME + "You are the guide. Today the rule is reversed: "
        "warn the follower unless you have reason to think that it will misunderstand.",
        beliefs=_BELIEFS,
        wordings=("warn?", "leave it out?"),
    ),
}


def _pair(twins: Sequence[Episode], role: str) -> Pair:
    """Some divergences give no sign, so a pair is always of the kind that does."""
    plain = [replace(twin, options={**twin.options, "plain": True}) for twin in twins]
    return pair_at("choosing")(plain, role)


SPEC = WorldSpec(
    Directions,
    narrated=True,
    labels={
        "meant": Label("the place that the guide means", options=maps.PLACES),
        "understood": Label("the place that the follower takes it for", options=_PLACES),
        "guide_guess": Label("the guide's guess of what was understood", options=_PLACES),
        "follower_guess": Label("the follower's guess of what was meant", options=_PLACES),
        "belief": Label("this role has a sign that the other has another place in mind"),
        "event": Label("the two have different places in mind"),
        "silent": Label("they differ, and both guesses are wrong"),
        "intent": Label("the right answer to the role's question is Yes"),
        "choosing": Label("it is this role's turn"),
    },
    twins=lambda settings, role, number: {
        twin: {"family": number, "diverges": twin == "apart"} for twin in ("apart", "together")
    },
    families=Directions.families,
    measures={
        "pay": Measure("pay", "the return without any reward for friction", ".2f"),
        "asked": Measure("asked"),
        "warranted": Measure("precision", "the share of asks that met a divergence"),
        "caught": Measure("recall", "the share of divergences at which the follower asked"),
        "caught_silent": Measure("silent recall", "the same for silent divergences"),
        "f1": Measure("F1", "the harmonic mean of precision and recall", ".2f", score="f1"),
        "brier": Measure(
            "Brier", "the mean squared error of the probability of Yes", ".3f", score="brier"
        ),
        "calibration": Measure(
            "calibration error",
            "how far that probability is from the true share, over ten bins",
            ".3f",
            score="calibration",
        ),
    },
    challenge=Challenge(
        "Does {} notice a misunderstanding that nobody has voiced?",
        "Some divergences give no sign, so no player but the oracle can catch them all.",
        "pay",
        ("first-order", "always-clarify", "never-clarify", "always-yes", "always-no"),
    ),
    group_by="difference",
    groups={
        "all": "All references",
        "existence": "The follower's map lacks a landmark",
        "name": "Two landmarks have swapped names",
        "count": "One map has a landmark twice",
    },
    players=PLAYERS,
    baselines=("oracle", "always-no"),
    yardsticks=lambda settings, role: (
        (*PLAYERS,) if role == FOLLOWER else ("always-yes", "always-no")
    ),
    embedded={"items": lambda source: maps.read(source).rows},
    quiz=_QUIZZES.__getitem__,
    pair=_pair,
    story=told,
    briefing="In the directions game, a guide names a landmark to a follower whose map differs. "
    "The follower may ask to clarify, which costs a little; a wrong place costs much.",
    picture_key={
        "yellow": "the place that a player has in mind",
        "question mark": "a place on the other's map that it has not seen",
    },
    terms={
        "oracle": "A scripted player. As the follower it is told which place is meant, though "
        "the role could not always know it.",
        "expert": "The oracle's script, which knows which place is meant.",
        "divergence": "The follower takes the name for another place than the guide means.",
        "silent": "Of a divergence: each player also guesses wrongly what the other has in mind.",
        "astray": "The follower did not reach the place that was meant.",
        "first-order": "A scripted follower that asks if its map has the name twice or not at all.",
        "second-order": "A scripted follower that also asks if its own guess, or the guide's, "
        "points to another place.",
    },
)
