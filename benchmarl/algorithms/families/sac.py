"""Soft actor-critics: an ensemble of Q critics under a stochastic head."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import LossModule

from benchmarl._core.settings import setting
from benchmarl.algorithms.families import base
from benchmarl.algorithms.families.base import Q_OF_ACTION, Q_OF_EACH_ACTION
from benchmarl.algorithms.losses.sac import DiscreteSacLoss, SacLoss
from benchmarl.algorithms.parts import heads
from benchmarl.algorithms.parts.critics import CriticEnsemble
from benchmarl.algorithms.parts.temperature import Temperature
from benchmarl.errors import UsageError
from benchmarl.models.common import ModelConfig


def alpha_lr_setting() -> float | None:
    return setting(None, "Step size of the temperature; null means experiment.lr.", above=0)


@dataclasses.dataclass
class SacConfig(base.FamilyConfig):
    share_param_critic: bool = base.shared_critic_setting()
    num_qvalue_nets: int = setting(2, "Critics; their minimum is used.", at_least=1, fixed=True)
    loss_function: str = base.distance_setting()
    delay_qvalue: bool = base.target_network_setting()
    target_entropy: float | str = setting(
        "auto",
        "Each agent's target entropy; auto is -1 for each dimension of its action.",
        choices=["auto"],
    )
    discrete_target_entropy_weight: float = setting(
        0.2, "For K discrete actions, auto is this times log K.", at_least=0, at_most=1
    )
    alpha_init: float = setting(1.0, "The starting temperature.", above=0)
    min_alpha: float | None = setting(None, "The lowest temperature.", at_least=0)
    max_alpha: float | None = setting(None, "The highest temperature.", above=0)
    fixed_alpha: bool = setting(False, "Keep the temperature at its start.", fixed=True)
    scale_mapping: str = base.scale_mapping_setting()
    use_tanh_normal: bool = base.tanh_normal_setting()
    n_step: int = base.n_step_setting()

    def _check(self, section: str) -> None:
        super()._check(section)
        heads.check_scale_mapping(self.scale_mapping, section)
        if (self.min_alpha or 0) > (self.max_alpha or math.inf):
            raise UsageError(
                f"{section}.min_alpha is {self.min_alpha}, but must be at most "
                f"max_alpha ({self.max_alpha})."
            )


class Sac(base.Family[SacConfig]):
    alpha_lr: float | None

    def get_continuous_value_module(self, group: str) -> TensorDictModuleBase:
        """A new critic that writes ``(group, "state_action_value")``."""
        return self._critic(group, Q_OF_ACTION, actions=True)

    def get_discrete_value_module(self, group: str) -> TensorDictModuleBase:
        """A new critic that writes ``(group, "action_value")``."""
        return self._critic(group, Q_OF_EACH_ACTION, size=self._group(group).action_size)

    def _get_policy_for_loss(
        self, group: str, model_config: ModelConfig, continuous: bool
    ) -> TensorDictModuleBase:
        spec = self._group(group)
        return heads.stochastic_policy(self._context, spec, model_config, self._settings)

    def _get_loss(
        self, group: str, policy_for_loss: TensorDictModuleBase, continuous: bool
    ) -> tuple[LossModule, bool]:
        make_critic: Callable[[str], Any] = (
            self.get_continuous_value_module if continuous else self.get_discrete_value_module
        )
        critics = [make_critic(group) for _ in range(self._settings.num_qvalue_nets)]
        loss = (SacLoss if continuous else DiscreteSacLoss)(
            self._group(group),
            policy_for_loss,
            CriticEnsemble(critics, (group, Q_OF_ACTION if continuous else Q_OF_EACH_ACTION)),
            temperature=self._temperature(group).to(self.device),
            gamma=self.experiment_config.gamma,
            distance_name=self._settings.loss_function,
            delay_critics=self._settings.delay_qvalue,
            others=self._other_policies(group),
        )
        return loss, self._settings.delay_qvalue

    def _temperature(self, group: str) -> Temperature:
        settings, spec = self._settings, self._group(group)
        if settings.target_entropy != "auto":
            target = float(settings.target_entropy)
        elif spec.continuous:
            target = _continuous_target(
                spec.action_size, spec.bounds() if settings.use_tanh_normal else None
            )
        else:
            target = settings.discrete_target_entropy_weight * math.log(spec.action_size)
        return Temperature(
            settings.alpha_init,
            target_entropy=target,
            lowest=settings.min_alpha,
            highest=settings.max_alpha,
            fixed=settings.fixed_alpha,
        )

    def _get_parameters(self, group: str, loss: LossModule) -> dict[str, Iterable[Tensor]]:
        return {
            "loss_actor": base.weights_of(loss, "actor_network"),
            "loss_qvalue": base.weights_of(loss, "qvalue_network"),
            **({} if self._settings.fixed_alpha else {"loss_alpha": [loss.log_alpha]}),
        }

    def _learning_rates(self, group: str) -> dict[str, float]:
        return {} if self.alpha_lr is None else {"loss_alpha": self.alpha_lr}


def _continuous_target(size: int, bounds: tuple[Tensor, Tensor] | None) -> float:
    """-1 for each dimension. A narrow one cannot hold that much, and a fixed one has none."""
    if bounds is None:
        return -size
    width = bounds[1] - bounds[0]  # [agents, A]
    return (width.clamp(max=1.0).log() - 1).masked_fill(width == 0, 0.0).sum(-1).mean().item()
