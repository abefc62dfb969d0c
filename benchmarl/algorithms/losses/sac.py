"""Soft actor-critic, continuous (Haarnoja et al. 2018) and discrete (Christodoulou 2019)."""

from abc import abstractmethod
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from benchmarl.algorithms.losses.actor_critic import ActorCriticLoss
from benchmarl.algorithms.losses.base import PRIORITY
from benchmarl.algorithms.parts.distributions import draw
from benchmarl.algorithms.parts.temperature import Temperature
from benchmarl.ops.discrete import soft_value, value_of
from benchmarl.ops.reductions import weighted_mean


class SoftLoss(ActorCriticLoss):
    """The policy maximises, and the critics bootstrap from, the soft value Q - alpha log pi."""

    def __init__(self, *args: Any, temperature: Temperature, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.temperature = temperature

    @property
    def log_alpha(self) -> Tensor:
        return self.temperature.log_alpha

    @abstractmethod
    def _next_soft_value(self, data: TensorDictBase, alpha: Tensor) -> Tensor:
        """``[..., agents]``, from the target critics."""

    @abstractmethod
    def _evaluate(self, data: TensorDictBase, alpha: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each critic's value of the stored action; the policy's soft value; its entropy."""

    def _terms(self, data: TensorDictBase, weight: Tensor | None) -> dict[str, Tensor]:
        alpha = self.temperature()
        with torch.no_grad():
            target = self._bootstrap(data, self._next_soft_value(data, alpha))
        values, policy_value, entropies = self._evaluate(data, alpha)
        loss_qvalue, error = self._fit(values, target, weight)
        entropy = weighted_mean(entropies.detach(), weight)
        return {
            "loss_actor": -weighted_mean(policy_value, weight),
            "loss_qvalue": loss_qvalue,
            "loss_alpha": self.temperature.loss(entropy),
            "alpha": alpha,
            "entropy": entropy,
            PRIORITY: error,
        }


class SacLoss(SoftLoss):
    def _next_soft_value(self, data: TensorDictBase, alpha: Tensor) -> Tensor:
        action, log_prob = draw(self._at_next_step(data, self.actor_network.get_dist))
        return self._next_values(data, action).squeeze(-1) - alpha * log_prob

    def _evaluate(self, data: TensorDictBase, alpha: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        action, log_prob = draw(self.actor_network.get_dist(data))
        own_choice = self._values_of(data, action).amin(0).squeeze(-1)
        return self.critics(data).squeeze(-1), own_choice - alpha * log_prob, -log_prob


class DiscreteSacLoss(SoftLoss):
    """Critics give a value per action, so the expectation over an agent's own action is exact."""

    @property
    def _critics_see_actions(self) -> bool:
        return (self.group.name, "action") in self.critics.in_keys

    def _next_soft_value(self, data: TensorDictBase, alpha: Tensor) -> Tensor:
        policy = self._at_next_step(data, self.actor_network.get_dist)
        others = policy.sample() if self._critics_see_actions else policy.deterministic_sample
        return soft_value(self._next_values(data, others), policy.logits, alpha=alpha)

    def _evaluate(self, data: TensorDictBase, alpha: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        policy = self.actor_network.get_dist(data)
        values = self.critics(data)  # [critics, ..., agents, K]
        taken = value_of(values, data.get((self.group.name, "action")))
        if self._critics_see_actions:  # judge each policy against the others' current ones
            with torch.no_grad():
                values = self._values_of(data, policy.sample())
        policy_value = soft_value(values.detach().amin(0), policy.logits, alpha=alpha)
        return taken, policy_value, policy.entropy()
