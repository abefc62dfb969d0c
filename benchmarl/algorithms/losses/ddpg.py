"""Deep deterministic policy gradient (Lillicrap et al. 2016), with TD3's additions as options."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from benchmarl.algorithms.losses.actor_critic import ActorCriticLoss
from benchmarl.algorithms.losses.base import PRIORITY
from benchmarl.algorithms.parts.action_rules import ContinuousRule, GumbelRule
from benchmarl.ops.reductions import weighted_mean


class DdpgLoss(ActorCriticLoss):
    critics_name = "value_network"

    def __init__(
        self,
        *args: Any,
        rule: ContinuousRule | GumbelRule,
        delay_actor: bool,
        policy_delay: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.rule, self.policy_delay = rule, policy_delay
        if delay_actor:
            self._keep_target("actor_network")

    def _terms(self, data: TensorDictBase, weight: Tensor | None) -> dict[str, Tensor]:
        with torch.no_grad():
            actor = self._target("actor_network")
            after = self._at_next_step(data, lambda step: actor(step.copy()), actor)
            next_action = self.rule.for_target(after)
        critic_terms = self._critic_terms(data, next_action, weight)
        if not self.actor_is_due:
            return critic_terms
        return {"loss_actor": self._actor_loss(data, weight), **critic_terms}

    def _critic_terms(
        self, data: TensorDictBase, next_action: Tensor, weight: Tensor | None
    ) -> dict[str, Tensor]:
        with torch.no_grad():
            target = self._bootstrap(data, self._next_values(data, next_action).squeeze(-1))
        values = self.critics(data).squeeze(-1)  # [critics, ..., agents]
        loss_value, error = self._fit(values, target, weight)
        return {"loss_value": loss_value, **self._metrics(values.detach(), target, error, weight)}

    def _actor_loss(self, data: TensorDictBase, weight: Tensor | None) -> Tensor:
        output = self.actor_network(data.copy())
        gain = self._expected(self._values_of(data, self.rule.differentiable(output))[0])
        return -weighted_mean(gain - self.rule.penalty(output), weight)

    def _expected(self, output: Tensor) -> Tensor:
        """From a critic's ``[..., agents, size]`` to values ``[..., agents]``."""
        return output.squeeze(-1)

    @staticmethod
    def _metrics(
        values: Tensor, target: Tensor, error: Tensor, weight: Tensor | None
    ) -> dict[str, Tensor]:
        return {
            PRIORITY: error,
            "td_error": weighted_mean(error.square(), weight),
            "pred_value": weighted_mean(values[0], weight),
            "target_value": weighted_mean(target, weight),
            "pred_value_max": values.max(),
            "target_value_max": target.max(),
        }
