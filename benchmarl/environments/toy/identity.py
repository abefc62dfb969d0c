"""Each agent sees a fresh target at every step and must repeat it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torchrl.data import Bounded, Categorical

from benchmarl.environments.toy.base import ToyEnv


class IdentityEnv(ToyEnv):
    """A right symbol earns 1. A number earns minus its squared error."""

    has_continuous_actions = True

    def __init__(self, *, continuous_actions: bool, n_symbols: int, **common: Any) -> None:
        super().__init__(**common)
        self.continuous, self.n_symbols = continuous_actions, n_symbols
        self.target = self._draw()  # [envs, agents]
        self._declare(Bounded(-1.0, 1.0, (1,)) if self.continuous else Categorical(n_symbols))

    def _draw(self) -> Tensor:
        shape = (*self.batch_size, self.n_agents)
        uniform = torch.rand(shape, generator=self.generator, device=self.device)
        return 2 * uniform - 1 if self.continuous else (uniform * self.n_symbols).long()

    def _begin(self, starting: Tensor) -> None:
        self.target = torch.where(starting.unsqueeze(-1), self._draw(), self.target)

    def _play(self, action: Tensor) -> Tensor:
        target, self.target = self.target, self._draw()
        return -(action.squeeze(-1) - target).square() if self.continuous else action == target

    def _observe(self) -> dict[str, Any]:
        if self.continuous:
            return {"observation": self.target.unsqueeze(-1).clone()}
        return {"observation": one_hot(self.target, self.n_symbols).float()}
