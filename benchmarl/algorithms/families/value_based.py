"""Value-based algorithms: each agent acts greedily on its utilities, which a mixer may join."""

import dataclasses
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, TypeVar

from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import LossModule

from benchmarl._core.settings import setting
from benchmarl.algorithms.families import base
from benchmarl.algorithms.losses.q_learning import MixedQLoss, QLoss
from benchmarl.algorithms.parts.chain import Chain
from benchmarl.algorithms.parts.exploration import EpsilonGreedy
from benchmarl.algorithms.parts.features import FEATURES
from benchmarl.algorithms.parts.heads import greedy_policy
from benchmarl.algorithms.parts.transitions import with_team_reward
from benchmarl.environments.specs import GroupSpec
from benchmarl.models.common import ModelConfig


@dataclasses.dataclass
class ValueBasedConfig(base.FamilyConfig):
    n_step: int = base.n_step_setting()
    double_q: bool = setting(
        False,
        "The trained network picks the next action, and the target network values it.",
        keyword_only=True,
    )

    @staticmethod
    def supports_continuous_actions() -> bool:
        return False


Config = TypeVar("Config", bound=ValueBasedConfig)


class ValueBased(base.Family[Config]):
    """Without a mixer, each agent learns from its own reward."""

    delay_value: bool
    loss_function: str

    def _get_policy_for_loss(
        self, group: str, model_config: ModelConfig, continuous: bool
    ) -> TensorDictModuleBase:
        return greedy_policy(self._context, self._group(group), model_config)

    def _get_policy_for_collection(
        self, policy_for_loss: TensorDictModuleBase, group: str, continuous: bool
    ) -> TensorDictModuleBase:
        exploration = EpsilonGreedy(self._context, self._group(group))
        return Chain(*policy_for_loss, exploration)

    def _get_loss(
        self, group: str, policy_for_loss: TensorDictModuleBase, continuous: bool
    ) -> tuple[LossModule, bool]:
        return QLoss(self._group(group), policy_for_loss, **self._td_settings()), self.delay_value

    def _get_parameters(self, group: str, loss: LossModule) -> dict[str, Iterable[Tensor]]:
        return {"loss": [weight for weight in loss.parameters() if weight.requires_grad]}

    def _td_settings(self) -> dict[str, Any]:
        return {
            "gamma": self.experiment_config.gamma,
            "distance_name": self.loss_function,
            "delay_value": self.delay_value,
            "double_q": self._settings.double_q,
        }

    def _unused_keys(self, group: str) -> list[NestedKey]:
        unused = super()._unused_keys(group)
        return [*unused, (group, FEATURES)] if unused else []


class Cooperative(ValueBased[Config]):
    """One value for the team learns from the team's reward."""

    def _with_outcomes(self, batch: TensorDictBase, group: GroupSpec) -> TensorDictBase:
        return with_team_reward(batch, group, alone=len(self.group_map) == 1)


class Mixed(Cooperative[Config]):
    """The team's value is mixed from the agents'."""

    @abstractmethod
    def get_mixer(self, group: str) -> TensorDictModuleBase:
        """A new module from ``(group, "chosen_action_value")`` to that key at the root."""

    def _get_loss(
        self, group: str, policy_for_loss: TensorDictModuleBase, continuous: bool
    ) -> tuple[LossModule, bool]:
        mixer = self.get_mixer(group)
        loss = MixedQLoss(self._group(group), policy_for_loss, mixer, **self._td_settings())
        return loss, self.delay_value


# Settings that several of the family have.


def mixer_width_setting(default: int) -> int:
    return setting(default, "Width of the mixer's hidden layer.", at_least=1, fixed=True)


def feature_width_setting() -> int:
    meaning = "Width of the model's output, and of the networks that read it."
    return setting(64, meaning, at_least=1, fixed=True)
