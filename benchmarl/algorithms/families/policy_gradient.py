"""On-policy algorithms: a stochastic policy, a state-value critic and GAE."""

import dataclasses
from collections.abc import Iterable

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import LossModule

from benchmarl._core.settings import setting
from benchmarl.algorithms.families import base
from benchmarl.algorithms.losses.ppo import PpoLoss
from benchmarl.algorithms.parts.heads import check_scale_mapping, stochastic_policy
from benchmarl.algorithms.parts.state_values import values_along
from benchmarl.algorithms.parts.transitions import OUTCOMES, without_absent_agents
from benchmarl.algorithms.parts.turns import is_turn_based
from benchmarl.models.common import ModelConfig
from benchmarl.models.unrolling import START
from benchmarl.ops.reductions import zero_absent
from benchmarl.ops.returns import generalised_advantage


@dataclasses.dataclass
class PpoConfig(base.FamilyConfig):
    share_param_critic: bool = base.shared_critic_setting()
    clip_epsilon: float = setting(0.2, "How far the probability ratio may move from 1.", above=0)
    entropy_coef: float = setting(0.0, "Weight of the entropy bonus.", at_least=0)
    critic_coef: float = setting(1.0, "Weight of the value loss.", at_least=0)
    loss_critic_type: str = base.distance_setting()
    lmbda: float = setting(0.9, "GAE's lambda.", at_least=0, at_most=1)
    scale_mapping: str = base.scale_mapping_setting()
    use_tanh_normal: bool = base.tanh_normal_setting()
    minibatch_advantage: bool = setting(
        False, "Run the critic on a few environments at a time for GAE, to save memory."
    )

    @staticmethod
    def on_policy() -> bool:
        return True

    @staticmethod
    def supports_composite_actions() -> bool:
        return True

    def _check(self, section: str) -> None:
        super()._check(section)
        check_scale_mapping(self.scale_mapping, section)


class Ppo(base.Family[PpoConfig]):
    _config_class = PpoConfig

    def get_critic(self, group: str) -> TensorDictModuleBase:
        """A new critic that writes ``(group, "state_value")``."""
        return self._critic(group, "state_value")

    def _get_policy_for_loss(
        self, group: str, model_config: ModelConfig, continuous: bool
    ) -> TensorDictModuleBase:
        return stochastic_policy(self._context, self._group(group), model_config, self._settings)

    def _get_loss(
        self, group: str, policy_for_loss: TensorDictModuleBase, continuous: bool
    ) -> tuple[LossModule, bool]:
        loss = PpoLoss(
            self._group(group),
            policy_for_loss,
            self.get_critic(group),
            clip_epsilon=self._settings.clip_epsilon,
            entropy_coeff=self._settings.entropy_coef,
            critic_coeff=self._settings.critic_coef,
            distance_name=self._settings.loss_critic_type,
        )
        return loss, False

    def _get_parameters(self, group: str, loss: LossModule) -> dict[str, Iterable[Tensor]]:
        return {
            "loss_objective": base.weights_of(loss, "actor_network"),
            "loss_critic": base.weights_of(loss, "critic_network"),
        }

    def process_loss_vals(self, group: str, loss_vals: TensorDictBase) -> TensorDictBase:
        entropy = loss_vals.pop("loss_entropy", 0.0)
        return loss_vals.set("loss_objective", loss_vals.get("loss_objective") + entropy)

    @torch.no_grad()
    def process_batch(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        batch = super().process_batch(group, batch)
        data = without_absent_agents(batch, self._group(group))
        present = self._group(group).present(data)
        value, next_value = self._values(group, data)
        batch.update(data.select(START, strict=False))
        reward, done, terminated = (data.get(("next", group, name)) for name in OUTCOMES)
        done = done | data.get(("next", "done")).unsqueeze(-2)
        absent = None if present is None else ~present.unsqueeze(-1)
        advantage = generalised_advantage(
            reward,
            zero_absent(value, present),
            zero_absent(next_value, present),
            done=done if absent is None else done | absent,
            waiting=absent if is_turn_based(data, self._group(group)) else None,
            terminated=terminated,
            gamma=self.experiment_config.gamma,
            lmbda=self._settings.lmbda,
        )
        estimates = {"state_value": value, "advantage": advantage}
        batch.get(group).update({**estimates, "value_target": advantage + value})
        return batch.set(("next", group, "state_value"), next_value)

    def _values(self, group: str, steps: TensorDictBase) -> tuple[Tensor, Tensor]:
        """``[envs, T, agents, 1]`` values now and next, from the critic that is being trained."""
        loss = self.experiment.losses.get(group) or self.get_loss_and_updater(group)[0]
        envs_at_once = len(steps)
        if self._settings.minibatch_advantage:
            frames = self.experiment_config.train_minibatch_size(self.on_policy)
            envs_at_once = -(-frames // steps.shape[1])
        key, carried = (group, "state_value"), self._carried(group)
        return values_along(loss.critic_network, key, steps, carried, envs_at_once)
