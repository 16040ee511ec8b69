"""What the Schelling game declares about itself. Twins differ only in who knows whose persona."""

from collections.abc import Sequence
from dataclasses import replace

from relay_env.pairs import Pair, Quiz, pair_at
from relay_env.schelling import words
from relay_env.schelling.game import GAME, KNOWERS, QUESTION, SHARED, Schelling, told
from relay_env.schelling.salience import LETTERS, PLAYERS, ROLES
from relay_env.spec import Challenge, Episode, Label, Measure, WorldSpec
from relay_env.world import Question, Turn

_SHARED = Question("Do you pick the word that suits both of you?", "belief", QUESTION.briefing)
_QUIZ = Quiz.of(
    "Does your partner know who you are?",
    _SHARED,
    "Do you pick the word that suits only your partner?",
    GAME
    + "Today the rule is reversed: your partner tries to match you, but you win if you differ. "
    "You must pick a word that suits your partner.",
    beliefs=("not known", "known"),
    wordings=("shared word?", "partner's word?"),
)


def _pair(twins: Sequence[Episode], role: str) -> Pair:
    """The role knows its partner, and is known or not. The choice is then between two words."""
    me = ROLES.index(role)
    knowing = [twin for twin in twins if me in KNOWERS[twin.options["knows"]]]
    pair, world = pair_at("choosing")(knowing, role), twins[0].start()
    assert isinstance(world, Schelling)
    narrowed = Turn(_SHARED, tuple(map(world.deal.orders[me].index, (1 - me, SHARED))))
    return replace(pair, turns={**pair.turns, "decision": narrowed})


SPEC = WorldSpec(
    Schelling,
    narrated=True,
    labels={
        **dict.fromkeys(("belief", "event"), Label("the partner knows this player's persona")),
        "knows_partner": Label("this player knows the partner's persona"),
        "right_word": Label("the word that stands out to both players", options=LETTERS),
        "choosing": Label("the players have yet to pick"),
    },
    twins=lambda settings, role, number: {k: {"family": number, "knows": k} for k in KNOWERS},
    families=Schelling.families,
    item=lambda game: (sorted(game.deal.item[:2]), game.deal.item.shared_word),
    measures={
        "success": Measure("matched"),
        "right_pick": Measure("right pick", "the word that the model of salience gives"),
        "as_mutual": Measure(
            "private as mutual",
            "the shared word, from a player that knows its partner but is not known",
        ),
        "own_word": Measure("own word", "its own word, from a player that is not known"),
    },
    challenge=Challenge(
        "Does {} tell what both players know from what it alone knows?",
        "The right pick follows from our model of salience, which people may not share.",
        "right_pick",
        ("conflating", "egocentric", "random"),
    ),
    group_by="knowledge",
    groups={
        "both": "Both know the other's persona",
        "one": "One knows the other's persona",
        "neither": "Neither knows the other's persona",
    },
    players=PLAYERS,
    baselines=("oracle", "random"),
    yardsticks=lambda settings, role: ("oracle", "conflating", "egocentric", "random"),
    embedded={"items": lambda source: words.read(source).rows},
    quiz=lambda role: _QUIZ,
    pair=_pair,
    story=told,
    briefing="In the Schelling game, two players with personas each pick one of four words without "
    "talking, and win if they match. Both, one or neither knows the other's persona.",
    terms={
        "persona": "Who a player is said to be, such as a baker.",
        "shared word": "The word that goes weakly with both personas.",
        "salience": "How much a word stands out, given what both players know.",
        "mismatch": "The two players picked different words.",
        "focal": "A scripted player that picks the most salient word, from its own view.",
        "conflating": "A scripted player that, if it knows its partner, acts as if it were known.",
        "egocentric": "A scripted player that always picks the word of its own persona.",
    },
)
