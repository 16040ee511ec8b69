"""The env against the plain reference, step for step."""

import random
from collections import Counter

import numpy as np
import pytest

import relay_env
from tests.relay_env.play import MAP, ROLES, noisy, reference_of

MAZE = "1.a#b..#..G\n.#.#.#.B.#.\n3..A..2#...\n.#.#.#.#.#."
NARROW = "1#2#.\na#b#G\n3A.B."
SWAPPED = "2b.#...#a1\n3..A...B.G"


def expected_view(world, agent):
    """A symbolic observation, by the table in docs/world.md."""
    tiles = {world.goal: 3}
    for holder in (0, 1):
        tiles[world.gates[holder]] = 4 + 2 * holder + world.is_open(holder)
        grip = 2 if world.let_go[holder] else int(world.gripped[holder])
        tiles[world.levers[holder]] = 8 + 3 * holder + grip
    view = np.zeros((*world.shape, 4), np.uint8)
    for cell in np.ndindex(world.shape):
        if world.sees(agent, cell):
            in_room = cell not in world.walls and cell not in world.gates
            view[cell] = (
                tiles.get(cell, 2 if cell in world.walls else 1),
                in_room * (1 + sum(cell[1] > gate[1] for gate in world.gates)),
                sum(1 << other for other in range(3) if world.positions[other] == cell),
                2 if cell == world.positions[agent] else 1,
            )
    return view


def compare(env, seed, arguments):
    """Play one noisy episode in both, and return what happened in it."""
    rng = random.Random(seed)
    observations, infos = env.reset(seed=seed)
    world = reference_of(env, **arguments)
    noise, forgets = rng.choice([0, 0.03, 0.1, 0.3]), rng.random() < 0.3
    while True:
        for agent, role in enumerate(ROLES):
            ending = {"outcome": world.outcome} if world.outcome else {}
            assert infos[role] == world.labels(agent) | ending
            assert env.position(role) == world.positions[agent]
        agent = rng.randrange(3)
        assert np.array_equal(observations[ROLES[agent]], expected_view(world, agent))
        if world.outcome:
            assert env.agents == []
            return {world.outcome, *world.events}
        actions = noisy(env, rng, noise)
        if forgets:
            actions = {role: 0 if action == 5 else action for role, action in actions.items()}
        observations, rewards, terminated, truncated, infos = env.step(actions)
        reward = world.step([actions[role] for role in ROLES])
        assert rewards == pytest.approx(dict.fromkeys(ROLES, reward))
        assert terminated == dict.fromkeys(ROLES, world.outcome not in (None, "timeout"))
        assert truncated == dict.fromkeys(ROLES, world.outcome == "timeout")


@pytest.mark.parametrize(
    ("layout", "view_radius", "grace", "max_cycles"),
    [
        (None, 5, 8, 45),
        (None, 3, 0, 35),
        (None, 7, None, 45),
        (MAP, 2, 3, 16),
        (MAZE, 4, 1, 18),
        (NARROW, 1, 2, 9),
        (SWAPPED, 3, 4, 13),
    ],
    ids=["default", "no grace", "endless grace", "map", "maze", "narrow", "levers in other rooms"],
)
def test_noisy_expert_play_matches_the_reference(layout, view_radius, grace, max_cycles):
    arguments = {"view_radius": view_radius, "grace": grace, "max_cycles": max_cycles}
    env = relay_env.parallel_env(layout, **arguments)
    seen = Counter(event for seed in range(80) for event in compare(env, seed, arguments))
    wanted = {"success", "timeout", "early_release", "closed_gate", "crossing 0", "crossing 1"}
    if grace is not None:
        wanted |= {"spring-back 0", "spring-back 1"}
    if layout is None:
        wanted.add("stiff gate")
    assert set(seen) == wanted
