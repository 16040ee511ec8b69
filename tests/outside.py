"""Small envs that each follow one convention of Gymnasium or PettingZoo."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Echo(gymnasium.Env):
    """One step. It keeps the action that it got, and shows whatever it is told to."""

    def __init__(self, actions=None, seen=0, space=None, info=None, reward=0.0):
        self.action_space = spaces.Discrete(2) if actions is None else actions
        self.observation_space = spaces.Discrete(1) if space is None else space
        self.seen, self.info, self.reward = seen, info or {}, reward

    def reset(self, *, seed=None, options=None):
        return self.seen, self.info

    def step(self, action):
        self.got = action
        return self.seen, self.reward, True, False, {}


class Slots(gymnasium.Env):
    """Fill four slots, each once. The mask comes from a method, as MaskablePPO wants it."""

    observation_space, action_space = spaces.MultiBinary(4), spaces.Discrete(4)

    def action_masks(self):
        return self.full == 0

    def reset(self, *, seed=None, options=None):
        self.full = np.zeros(4, np.int8)
        return self.full.copy(), {}

    def step(self, action):
        assert not self.full[action]
        self.full[action] = 1
        return self.full.copy(), 1.0, bool(self.full.all()), False, {}


class Hunt(ParallelEnv):
    """The hare is caught at step 2, a cub joins at step 3, and time is up at step 5. The owl never
    comes. Each pays 1 for every step that it lives through."""

    metadata, render_mode = {"name": "hunt"}, None
    possible_agents = ("hare", "fox", "cub", "owl")
    space = spaces.Discrete(9)

    def observation_space(self, agent):
        return self.space

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["hare", "fox"], 0
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert all(actions[agent] in self.space for agent in self.agents)
        self.time, acted = self.time + 1, self.agents
        present = acted + ["cub"] * (self.time == 3)
        caught = {agent: agent == "hare" and self.time == 2 for agent in present}
        late = dict.fromkeys(present, self.time == 5)
        self.agents = [agent for agent in present if not (caught[agent] or late[agent])]
        rewards = {agent: float(agent in acted) for agent in present}
        return dict.fromkeys(present, self.time), rewards, caught, late, {a: {} for a in present}


class Knockout(AECEnv):
    """Three take turns, and only the one to move has a mask. Every move pays the next player 1.
    The second move puts out its own player, whose leaving pays the others 10."""

    metadata, render_mode = {"name": "knockout"}, None
    possible_agents = ("a", "b", "c")
    moves = spaces.Discrete(3)
    sights = spaces.Dict(observation=spaces.Discrete(6), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return self.moves

    def observation_space(self, agent):
        return self.sights

    def observe(self, agent):
        mask = np.array([0, 1, 1], np.int8) * np.int8(agent == self.agent_selection)
        return {"observation": self.time, "action_mask": mask}

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.agent_selection = list(self.possible_agents), 0, "a"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            self.rewards = dict.fromkeys(self.agents, 10 * (mover == "b"))
        else:
            assert action in (1, 2)
            self.time, self._cumulative_rewards[mover] = self.time + 1, 0
            self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
            self.rewards = {agent: int(agent == self.agent_selection) for agent in self.agents}
            self.terminations[mover] = self.time == 2
            self.truncations = dict.fromkeys(self.agents, self.time == 5)
            self._deads_step_first()
        self._accumulate_rewards()
