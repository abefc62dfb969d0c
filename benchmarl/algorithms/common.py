"""What an algorithm is: the hooks that built-in and outside algorithms fill in alike."""

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase, TensorDictSequential
from torch import Tensor
from torchrl.data import ReplayBuffer
from torchrl.envs import EnvBase, Transform
from torchrl.modules import QValueModule
from torchrl.objectives import LossModule
from torchrl.objectives.utils import TargetNetUpdater

from benchmarl._core.settings import Settings, from_file, yaml_beside
from benchmarl.algorithms.parts.chain import Chain
from benchmarl.algorithms.parts.context import Context
from benchmarl.algorithms.parts.replay import make_buffer
from benchmarl.algorithms.parts.target_updates import target_updater
from benchmarl.algorithms.parts.updates import Update
from benchmarl.errors import UsageError
from benchmarl.models.common import ModelConfig

__all__ = ["Algorithm", "AlgorithmConfig"]


class Algorithm(ABC):
    """Builds each group's policy, loss and buffer for an experiment.

    A subclass takes its config's fields as keywords and passes ``**kwargs`` on.
    """

    def __init__(self, experiment: Any) -> None:
        self.experiment, self.experiment_config = experiment, experiment.config
        self.device = experiment.config.train_device
        self.buffer_device = experiment.config.buffer_device
        self.model_config = experiment.model_config
        self.critic_model_config = experiment.critic_model_config
        self.on_policy, self.group_map = experiment.on_policy, experiment.group_map
        self.observation_spec, self.state_spec = experiment.observation_spec, experiment.state_spec
        self.action_spec = experiment.action_spec
        self.action_mask_spec = experiment.action_mask_spec
        self.has_independent_critic = experiment.algorithm_config.has_independent_critic()
        self.has_centralized_critic = experiment.algorithm_config.has_centralized_critic()
        self.has_critic = self.has_independent_critic or self.has_centralized_critic
        self.has_rnn = self.model_config.is_rnn or (
            self.has_critic and self.critic_model_config.is_rnn
        )
        self._context = Context.of(experiment, recurrent=self.has_rnn)
        self._carried_by_group: dict[str, dict[str, Any]] = {}
        self._losses_and_updaters: dict[str, tuple[LossModule, TargetNetUpdater | None]] = {}
        self._policies_for_loss: dict[str, TensorDictModuleBase] = {}
        self._policies_for_collection: dict[str, TensorDictModuleBase] = {}

    @abstractmethod
    def _get_loss(
        self, group: str, policy_for_loss: TensorDictModuleBase, continuous: bool
    ) -> tuple[LossModule, bool]:
        """The group's loss, and whether it has targets to update."""

    @abstractmethod
    def _get_parameters(self, group: str, loss: LossModule) -> dict[str, Iterable[Tensor]]:
        """Each loss output to minimise, with the parameters that get an optimizer for it."""

    @abstractmethod
    def _get_policy_for_loss(
        self, group: str, model_config: ModelConfig, continuous: bool
    ) -> TensorDictModuleBase:
        """The module that writes ``(group, "action")``, without exploration noise."""

    @abstractmethod
    def _get_policy_for_collection(
        self, policy_for_loss: TensorDictModuleBase, group: str, continuous: bool
    ) -> TensorDictModuleBase:
        """The module that acts, sharing its weights with `policy_for_loss`."""

    @abstractmethod
    def process_batch(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        """From the collected ``[envs, T]`` batch to what the buffer stores."""

    def process_loss_vals(self, group: str, loss_vals: TensorDictBase) -> TensorDictBase:
        """Merge or rename loss outputs after they are logged and before they are minimised."""
        return loss_vals

    def process_env_fun(self, env_fun: Callable[[], EnvBase]) -> Callable[[], EnvBase]:
        """Wrap the factories of the training and the evaluation environment."""
        return env_fun

    def get_loss_and_updater(self, group: str) -> tuple[LossModule, TargetNetUpdater | None]:
        if group not in self._losses_and_updaters:
            policy, continuous = self.get_policy_for_loss(group), self._is_continuous(group)
            loss, has_targets = self._get_loss(group, policy, continuous)
            updater = target_updater(loss, self.experiment_config) if has_targets else None
            self._losses_and_updaters[group] = (loss, updater)
        return self._losses_and_updaters[group]

    def get_parameters(self, group: str) -> dict[str, Iterable[Tensor]]:
        return self._get_parameters(group, self.get_loss_and_updater(group)[0])

    def get_policy_for_loss(self, group: str) -> TensorDictModuleBase:
        if group not in self._policies_for_loss:
            policy = self._get_policy_for_loss(group, self.model_config, self._is_continuous(group))
            self._policies_for_loss[group] = _with_agents_axis(policy)
        return self._policies_for_loss[group]

    def get_policy_for_collection(self) -> TensorDictSequential:
        """Every group's acting module, in the order of `group_map`."""
        for group in self.group_map:
            if group not in self._policies_for_collection:
                policy = self._get_policy_for_collection(
                    self.get_policy_for_loss(group), group, self._is_continuous(group)
                )
                self._policies_for_collection[group] = _with_agents_axis(policy)
        return Chain(*(self._policies_for_collection[group] for group in self.group_map))

    def get_replay_buffer(
        self, group: str, transforms: Sequence[Transform] | None = None
    ) -> ReplayBuffer:
        folder = self.experiment._buffer_folder(group)
        return make_buffer(self._context, group, transforms or (), folder, self._added_steps(group))

    def _is_continuous(self, group: str) -> bool:
        return self._context.groups[group].continuous

    def _plan_updates(self, group: str) -> Iterator[Update]:
        """An iteration's updates. The learner makes each one before it asks for the next."""
        config = self.experiment.config
        updates = config._updates_per_iteration(self.on_policy)
        if self.on_policy and self._added_steps(group):
            minibatches = -(
                -len(self.experiment.replay_buffers[group]) // config.on_policy_minibatch_size
            )
            updates = config.on_policy_n_minibatch_iters * minibatches
        for _ in range(updates):
            yield Update(self.experiment.replay_buffers[group].sample())

    def _added_steps(self, group: str) -> int:
        """How many steps `process_batch` puts before each copy's collected ones."""
        return 0

    def _learning_rates(self, group: str) -> dict[str, float]:
        """The optimizers whose rate is not ``experiment.lr``."""
        return {}

    def _carried(self, group: str) -> dict[str, Any]:
        """What passes from one of a group's batches to the next. Checkpoints keep it."""
        return self._carried_by_group.setdefault(group, {})

    def _sees_other_groups(self, group: str) -> bool:
        """Whether `process_batch` and the loss get the other groups' entries too."""
        return False

    def _unused_keys(self, group: str) -> list[NestedKey]:
        """Entries of a processed batch that the buffer need not keep."""
        return []


def _with_agents_axis(policy: TensorDictModuleBase) -> TensorDictModuleBase:
    """Given a group's action spec, TorchRL's `QValueModule` would expect that axis twice."""
    for module in policy.modules():
        if isinstance(module, QValueModule):
            module.strict_shape = False
    return policy


@dataclasses.dataclass
class AlgorithmConfig(Settings, ABC):
    """The settings of an algorithm, and what it supports."""

    _section: ClassVar[str] = "algorithm"

    @staticmethod
    @abstractmethod
    def associated_class() -> type[Algorithm]: ...

    @staticmethod
    @abstractmethod
    def on_policy() -> bool: ...

    @staticmethod
    @abstractmethod
    def supports_continuous_actions() -> bool: ...

    @staticmethod
    @abstractmethod
    def supports_discrete_actions() -> bool: ...

    @staticmethod
    def supports_composite_actions() -> bool:
        """Whether ``(group, "action")`` may have several parts, as from MultiDiscrete or Dict."""
        return False

    @staticmethod
    def has_independent_critic() -> bool:
        return False

    @staticmethod
    def has_centralized_critic() -> bool:
        return False

    def has_critic(self) -> bool:
        if self.has_independent_critic() and self.has_centralized_critic():
            raise UsageError("An algorithm's critic is independent or centralised, not both.")
        return self.has_independent_critic() or self.has_centralized_critic()

    def _member(self, group: str) -> "AlgorithmConfig":
        """The config that trains a group."""
        return self

    def _is_wholly_on_policy(self) -> bool:
        return self.on_policy()

    def get_algorithm(self, experiment: Any) -> Algorithm:
        return self.associated_class()(**vars(self), experiment=experiment)

    @classmethod
    def get_from_yaml(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """The defaults, or a file's settings merged over them."""
        return from_file(cls, path, cls._yaml_defaults())

    @classmethod
    def _yaml_defaults(cls) -> dict[str, Any]:
        return yaml_beside(cls, f"algorithm/{cls.associated_class().__name__.lower()}.yaml")
