"""The numbers that Relay Chain's arrays are made of."""

ROLES = ("holder_0", "holder_1", "traveller_0")
TRAVELLER = 2

ACTIONS = ("stay", "up", "right", "down", "left", "release")
STAY, UP, RIGHT, DOWN, LEFT, RELEASE = range(6)
ROW_STEP = (0, -1, 0, 1, 0, 0)
COL_STEP = (0, 0, 1, 0, -1, 0)

OUTCOMES = ("", "early_release", "closed_gate", "success", "timeout")
RUNNING, EARLY_RELEASE, CLOSED_GATE, SUCCESS, TIMEOUT = range(5)

LABELS = ("crossed", "saw_crossing", "knows")

# `places` is (8, 2): the row and column of each mark. LEVER + h and GATE + h are holder h's.
MARKS = "123abABG"
LEVER, GATE, GOAL = 3, 5, 7

# `state` is one int32 vector. ROW and COL are followed by a slot per role, the next four by a
# slot per holder.
ROW, COL, GRIP, CROSSED_AT, STIFF, SAW, STEP, OUTCOME = 0, 3, 6, 8, 10, 12, 14, 15
STATE_SIZE = 16
IDLE, HELD, LET_GO = range(3)

# A symbolic observation is (rows, columns, 4), with these channels.
TILE, ROOM, AGENTS, SIGHT = range(4)
FOG, FLOOR, WALL, GOAL_TILE = range(4)
GATE_TILE = 4  # + 2 * holder + (1 if open)
LEVER_TILE = 8  # + 3 * holder + grip
UNSEEN, SEEN, SELF = range(3)
CHANNEL_MAX = (13, 3, 7, 2)
