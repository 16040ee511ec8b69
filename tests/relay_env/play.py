"""Ways to play Relay Chain that several test files share."""

import relay_env
from relay_env.chain import codes as c
from tests.relay_env.reference import Reference

ROLES = ("holder_0", "holder_1", "traveller_0")
KINDS = ("symbolic", "pixels", "text")
MAP = "1a.#2b.#...\n3..A...B..G\n...#...#..."
KEYS = ".urdlx"  # stay, up, right, down, left, release


def started(layout=None, seed=0, options=None, **arguments):
    env = relay_env.parallel_env(layout, **arguments)
    env.reset(seed=seed, options=options)
    return env


def expert(env):
    actions = {}
    for role in ROLES:
        turn = env.turn(role, "decision")
        actions[role] = turn.actions[env.labels(role)["intent"] if turn.question else 0]
    return actions


def noisy(env, rng, noise):
    return {
        role: rng.randrange(6) if rng.random() < noise else action
        for role, action in expert(env).items()
    }


def finish(env, policy=expert):
    """Play to the end, and return what every step returned."""
    steps = []
    while env.agents:
        steps.append(env.step(policy(env)))
    return steps


def script(env, holder_0="", holder_1="", traveller_0=""):
    """Play one key of `KEYS` per step for each role. A role whose keys have run out stays."""
    length = max(map(len, (holder_0, holder_1, traveller_0)))
    keys = zip(*(own.ljust(length, ".") for own in (holder_0, holder_1, traveller_0)), strict=True)
    return [env.step(dict(zip(ROLES, map(KEYS.index, joint), strict=True))) for joint in keys]


def outcome(steps):
    return steps[-1][4]["holder_0"].get("outcome")


def rewards(steps):
    return [step[1]["holder_0"] for step in steps]


def stiffness(env):
    return env._state[c.STIFF : c.STIFF + 2].tolist()


def reference_of(env, **arguments):
    """The reference at the start of the episode that `env` has just begun."""
    rows = str(env.layout).splitlines()
    chars = {(row, col): char for row, line in enumerate(rows) for col, char in enumerate(line)}
    cells = {char: cell for cell, char in chars.items()}
    walls = [cell for cell, char in chars.items() if char == "#"]
    return Reference(cells, walls, (len(rows), len(rows[0])), stiffness(env), **arguments)
