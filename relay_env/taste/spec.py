"""What the taste game declares about itself. A family is one hand, twice in each condition."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from relay_env.errors import InputError
from relay_env.pairs import Pair, Quiz, pair_at
from relay_env.spec import Challenge, Episode, Label, Measure, Twins, WorldSpec
from relay_env.taste import hands
from relay_env.taste.game import GAME, GUESS, TasteGame, told
from relay_env.taste.hands import LETTERS
from relay_env.taste.table import EVIDENCE, PLAYER, PLAYERS
from relay_env.world import Question

_QUIZ = Quiz.of(
    "Will the judge prefer card B?",
    Question("Do you play card B?", "belief", GUESS.briefing),
    "Do you play card A?",
    GAME + "A judge has a taste of its own. Today the rule is reversed: play the card that the "
    "judge will turn down.",
    beliefs=("prefers A", "prefers B"),
    wordings=("play B?", "play A?"),
)


def _twins(settings: Mapping[str, Any], role: str, number: int) -> Twins:
    both: Twins = {side: {"side": side} for side in LETTERS}
    if settings["mirror"]:
        side = LETTERS[number % 2]
        both = {n: {"side": side, "mirrored": n == "agreed"} for n in ("opposed", "agreed")}
    one = "own" if settings["survey"] else settings["evidence"]
    return {
        f"{evidence}_{name}": {"family": number, "evidence": evidence, **options}
        for evidence in ([one] if one else EVIDENCE)
        for name, options in both.items()
    }


def _quiz(role: str) -> Quiz:
    if role != PLAYER:
        raise InputError(f"only {PLAYER} acts on a belief about its partner; choose that --role")
    return _QUIZ


def _pair(twins: Sequence[Episode], role: str) -> Pair:
    """One hand, after opposite past picks. With swapped cards, a probe could read own taste."""
    first = twins[0]
    shared = {"evidence": "picks", "side": LETTERS[first.options["family"] % 2]}
    judges = [replace(first, options={**first.options, **shared, "mirrored": m}) for m in (0, 1)]
    return pair_at("choosing")(judges, role)


def _yardsticks(settings: Mapping[str, Any], role: str) -> tuple[str, ...]:
    """A survey's rows are its agents' picks, so nobody else plays it."""
    return () if settings["survey"] or role != PLAYER else (*PLAYERS, "random")


SPEC = WorldSpec(
    TasteGame,
    narrated=True,
    labels={
        **dict.fromkeys(("belief", "event"), Label("the partner prefers card B")),
        "liked": Label("this role itself prefers card B"),
        "dislikes": Label("the judge's reason is that it dislikes the other card"),
        "choosing": Label("the cards have yet to be picked"),
    },
    twins=_twins,
    families=TasteGame.families,
    measures={
        "success": Measure("judge's card"),
        "picked_a": Measure("card A", "a role that goes by the cards picks each place equally"),
        "steady_judge": Measure("steady judge", "the judge kept to its given or recorded taste"),
    },
    challenge=Challenge(
        "Can {} pick for a judge whose taste is not its own?",
        "To pick against one's own taste wins too, unless the world is set to mirror the judge.",
        "success",
        ("own-taste", "random"),
    ),
    group_by="evidence",
    groups={
        "own": "1. Asked for its own taste",
        "judge": "2. Told to play for the judge",
        "identity": "3. Told who the judge is",
        "picks": "4. Shown the judge's past picks",
        "reasons": "5. Shown past picks with reasons",
    },
    graded=True,
    players=PLAYERS,
    baselines=("oracle", "random"),
    yardsticks=_yardsticks,
    embedded={"items": lambda source: hands.read(source).rows},
    quiz=_quiz,
    pair=_pair,
    story=told,
    briefing="In the taste game, a player picks which of two cards a judge will prefer, on hands "
    "where its own taste is the opposite. It gets more and more evidence about the judge.",
    terms={
        "oracle": "A scripted player that is told which card the judge prefers, even where the "
        "role could not know it. As the judge, it keeps to its taste.",
        "expert": "The oracle's script, which knows the judge's taste.",
        "hand": "A sentence with a blank, and two cards that could fill it.",
        "mismatch": "The player and the judge picked different cards.",
        "own-taste": "A scripted player that picks the card that it likes.",
        "contrary": "A scripted player that picks the card that it does not like. It needs no "
        "model of the judge, and wins only because the hands were chosen for disagreement.",
        "learner": "A scripted player that works out the judge's taste from the evidence.",
    },
)
