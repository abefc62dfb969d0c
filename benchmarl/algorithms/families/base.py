"""What the three families share."""

import dataclasses
import functools
from typing import Any, ClassVar, Generic, TypeVar, cast

from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import LossModule

from benchmarl._core import ranks
from benchmarl._core.settings import check_arguments, default_values, field_names, is_ours, setting
from benchmarl.algorithms.common import Algorithm, AlgorithmConfig
from benchmarl.algorithms.losses.base import GroupLoss
from benchmarl.algorithms.parts.critic_views import (
    OthersActions,
    View,
    WithOtherGroups,
    choose_view,
)
from benchmarl.algorithms.parts.critics import Critic
from benchmarl.algorithms.parts.multistep import with_n_step_returns
from benchmarl.algorithms.parts.other_groups import OtherPolicy, unused_keys_of, with_other_group
from benchmarl.algorithms.parts.recorded_actions import RecordedPolicy
from benchmarl.algorithms.parts.transitions import unused_keys, with_agent_outcomes
from benchmarl.algorithms.parts.turns import fold_turns, is_turn_based, takes_turns
from benchmarl.environments.specs import GroupSpec
from benchmarl.errors import UsageError
from benchmarl.ops.reductions import DISTANCE_NAMES

Config = TypeVar("Config", bound=AlgorithmConfig)
Q_OF_ACTION, Q_OF_EACH_ACTION = "state_action_value", "action_value"


class Family(Algorithm, Generic[Config]):
    """Keeps each field of `_config_class` as an attribute, with that class's default."""

    _config_class: ClassVar[type[AlgorithmConfig]]
    _centralised: ClassVar[bool] = False
    n_step = 1  # a setting of the off-policy families
    critic_sees_all_groups = False  # a setting of the algorithms with a centralised critic

    def __init__(self, *values: Any, experiment: Any, **settings: Any) -> None:
        super().__init__(experiment)
        names = field_names(self._config_class)
        check_arguments(type(self), settings, names)
        positional = dict(zip(names, values, strict=False))
        vars(self).update({**default_values(self._config_class), **positional, **settings})

    @property
    def _settings(self) -> Config:
        """This object, typed as its config, so that a subclass's changes to attributes count."""
        return cast(Config, self)

    def _get_policy_for_collection(
        self, policy_for_loss: TensorDictModuleBase, group: str, continuous: bool
    ) -> TensorDictModuleBase:
        return policy_for_loss  # a stochastic policy explores by itself

    def process_batch(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        spec = self._group(group)
        batch = self._with_outcomes(self._with_turns_folded(batch, spec), spec)
        for other in self._others_in_view(group):
            learns = other.name in self._context.learners
            states = self.model_config._member(other.name).get_model_state_spec() if learns else {}
            batch = with_other_group(batch, other, list(states.keys()))
        return with_n_step_returns(batch, self._context, spec, self.n_step)

    def _with_turns_folded(self, batch: TensorDictBase, group: GroupSpec) -> TensorDictBase:
        if not is_turn_based(batch, group):
            return batch
        carried, frames = self._carried(group.name), self.experiment.total_frames
        until, moves = carried.get("open_moves", (None, None))
        follows = until == frames - batch.numel() * ranks.count()  # a callback may pause a group
        batch, moves = fold_turns(batch, group, moves if follows else None)
        carried["open_moves"] = (frames, moves)
        return batch

    def _added_steps(self, group: str) -> int:
        return self._group(group).n_agents if takes_turns(self.experiment.test_env, group) else 0

    def _with_outcomes(self, batch: TensorDictBase, group: GroupSpec) -> TensorDictBase:
        """Complete ``batch["next"]``, while it is still one step ahead."""
        return with_agent_outcomes(batch, group)

    def _group(self, name: str) -> GroupSpec:
        return self._context.groups[name]

    def _sees_other_groups(self, group: str) -> bool:
        return self.critic_sees_all_groups and len(self.group_map) > 1

    def _others_in_view(self, group: str) -> list[GroupSpec]:
        others = [spec for name, spec in self._context.groups.items() if name != group]
        return others if self._sees_other_groups(group) else []

    def _other_policies(self, group: str) -> list[OtherPolicy | RecordedPolicy]:
        return [self._policy_of(other) for other in self._others_in_view(group)]

    def _policy_of(self, other: GroupSpec) -> OtherPolicy | RecordedPolicy:
        if other.name not in self._context.learners:
            return RecordedPolicy(other)
        # In an ensemble, only the experiment's algorithm knows the other groups' policies.
        current = self.experiment.algorithm.get_policy_for_loss(other.name)
        policy = OtherPolicy(other, current, functools.partial(self._delayed_policy, other.name))
        has_pool = other.name in self._context.config.opponents
        return RecordedPolicy(other, policy) if has_pool else policy

    def _delayed_policy(self, group: str) -> TensorDictModuleBase:
        policy = self.experiment.algorithm.get_policy_for_loss(group)
        loss = self.experiment.losses.get(group)
        return loss.target_of(policy) if isinstance(loss, GroupLoss) else policy

    def _critic(
        self, group: str, name: str, *, actions: bool = False, size: int = 1, common: bool = False
    ) -> Critic:
        """It is a Q critic if it sees the group's `actions`, or gives `size` values an agent."""
        spec, shared = self._group(group), vars(self)["share_param_critic"]
        view = choose_view(self._context, spec, centralised=self._centralised, actions=actions)
        view = self._widened(view, group, actions=actions or size > 1)
        layout: dict[str, Any] = {"size": size, "share_params": shared, "common": common}
        return Critic(self._context, spec, view, name=name, **layout)

    def _counterfactual_critic(self, group: str) -> Critic:
        """It values each of an agent's actions, given the others' actions."""
        spec, shared = self._group(group), vars(self)["share_param_critic"]
        view = self._widened(OthersActions(self._context, spec), group, actions=True)
        layout: dict[str, Any] = {"size": spec.action_size, "share_params": shared}
        return Critic(self._context, spec, view, name=Q_OF_EACH_ACTION, **layout)

    def _widened(self, view: View, group: str, *, actions: bool) -> View:
        """Add the other groups, if asked to. A global state stands for their observations."""
        others = self._others_in_view(group)
        if not others:
            return view
        if takes_turns(self.experiment.test_env, group):
            raise UsageError(
                "critic_sees_all_groups needs groups that act at the same time, but this task is "
                "turn-based. Turn it off."
            )
        shown = {"observations": self._context.state_spec is None, "actions": actions}
        return WithOtherGroups(view, self._group(group), others, **shown)

    def _unused_keys(self, group: str) -> list[NestedKey]:
        loss = self.experiment.losses[group]
        if not (is_ours(type(self)) and isinstance(loss, GroupLoss)):
            return []  # outside code may read anything, so it gets everything
        unused = unused_keys(self._context, self._group(group), loss.in_keys)
        for other in self._others_in_view(group):
            unused += unused_keys_of(other, loss.in_keys)
        return unused


def weights_of(loss: LossModule, network: str) -> list[Tensor]:
    """The trainable weights of one network, in our losses and in TorchRL's alike."""
    weights = getattr(loss, f"{network}_params").values(True, True)
    return [weight for weight in weights if weight.requires_grad]


@dataclasses.dataclass
class FamilyConfig(AlgorithmConfig):
    """Off-policy and for both kinds of action, unless a subclass says otherwise."""

    @staticmethod
    def on_policy() -> bool:
        return False

    @staticmethod
    def supports_continuous_actions() -> bool:
        return True

    @staticmethod
    def supports_discrete_actions() -> bool:
        return True


# Settings that several families have. Each family places them, as their order is public.


def shared_critic_setting() -> bool:
    return setting(True, "One critic for the group instead of one per agent.", fixed=True)


def all_groups_setting() -> bool:
    meaning = "The critic sees the other groups' observations, and a Q critic their actions too."
    return setting(False, meaning, fixed=True, keyword_only=True)


def n_step_setting(default: int = 1) -> int:
    meaning = "Steps of real reward in a target, before it bootstraps."
    return setting(default, meaning, at_least=1, fixed=True, keyword_only=True)


def distance_setting() -> str:
    return setting("l2", "The distance between values and their targets.", choices=DISTANCE_NAMES)


def target_network_setting() -> bool:
    return setting(True, "Bootstrap from target copies of the value networks.", fixed=True)


def scale_mapping_setting() -> str:
    meaning = "TorchRL's name of the map from network output to standard deviation."
    return setting("biased_softplus_1.0", meaning, fixed=True)


def tanh_normal_setting() -> bool:
    return setting(True, "Squash the Gaussian into the action bounds with tanh.", fixed=True)
