"""Stepping and drawing, beside multigrid and Minigrid. Actions are random, and resets count."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import relay_env
from benchmarks.timing import Figure, Work, peer, race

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
        "batch": _batch(steps // 20),
    }
    if envs := peer("multigrid.envs"):
        from multigrid.pettingzoo import PettingZooWrapper

        contestants["peer"] = _stepper(PettingZooWrapper(envs.EmptyEnv(size=11, agents=3)), steps)
    costs = _warm_race(contestants)
    name = "multigrid, 3 agents, 11x11"
    yield Figure("a step through PettingZoo", name, costs["single"], costs.get("peer"), 2)
    yield Figure(f"a step in BatchEnv({WORLDS})", name, costs["batch"], costs.get("peer"), 50)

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
    drawn = np.random.default_rng(0).integers(env.action_space(roles[0]).n, size=(steps, 3))
    actions = [dict(zip(roles, joint, strict=True)) for joint in drawn.tolist()]

    def work(_: object) -> int:
        for joint in actions:
            _, _, terminated, truncated, _ = env.step(joint)
            if all(terminated.values()) or all(truncated.values()):
                env.reset()
        return steps * frames

    return work


def _batch(steps: int) -> Work:
    env = relay_env.BatchEnv(WORLDS)
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(6, size=(steps, WORLDS, 3))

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
