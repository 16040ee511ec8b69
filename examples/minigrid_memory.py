"""Minigrid's memory task: see a key or a ball, walk down a corridor, and go to its like."""

from minigrid.envs import MemoryEnv
from minigrid.wrappers import ImgObsWrapper

from relay_env import Label, WorldSpec


class CueInView(MemoryEnv):
    def _gen_grid(self, width: int, height: int) -> None:
        super()._gen_grid(width, height)
        self.agent_pos = 1, height // 2  # beside the cue, and not somewhere down the corridor
        self.cue = self.grid.get(1, height // 2 - 1).type


def expert(env: ImgObsWrapper, role: str) -> int:
    maze = env.unwrapped
    if maze.agent_pos[0] < maze.success_pos[0] or maze.agent_dir != 0:
        return maze.actions.forward
    return maze.actions.left if maze.success_pos[1] < maze.agent_pos[1] else maze.actions.right


def outcome(env: ImgObsWrapper, role: str) -> str:
    return "success" if tuple(env.unwrapped.agent_pos) == env.unwrapped.success_pos else "failure"


SPEC = WorldSpec(
    lambda size=9: ImgObsWrapper(CueInView(size, max_steps=3 * size, agent_view_size=5)),
    expert=expert,
    outcome=outcome,
    labels={
        "belief": Label("the cue was a key", lambda env, _: env.unwrapped.cue == "key"),
        "waiting": Label("the cue has just gone", lambda env, _: env.unwrapped.step_count == 1),
    },
    picture=lambda env, role: env.unwrapped.get_pov_render(32),
)
