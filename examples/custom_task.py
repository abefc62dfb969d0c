"""A task of your own: a VMAS scenario in which each agent must reach the origin.

From Python:            python examples/custom_task.py
From the command line:  python examples/custom_task.py algorithm=ippo task=mine/homing

For any other TorchRL environment, subclass `TaskClass` in place of `VmasClass`.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchrl.envs import EnvBase, VmasEnv
from vmas.simulator.core import Agent, World
from vmas.simulator.scenario import BaseScenario

from benchmarl.cli import main
from benchmarl.environments import Task, TaskClass, VmasClass, register_task
from benchmarl.experiment import Experiment
from benchmarl.presets import get_preset
from benchmarl.utils import DEVICE_TYPING


class Homing(BaseScenario):
    def make_world(self, batch_dim: int, device: torch.device, **kwargs: Any) -> World:
        world = World(batch_dim, device)
        for index in range(kwargs["n_agents"]):
            world.add_agent(Agent(f"agent_{index}", collide=False))
        return world

    def reset_world_at(self, env_index: int | None = None) -> None:
        shape = (self.world.batch_dim if env_index is None else 1, 2)
        for agent in self.world.agents:
            agent.set_pos(torch.rand(shape, device=self.world.device) * 2 - 1, env_index)

    def observation(self, agent: Agent) -> Tensor:
        return torch.cat([agent.state.pos, agent.state.vel], dim=-1)

    def reward(self, agent: Agent) -> Tensor:
        return -agent.state.pos.norm(dim=-1)


class MineClass(VmasClass):
    def get_env_fun(
        self, num_envs: int, continuous_actions: bool, seed: int | None, device: DEVICE_TYPING
    ) -> Callable[[], EnvBase]:
        return lambda: VmasEnv(
            Homing(),
            num_envs=num_envs,
            continuous_actions=continuous_actions,
            seed=seed,
            device=device,
            clamp_actions=True,
            **self.config,
        )

    @staticmethod
    def env_name() -> str:
        return "mine"


@register_task
class MineTask(Task):
    HOMING = {"max_steps": 50, "n_agents": 2}

    @staticmethod
    def associated_class() -> type[TaskClass]:
        return MineClass


if __name__ == "__main__" and sys.argv[1:]:
    main()
elif __name__ == "__main__":
    preset = get_preset("fast", "ippo")
    preset.config.max_n_frames, preset.config.save_folder = 128_000, "outputs"
    preset.config.on_policy_collected_frames_per_batch = 6_400
    preset.config.on_policy_n_envs_per_worker = 128
    preset.config.lr = 0.003
    Experiment(task=MineTask.HOMING.get_from_yaml(), seed=0, **vars(preset)).run()
