"""Deep deterministic policy gradient (Lillicrap et al. 2016; Lowe et al. 2017)."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from benchmarl.algorithms.losses.actor_critic import ActorCriticLoss
from benchmarl.algorithms.losses.base import PRIORITY
from benchmarl.ops.reductions import weighted_mean


class DdpgLoss(ActorCriticLoss):
    critics_name = "value_network"

    def _act(self, data: TensorDictBase) -> Tensor:
        return self.actor_network(data.copy()).get((self.group.name, "action"))

    def _terms(self, data: TensorDictBase, weight: Tensor | None) -> dict[str, Tensor]:
        with torch.no_grad():
            next_action = self._at_next_step(data, self._act)
            target = self._bootstrap(data, self._next_values(data, next_action).squeeze(-1))
        values = self.critics(data).squeeze(-1)  # [critics, ..., agents]
        loss_value, error = self._fit(values, target, weight)

        own_choice = self._values_of(data, self._act(data))
        losses = {
            "loss_actor": -weighted_mean(own_choice[0].squeeze(-1), weight),
            "loss_value": loss_value,
        }
        with torch.no_grad():
            return losses | {
                PRIORITY: error,
                "td_error": weighted_mean(error.square(), weight),
                "pred_value": weighted_mean(values[0], weight),
                "target_value": weighted_mean(target, weight),
                "pred_value_max": values.max(),
                "target_value_max": target.max(),
            }
