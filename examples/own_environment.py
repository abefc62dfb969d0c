"""An environment of your own, with no adapter: walkers on a line, who leave at their goals.

From Python:  python examples/own_environment.py
From the command line, in this folder:
    benchmarl check task=custom task.env=own_environment:Corridor
    benchmarl algorithm=mappo task=custom task.env=own_environment:Corridor task.max_steps=12
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from benchmarl.environments import task_from_env
from benchmarl.experiment import Experiment
from benchmarl.presets import get_preset


class Corridor(ParallelEnv):
    """Each step costs 0.1, and reaching the goal pays 1. The ends of the corridor are walls."""

    def __init__(self, n_walkers: int = 2, length: int = 6) -> None:
        self.possible_agents = [f"walker_{index}" for index in range(n_walkers)]
        self.length = length

    def observation_space(self, agent: str) -> spaces.Space:
        cell = spaces.Discrete(self.length)
        return spaces.Dict(position=cell, goal=cell, action_mask=spaces.MultiBinary(2))

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(2)  # left or right

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        generator = np.random.default_rng(seed)
        self.agents, self.position, self.goal = list(self.possible_agents), {}, {}
        for agent in self.agents:
            self.position[agent], self.goal[agent] = generator.choice(self.length, 2, replace=False)
        return {agent: self._observe(agent) for agent in self.agents}, {}

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        for agent, action in actions.items():
            self.position[agent] += 1 if action else -1
        arrived = {agent: self.position[agent] == self.goal[agent] for agent in actions}
        self.agents = [agent for agent in self.agents if not arrived[agent]]
        observations = {agent: self._observe(agent) for agent in actions}
        rewards = {agent: 1.0 if arrived[agent] else -0.1 for agent in actions}
        infos = {agent: {"success": arrived[agent]} for agent in actions}
        return observations, rewards, arrived, dict.fromkeys(actions, False), infos

    def _observe(self, agent: str) -> dict[str, Any]:
        position = self.position[agent]
        legal = np.array([position > 0, position < self.length - 1], np.int8)
        return {"position": position, "goal": self.goal[agent], "action_mask": legal}


if __name__ == "__main__":
    preset = get_preset("fast", "mappo")
    preset.config.max_n_frames, preset.config.save_folder = 10_000, "outputs"
    preset.config.on_policy_collected_frames_per_batch = 1000
    preset.config.on_policy_n_envs_per_worker = 20
    preset.config.on_policy_minibatch_size = 250
    Experiment(task=task_from_env(Corridor, max_steps=12), seed=0, **vars(preset)).run()
