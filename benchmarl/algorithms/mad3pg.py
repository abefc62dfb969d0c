"""MADDPG with the categorical critic of D4PG (Barth-Maron et al. 2018, arXiv 1804.08617)."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from benchmarl._core.settings import setting
from benchmarl.algorithms.algorithm_config_registry import register_algorithm
from benchmarl.algorithms.common import Algorithm
from benchmarl.algorithms.families import base, ddpg
from benchmarl.algorithms.families.base import Q_OF_ACTION
from benchmarl.algorithms.losses.d4pg import CategoricalDdpgLoss
from benchmarl.algorithms.parts.categorical_critic import CategoricalCritic
from benchmarl.algorithms.parts.critic_views import choose_view
from benchmarl.algorithms.parts.state_values import Outcomes
from benchmarl.algorithms.parts.support import Support
from benchmarl.algorithms.parts.updates import Update
from benchmarl.environments.specs import GroupSpec
from benchmarl.errors import UsageError

__all__ = ["Mad3pg", "Mad3pgConfig"]


@dataclasses.dataclass
class Mad3pgConfig(ddpg.DeterministicConfig):
    """Multi-agent distributional DDPG."""

    share_param_critic: bool = base.shared_critic_setting()
    delay_value: bool = base.target_network_setting()
    use_tanh_mapping: bool = ddpg.tanh_mapping_setting()
    n_atoms: int = setting(51, "Returns that the critic gives a chance.", at_least=2, fixed=True)
    v_min: float | None = setting(
        None, "The lowest of those discounted returns; null fits it to the task's.", fixed=True
    )
    v_max: float | None = setting(None, "The highest of them; null fits it too.", fixed=True)
    max_clipped_share: float = setting(
        0.01,
        "The share of returns that a given v_min or v_max may cut off before the run stops.",
        at_least=0,
        at_most=1,
        keyword_only=True,
    )
    head_width: int | None = setting(
        64,
        "Features between the critic's model and its logits; null takes the model's outputs.",
        at_least=2,
        fixed=True,
        keyword_only=True,
    )
    n_step: int = base.n_step_setting(5)
    delay_actor: bool = ddpg.target_actor_setting(True)
    critic_sees_all_groups: bool = base.all_groups_setting()

    @staticmethod
    def associated_class() -> type[Algorithm]:
        return Mad3pg

    @staticmethod
    def has_centralized_critic() -> bool:
        return True

    def _check(self, section: str) -> None:
        super()._check(section)
        ends = [end for end in (self.v_min, self.v_max) if end is not None]
        if not all(map(math.isfinite, ends)) or ends != sorted(set(ends)):
            raise UsageError(
                f"{section}.v_min is {self.v_min} and v_max is {self.v_max}, but both must be "
                "finite and v_min the lower."
            )


class Mad3pg(ddpg.Ddpg):
    """MADDPG whose critic gives a distribution of returns."""

    _config_class = Mad3pgConfig  # type: ignore[assignment]  # it has no loss_function
    _centralised = True
    n_atoms: int
    max_clipped_share: float
    head_width: int | None
    share_param_critic: bool
    v_min: float | None
    v_max: float | None

    def get_value_module(self, group: str) -> TensorDictModuleBase:
        """A new critic that writes a logit per atom to ``(group, "state_action_value")``."""
        # As a shared critic has one value for the group in MADDPG, it has one distribution here.
        if self.head_width is None:
            return self._critic(group, Q_OF_ACTION, actions=True, size=self.n_atoms, common=True)
        spec = self._group(group)
        view = choose_view(self._context, spec, centralised=self._centralised, actions=True)
        return CategoricalCritic(
            self._context,
            spec,
            self._widened(view, group, actions=True),
            name=Q_OF_ACTION,
            width=self.head_width,
            n_atoms=self.n_atoms,
            share_params=self.share_param_critic,
        )

    def _make_loss(self, *networks: Any, **settings: Any) -> CategoricalDdpgLoss:
        support = Support(
            networks[0].name, self.n_atoms, self.v_min, self.v_max, self.max_clipped_share
        )
        return CategoricalDdpgLoss(*networks, support=support.to(self.device), **settings)

    def _with_outcomes(self, batch: TensorDictBase, group: GroupSpec) -> TensorDictBase:
        batch = super()._with_outcomes(batch, group)
        if isinstance(loss := self.experiment.losses.get(group.name), CategoricalDdpgLoss):
            outcomes, scale = Outcomes.of(batch, group), self._reward_scale(group.name)
            loss.support.fit(outcomes, loss.gamma, scale, self.experiment.max_steps)
        return batch

    def _plan_updates(self, group: str) -> Iterator[Update]:
        if not isinstance(loss := self.experiment.losses.get(group), CategoricalDdpgLoss):
            yield from super()._plan_updates(group)
            return
        for update in super()._plan_updates(group):
            yield update
            loss.after_update()
        loss.support.make_room(self._reward_scale(group))

    def _reward_scale(self, group: str) -> float:
        return float(self.experiment._preparation.metrics(group).get("reward_scale", 1.0))


register_algorithm(Mad3pgConfig)
