"""A VMAS world for each copy: slow, but then no scenario can share anything between them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from benchmarl.environments.vmas.goals import combined
from benchmarl.errors import UsageError

if TYPE_CHECKING:
    from vmas.simulator.environment import Environment


class SeparateWorlds:
    """Environments of one copy each, with what TorchRL calls on an environment of many."""

    def __init__(self, envs: Sequence["Environment"]) -> None:
        self.envs, self.num_envs = list(envs), len(envs)

    def __getattr__(self, name: str) -> object:
        if name in ("scenario", "world"):
            raise UsageError(
                f"Each copy of this VMAS scenario has its own {name}, so use env.envs[i].{name}."
            )
        if name == "envs":  # not there yet while this is being copied
            raise AttributeError(name)
        return getattr(self.envs[0], name)

    @property
    def steps(self) -> Tensor:
        return torch.cat([env.steps for env in self.envs])

    @property
    def max_steps(self) -> int | None:
        return self.envs[0].max_steps

    @max_steps.setter
    def max_steps(self, limit: int | None) -> None:
        for env in self.envs:
            env.max_steps = limit

    def reset(self, **wanted: bool) -> object:
        return combined(torch.cat, [env.reset(**wanted) for env in self.envs])

    def reset_at(self, index: int, **wanted: bool) -> object:
        return self.envs[index].reset(**wanted)

    def get_from_scenario(self, **wanted: bool) -> object:
        return combined(torch.cat, [env.get_from_scenario(**wanted) for env in self.envs])

    def step(self, actions: Sequence[Tensor]) -> object:
        """From each agent's ``[envs, ...]`` actions."""
        rows = zip(*(one.unsqueeze(1).unbind() for one in actions), strict=True)
        results = [env.step(list(own)) for env, own in zip(self.envs, rows, strict=True)]
        return combined(torch.cat, results)

    def render(self, mode: str = "human", env_index: int = 0, **options: object) -> object:
        return self.envs[env_index].render(mode, **options)

    def to(self, device: torch.device) -> None:
        for env in self.envs:
            env.to(device)
