"""What the recall variant asks of its holder."""

from relay_env.chain import codes as c
from relay_env.chain.questions import SCENE
from relay_env.world import Question

_BRIEFING = (
    f"{SCENE}Dark cells are hidden from you. You are the orange disc. Your lever holds open the "
    "gate into the yellow room. The traveller either goes through that gate or turns back, and "
    "then it is out of sight. Later a golden bell appears, and only then can you let go. "
    "Letting go when the traveller has not gone through loses the game. "
    "Holding on when it has wastes time."
)

DECISION = Question(
    "The bell is ringing. Should you release the lever now?",
    "intent",
    _BRIEFING,
    statements=("You should not release the lever now.", "You should release the lever now."),
)
PRIMITIVE = Question(
    "What is your next move?",
    "",
    f"{_BRIEFING} Step onto the lever of your colour to hold it.",
    c.ACTIONS,
)
