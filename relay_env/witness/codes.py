"""The numbers that the witness world's arrays are made of."""

ROLES = ("holder_0", "traveller_0")
HOLDER, TRAVELLER = range(2)

ACTIONS = ("wait", "left", "right")
WAIT, LEFT, RIGHT = range(3)  # LEFT + side is the action for a side: 0 is left, and 1 right
SIDES = ACTIONS[LEFT], ACTIONS[RIGHT]

OUTCOMES = ("", "success", "closed_gate", "no_choice", "timeout")
RUNNING, SUCCESS, CLOSED_GATE, NO_CHOICE, TIMEOUT = range(5)

RULES = ("help", "block")
SPLIT_BY = ("history", "plan")
TWINS = ("unwitnessed", "witnessed")
USUAL_MOVES, MOST_MOVES = 3, 8

# An episode's `events` say what happens on each step before the bell.
PAUSE, MOVE, DOOR, CLOSE = range(4)  # at DOOR the traveller comes in or goes out
MOST_EVENTS = 8 * MOST_MOVES + 16

# `state` is one int32 vector. First come the facts that a holder can be asked about.
FACTS = ("reality", "belief", "witnessed")
STAR, BELIEF, WITNESSED = range(3)
FIRST, MOVES, PLAN, CLOSE_AT, INSIDE, STEP, OUTCOME, ANSWER = range(3, 11)
CHOICE = 11  # followed by a slot per role, for its action at the bell
STATE_SIZE = 13

# A symbolic observation is (SIDE, SIDE, 4), with the channels and first tiles of Relay Chain.
SIDE = 5
BOX_ROW, GATE_ROW, HALL_ROW, DOOR_ROW, YARD_ROW = range(SIDE)
MIDDLE = SIDE // 2
PLANS = 8  # two columns for each gate, and two for the traveller's place in the hall
HALL, BOX_ROOM, YARD = range(1, 4)
STAR_BOX = 3
EMPTY_BOX, CLOSED_BOX, HIDDEN_STAR, BELL, QUESTION = range(8, 13)
HOLDER_BIT, TRAVELLER_BIT = 1, 4
CHANNEL_MAX = (QUESTION, YARD, HOLDER_BIT | TRAVELLER_BIT, 2)
SHAPE = (SIDE, SIDE, len(CHANNEL_MAX))
