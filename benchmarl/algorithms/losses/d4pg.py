"""DDPG with a categorical critic (Barth-Maron et al. 2018)."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from benchmarl.algorithms.losses.ddpg import DdpgLoss
from benchmarl.algorithms.parts.categorical_critic import CategoricalCritic
from benchmarl.algorithms.parts.multistep import at_horizon, discount_of
from benchmarl.algorithms.parts.support import Support
from benchmarl.ops.distributional import cross_entropy, expectation, project
from benchmarl.ops.reductions import weighted_mean
from benchmarl.ops.returns import td_target


class CategoricalDdpgLoss(DdpgLoss):
    """Critics give logits ``[..., agents, M]`` over the returns in `atoms`."""

    _latest_targets: Tensor  # [agents, M], summed over the minibatch

    def __init__(self, *args: Any, support: Support, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.support = support
        latest = support.atoms.new_zeros(self.group.n_agents, len(support.atoms))
        self.register_buffer("_latest_targets", latest, persistent=False)
        self._heads = [one for one in self.critics.modules() if isinstance(one, CategoricalCritic)]

    def after_update(self) -> None:
        for critic in self._heads:
            critic.follow(self._latest_targets)

    @property
    def atoms(self) -> Tensor:
        return self.support.atoms

    def _expected(self, output: Tensor) -> Tensor:
        return expectation(output.softmax(-1), self.atoms)

    def _critic_terms(
        self, data: TensorDictBase, next_action: Tensor, weight: Tensor | None
    ) -> dict[str, Tensor]:
        with torch.no_grad():
            returns, chances = self._target_distribution(data, next_action)
            projected = project(returns, chances, self.atoms)
            weighted = projected if weight is None else projected * weight.unsqueeze(-1)
            self._latest_targets.copy_(weighted.flatten(0, -3).sum(0))
        logits = self.critics(data)  # [critics, ..., agents, M]
        loss_value = weighted_mean(cross_entropy(projected, logits.log_softmax(-1)).sum(0), weight)
        with torch.no_grad():
            values, target = self._expected(logits), expectation(chances, returns)
            # By the mean, since an untrained critic always has some mass near the ends.
            reachable = target.clamp(self.atoms[0], self.atoms[-1])
            outside = self.support.watch(values[0], target, weight)
            metrics = self._metrics(values, target, (values - reachable).abs().amax(0), weight)
        return {"loss_value": loss_value, "outside_support": outside, **metrics}

    def _target_distribution(self, data: TensorDictBase, action: Tensor) -> tuple[Tensor, Tensor]:
        """Where each atom lands, and its probability. Both are ``[..., agents, M]``."""
        chances = self._next_outputs(data, action).softmax(-1)
        if len(chances) > 1:  # the whole distribution of the critic with the lowest mean
            lowest = expectation(chances, self.atoms).argmin(0, keepdim=True)
            chances = chances.take_along_dim(lowest.unsqueeze(-1), dim=0)
        chances = at_horizon(data, chances[0])
        reward, terminated = (self._outcome(data, name) for name in ("reward", "terminated"))
        atoms = self.atoms.view(-1, *(1,) * reward.ndim).expand(-1, *reward.shape)
        gamma = discount_of(data, self.gamma)
        returns = td_target(reward, atoms, terminated=terminated, gamma=gamma)
        return returns.movedim(0, -1), chances
