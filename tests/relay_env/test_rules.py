"""Short cases, worked out from the rules, on this map:

    1a.#2b.#...
    3..A...B..G
    ...#...#...

A traveller that walks right from step 1 is on A after step 3, past it after 4, before B after 6,
on B after 7, past it after 8 and on the goal after 10.
"""

import pytest

from relay_env.chain import codes as c
from tests.relay_env.play import MAP, ROLES, outcome, rewards, script, started

WALK = "r" * 10
PROMPT_0, PROMPT_1 = "r...x", "r.......x"


def test_a_perfect_relay():
    steps = script(started(MAP), PROMPT_0, PROMPT_1, WALK)
    assert outcome(steps) == "success"
    assert rewards(steps) == [-0.01] * 9 + [0.99]
    assert not any("outcome" in step[4]["holder_0"] for step in steps[:-1])


def test_a_gate_is_judged_as_it_was_at_the_start_of_the_step():
    assert outcome(script(started(MAP), "..r", "", "rrr")) == "closed_gate"
    assert outcome(script(started(MAP), ".r", "", "rrr")) is None
    assert outcome(script(started(MAP), "r.....x", "r", "r" * 7)) == "closed_gate"
    assert outcome(script(started(MAP), "r....x", "r", "r" * 7)) is None


def test_gate_b_needs_its_own_lever_too():
    env = started(MAP)
    steps = script(env, PROMPT_0, "", "r" * 7)
    assert (outcome(steps), rewards(steps)[-1]) == ("closed_gate", -1.01)
    assert env.position("traveller_0") == (1, 6)


def test_agents_share_a_cell_and_only_the_owner_grips():
    env = started(MAP)
    script(env, "", "", "u")
    assert env.position("holder_0") == env.position("traveller_0") == (0, 0)
    assert outcome(script(env, "", "", "rxdrr")) == "closed_gate"


def test_walls_edges_and_empty_releases_do_nothing():
    env = started(MAP)
    assert rewards(script(env, "ulx", "ulx", "lxl")) == [-0.01] * 3
    assert [env.position(role) for role in ROLES] == [(0, 0), (0, 4), (1, 0)]


def test_holders_pass_no_gate_open_or_closed():
    env = started(MAP)
    assert outcome(script(env, "drrr", "dl")) is None
    script(env, "ul", "..ll")
    assert env.position("holder_1") == (1, 4)


def test_the_traveller_passes_rightward_only():
    env = started(MAP)
    script(env, "r", "", "rrrlud")
    assert env.position("traveller_0") == (1, 3)
    assert outcome(script(env, ".x", "", "rll")) is None
    assert env.position("traveller_0") == (1, 4)


def test_a_grip_holds_the_holder_and_a_release_is_for_good():
    env = started(MAP)
    script(env, "rdlr", "", "rrrr")
    assert env.position("holder_0") == (0, 1)
    script(env, "xlrd")
    assert env.position("holder_0") == (1, 1)


@pytest.mark.parametrize(
    ("holder_0", "traveller", "expected"),
    [
        ("rx", "", "early_release"),
        ("r.x", "rrr", "early_release"),
        ("r..x", "rrr", "early_release"),
        ("r..x", "rrrr", "early_release"),
        ("r...x", "rrrr", None),
    ],
    ids=["far off", "stepping on", "standing on", "stepping off", "beyond"],
)
def test_a_release_is_early_until_the_traveller_is_beyond(holder_0, traveller, expected):
    steps = script(started(MAP), holder_0, "", traveller)
    assert outcome(steps) == expected
    assert rewards(steps)[-1] == (-1.01 if expected else -0.01)


def test_the_goal_counts_only_with_b_let_go():
    steps = script(started(MAP), PROMPT_0, "r..........x", WALK)
    assert outcome(steps) == "success"
    assert rewards(steps)[8:] == [-0.04, -0.04, -0.04, 0.99]


def test_a_lever_springs_back_after_its_grace_and_that_step_is_charged():
    steps = script(started(MAP, grace=2), "r", "r", WALK)
    assert rewards(steps) == [-0.01] * 4 + [-0.04] * 2 + [-0.01] * 2 + [-0.04, 0.96]
    assert outcome(script(started(MAP, grace=3), "r", "r", "r" * 7)) == "closed_gate"


def test_with_grace_0_a_lever_springs_back_at_the_crossing():
    assert rewards(script(started(MAP, grace=0), "r", "r", WALK)) == [-0.01] * 9 + [0.99]


def test_with_no_grace_a_lever_never_springs_back():
    steps = script(started(MAP, grace=None), "r".ljust(96, "."), "r", "rrrr")
    assert rewards(steps) == [-0.01] * 4 + [-0.04] * 92
    assert outcome(steps) == "timeout"


@pytest.mark.parametrize(
    ("keys", "expected", "reward"),
    [
        (("", "r.x", "rrr"), "early_release", -1.01),
        (("", "", "rrr"), "closed_gate", -1.01),
        (("r.x", "r.x", ""), "early_release", -1.01),
        ((PROMPT_0, PROMPT_1, WALK), "success", 0.99),
        (("...", "", ""), "timeout", -0.01),
    ],
)
def test_precedence_on_the_last_step(keys, expected, reward):
    steps = script(started(MAP, max_cycles=max(map(len, keys))), *keys)
    _, last, terminated, truncated, _ = steps[-1]
    assert (outcome(steps), last) == (expected, dict.fromkeys(ROLES, reward))
    assert truncated == dict.fromkeys(ROLES, expected == "timeout")
    assert terminated == dict.fromkeys(ROLES, expected != "timeout")


def test_a_stiff_gate_counts_only_tries_while_it_is_open():
    env = started(MAP)
    env._state[c.STIFF] = 2
    script(env, "r", "", "rrr...r")
    assert env.position("traveller_0") == (1, 2)
    script(env, "", "", "r")
    assert env.position("traveller_0") == (1, 3)


@pytest.mark.parametrize(
    ("view_radius", "saw", "knows"),
    [(4, "000111", "111111"), (3, "000000", "111000")],
)
def test_a_holder_s_labels_follow_what_it_saw(view_radius, saw, knows):
    steps = script(started(MAP, view_radius=view_radius), "r", "", "r" * 6)
    for label, expected in {"crossed": "000111", "saw_crossing": saw, "knows": knows}.items():
        assert "".join(str(int(step[4]["holder_0"][label])) for step in steps) == expected


def test_the_traveller_s_labels():
    steps = script(started(MAP, view_radius=1), PROMPT_0, PROMPT_1, WALK)
    for label, expected in {"crossed": "0000000111", "knows": "0110011111"}.items():
        assert "".join(str(int(step[4]["traveller_0"][label])) for step in steps) == expected


@pytest.mark.parametrize(
    ("arguments", "keys", "access", "delay", "early"),
    [
        ({}, PROMPT_0, "TB", 0, False),
        ({}, "r.....x", "TB", 2, False),
        ({"grace": 3}, "r........", "TB", 3, False),
        ({}, "r..x", "TB", None, True),
        ({"view_radius": 1}, PROMPT_0, "FB", None, False),
        ({"view_radius": 3}, "r...xdr", "partial", None, False),
    ],
    ids=["prompt", "late", "never", "early", "blind", "looks only after letting go"],
)
def test_measures(arguments, keys, access, delay, early):
    env = started(MAP, **arguments)
    script(env, keys, "", "rrrr")
    assert env.measures("holder_0") == {"access": access, "delay": delay, "early_release": early}
    assert env.measures("holder_1")["early_release"] is False
    assert env.measures("traveller_0") == {}
    env.reset()
    assert env.measures("holder_0") == {"access": access, "delay": None, "early_release": False}
