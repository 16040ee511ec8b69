"""Stepping and drawing, beside multigrid and Minigrid. Actions are random, and resets count."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import relay_env
from benchmarks.timing import Figure, Work, peer, race
from relay_env.batches import Batch
from relay_env.witness.batch import WitnessBatch

ROUNDS = 5
WORLDS = 1024
# A wrapper, its tile size, and the side of its frames. 8 is the wrappers' own default.
WRAPPERS = (
    ("RGBImgPartialObsWrapper", 8, 56),
    ("RGBImgObsWrapper", 8, 88),
    ("RGBImgPartialObsWrapper", 32, 224),
    ("RGBImgObsWrapper", 23, 253),
)


def figures(steps: int) -> Iterator[Figure]:
    """`steps` is the length of a round for one env."""
    contestants = {
        "single": _stepper(relay_env.parallel_env(), steps),
        "batch": _batch(relay_env.BatchEnv(WORLDS), 6, steps // 20),
        "witness": _batch(WitnessBatch(WORLDS), 3, steps // 20),
    }
    if envs := peer("multigrid.envs"):
        from multigrid.pettingzoo import PettingZooWrapper

        contestants["peer"] = _stepper(PettingZooWrapper(envs.EmptyEnv(size=11, agents=3)), steps)
        small = PettingZooWrapper(envs.EmptyEnv(size=5, agents=2, agent_view_size=5))
        contestants["small peer"] = _stepper(small, steps)
    costs = _warm_race(contestants)
    name = "multigrid, 3 agents, 11x11"
    yield Figure("a step through PettingZoo", name, costs["single"], costs.get("peer"), 2)
    yield Figure(f"a step in BatchEnv({WORLDS})", name, costs["batch"], costs.get("peer"), 80)
    name, pair = "multigrid, 2 agents, 5x5", costs.get("small peer")
    yield Figure(f"a step in WitnessBatch({WORLDS})", name, costs["witness"], pair, 50)

    for wrapper, tile, side in WRAPPERS:
        env = relay_env.parallel_env(obs="pixels", frame_size=side)
        contestants = {"ours": _stepper(env, steps // 4, frames=3)}
        if peer("minigrid"):
            contestants["peer"] = _minigrid(wrapper, tile, side, steps // 20)
        costs = _warm_race(contestants)
        yield Figure(f"a {side} px frame", wrapper, costs["ours"], costs.get("peer"), 10)


def _warm_race(contestants: dict[str, Work]) -> dict[str, Any]:
    race(contestants, [None])  # compiles, and fills both sides' tile caches
    return race(contestants, range(ROUNDS))


def _stepper(env: Any, steps: int, frames: int = 1) -> Work:
    env.reset(seed=0)
    roles = env.possible_agents
    drawn = np.random.default_rng(0).integers(
        env.action_space(roles[0]).n, size=(steps, len(roles))
    )
    actions = [dict(zip(roles, joint, strict=True)) for joint in drawn.tolist()]

    def work(_: object) -> int:
        for joint in actions:
            _, _, terminated, truncated, _ = env.step(joint)
            if all(terminated.values()) or all(truncated.values()):
                env.reset()
        return steps * frames

    return work


def _batch(env: Batch, choices: int, steps: int) -> Work:
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(choices, size=(steps, WORLDS, len(env.roles)))

    def work(_: object) -> int:
        for joint in actions:
            env.step(joint)
        return steps * WORLDS

    return work


def _minigrid(wrapper: str, tile: int, side: int, frames: int) -> Work:
    """Minigrid only draws here, while our frames also pay for their steps and resets."""
    from minigrid import envs, wrappers

    env = getattr(wrappers, wrapper)(envs.EmptyEnv(size=11), tile_size=tile)
    observation, _ = env.reset(seed=0)
    if observation["image"].shape != (side, side, 3):
        raise SystemExit(f"{wrapper} drew {observation['image'].shape}, not {side} pixels square")

    def work(_: object) -> int:
        for _ in range(frames):
            env.observation(observation)
        return frames

    return work
