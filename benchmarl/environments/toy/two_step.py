"""The two-step game of Rashid et al. 2018, which QMIX can represent and VDN cannot."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torchrl.data import Categorical

from benchmarl.environments.toy.base import ToyEnv

# [stage, first agent's action, second agent's action]; the stages are start, game A and game B.
_PAYOFFS = [[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]]


class TwoStepEnv(ToyEnv):
    """The first agent's first action picks the game. Agents see the stage and their own index."""

    def __init__(self, *, continuous_actions: bool, **common: Any) -> None:
        super().__init__(n_agents=2, max_steps=2, **common)
        self.payoffs = torch.tensor(_PAYOFFS, device=self.device)
        self.stage = torch.zeros_like(self.steps)
        self._declare(Categorical(2), shared_reward=True)

    def _begin(self, starting: Tensor) -> None:
        self.stage = self.stage.masked_fill(starting, 0)

    def _play(self, action: Tensor) -> Tensor:
        first, second = action.unbind(-1)
        reward = self.payoffs[self.stage, first, second]
        self.stage = torch.where(self.stage == 0, 1 + first, self.stage)
        return reward

    def _observe(self) -> dict[str, Any]:
        state = one_hot(self.stage, len(_PAYOFFS)).float()
        identities = torch.eye(2, device=self.device).expand(len(state), 2, 2)
        observation = torch.cat([state.unsqueeze(1).expand(-1, 2, -1), identities], dim=-1)
        return {"observation": observation, "state": state}
