"""A cue is shown at the first step and must be repeated at the last."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torchrl.data import Categorical

from benchmarl.environments.toy.base import ToyEnv


class MemoryEnv(ToyEnv):
    """Each agent has its own cue, and a right answer earns 1. A flag marks the last step."""

    def __init__(self, *, continuous_actions: bool, n_symbols: int, **common: Any) -> None:
        super().__init__(**common)
        self.n_symbols = n_symbols
        self.cue = self._draw_symbols(n_symbols)
        self._declare(Categorical(n_symbols))

    def _begin(self, starting: Tensor) -> None:
        self.cue = torch.where(starting.unsqueeze(-1), self._draw_symbols(self.n_symbols), self.cue)

    def _play(self, action: Tensor) -> Tensor:
        return (action == self.cue) & (self.steps == self.max_steps - 1).unsqueeze(-1)

    def _observe(self) -> dict[str, Any]:
        steps = self.steps.view(-1, 1, 1).expand(-1, self.n_agents, 1)
        shown = one_hot(self.cue, self.n_symbols) * (steps == 0)
        return {"observation": torch.cat([shown, steps == self.max_steps - 1], dim=-1).float()}
