"""The numbers that the witness world's arrays are made of."""

ROLES = ("holder_0", "traveller_0")
HOLDER, TRAVELLER = range(2)

ACTIONS = ("wait", "left", "right")
WAIT, LEFT, RIGHT = range(3)  # LEFT + side is the action for a side: 0 is left, and 1 right
SIDES = ACTIONS[LEFT], ACTIONS[RIGHT]

OUTCOMES = ("", "success", "closed_gate", "no_choice", "timeout")
RUNNING, SUCCESS, CLOSED_GATE, NO_CHOICE, TIMEOUT = range(5)

RULES = ("help", "block")
WAYS = ("leaves", "looks_away", "told")
LEAVES, LOOKS_AWAY, TOLD = range(3)
TWINS = ("unwitnessed", "witnessed")
USUAL_MOVES, MOST_MOVES = 3, 8

# An episode's `events` say what happens on each step before the bell.
# At DOOR the traveller comes in or goes out, and at TURN it looks away or back. At TELL it is told
# where the star is. At ROLL the toy changes sides.
PAUSE, MOVE, DOOR, CLOSE, TURN, TELL, ROLL = range(7)
MOST_EVENTS = 256  # nothing happens after so many steps
LOOKS = 64  # in each split. Look 0 is the classic one

# `state` is one int32 vector. First come the facts that a holder can be asked about.
FACTS = ("reality", "belief", "witnessed")
STAR, BELIEF, WITNESSED = range(3)
FIRST, MOVES, PLAN, CLOSE_AT, INSIDE, STEP, OUTCOME, ANSWER = range(3, 11)
CHOICE = 11  # followed by a slot per role, for its action at the bell
BELL_AT, LOOK, TOY, TURNED, MESSAGE = range(13, 18)
BY_PRESENCE, BY_SIGHT = 18, 19  # its belief, if it never looked away; and if it was never told
STATE_SIZE = 20

# A symbolic observation is (SIDE, SIDE, 4), with the channels and first tiles of Relay Chain.
SIDE = 5
BOX_ROW, GATE_ROW, HALL_ROW, DOOR_ROW, YARD_ROW = range(SIDE)
MIDDLE = SIDE // 2
PLANS = 8  # two columns for each gate, and two for the traveller's place in the hall
HALL, BOX_ROOM, YARD = range(1, 4)
STAR_BOX = 3  # in the wall beside the door, it is a message that names that side
EMPTY_BOX, CLOSED_BOX, HIDDEN_STAR, BELL, QUESTION = range(8, 13)
HOLDER_MARK, TOY_MARK, TURNED_MARK, TRAVELLER_MARK = range(1, 5)  # in the channel of the agents
CHANNEL_MAX = (QUESTION, YARD, 5, 2)
SHAPE = (SIDE, SIDE, len(CHANNEL_MAX))
