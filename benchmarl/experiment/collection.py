"""Playing the policy in the training environments."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.collectors import BaseCollector
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type

from benchmarl._core import ranks
from benchmarl._core.plain import from_plain, to_plain
from benchmarl._core.randomness import RandomStream, derive_seed
from benchmarl.algorithms.parts.context import Context
from benchmarl.environments.specs import GroupSpec
from benchmarl.environments.vmas.env import StackedVmas
from benchmarl.experiment.compiling import choose_mode, mode_state, restore_mode
from benchmarl.experiment.envs import EnvMemory, close_env, core_of
from benchmarl.experiment.finite import check_steps
from benchmarl.experiment.opponents.table import Table
from benchmarl.experiment.stepping import act, stack_steps, stepper_for


class ResumableCollector(BaseCollector):
    """Yields ``[envs, T]`` batches. Its state includes the open episodes and its random stream."""

    def __init__(
        self,
        make_env: Callable[[], EnvBase],
        policy: TensorDictModuleBase,
        context: Context,
        remember: Callable[[EnvBase], EnvMemory],
        opponents: Table | None = None,
    ) -> None:
        super().__init__()
        self.opponents = opponents
        config = context.config
        self.policy, self._device, self._config = policy, context.device, config
        self._groups: Mapping[str, GroupSpec] = context.groups
        self.frames_per_batch = config._frames_per_iteration(context.on_policy)
        self._warming_up = context.off_policy_groups
        self.init_random_frames = config.off_policy_init_random_frames if self._warming_up else 0
        self.inexact_because: str | None = None  # set when a restore had to start fresh episodes
        self._not_restored: list[str] = []
        self._frames = self._batches = 0
        self._stream = RandomStream(derive_seed(context.seed, "collection"))
        with self._stream:
            self.env = make_env()
            self.memory = remember(self.env)
        self._episode_ids = torch.tensor([-1])
        self.reset()
        choose_mode(core_of(self.env), config, context.on_policy, explain=True)

    def reset(self) -> None:
        """Start a fresh episode in every copy."""
        with self._stream, torch.no_grad():
            self._current = self.env.reset()
            if self.opponents is not None:
                self._current = self.opponents.at_start(self._current)
        self._episode_ids = int(self._episode_ids.max()) + 1 + torch.arange(len(self._current))

    def collect(self) -> TensorDictBase:
        self._announce_what_is_not_restored()
        copies = len(self._current)
        steps: list[TensorDictBase] = []
        policy, stepper, core = self.policy, stepper_for(self.env), core_of(self.env)
        if self.opponents is not None:
            policy, stepper = self.opponents.around(policy, stepper)
        exploring = set_exploration_type(ExplorationType.RANDOM)
        with self._stream, exploring, torch.set_grad_enabled(self._config.collect_with_grad):
            try:
                for frame in range(self._frames, self._frames + self.frames_per_batch, copies):
                    step = act(policy, self._current, self._device)
                    if frame * ranks.count() < self.init_random_frames:
                        self._randomise_actions(step)
                    step, self._current = stepper.step_and_maybe_reset(step)
                    steps.append(step)
            except (AssertionError, RuntimeError, ValueError):
                self._blame_non_finite_values(steps)
                raise
            batch = stack_steps(steps)
        if isinstance(core, StackedVmas):
            core.resets.forget_spare_starts()
        self._current = self._current.detach()
        batch.set(("collector", "traj_ids"), self._number_episodes(batch.get(("next", "done"))))
        self._frames += batch.numel()
        self._batches += 1
        return batch.refine_names(None, "time")

    def _announce_what_is_not_restored(self) -> None:
        names, self._not_restored = self._not_restored, []
        if names:
            listed = ", ".join(names[:3]) + (" and more" if names[3:] else "")
            warnings.warn(
                f"The resume may not be exact: the environment's {listed} could not be restored. "
                "A callback can keep such state, in on_state_dict and on_load_state_dict.",
                stacklevel=1,
            )

    def _randomise_actions(self, step: TensorDictBase) -> None:
        # The policy has still run, so every step has the same entries and memory stays current.
        for name in self._warming_up:
            group = self._groups[name]
            step.set((name, "action"), group.random_action(step).to(step[name, "action"].device))

    def _blame_non_finite_values(self, steps: list[TensorDictBase]) -> None:
        """A NaN usually surfaces as an obscure error a step later. Name its source instead."""
        if steps:
            check_steps(stack_steps(steps), self._groups, self._frames)
        frames = self._frames + len(steps) * len(self._current)
        check_steps(self._current.unsqueeze(1), self._groups, frames)

    def _number_episodes(self, done: Tensor) -> Tensor:
        """``[envs, T]`` ids from ``[envs, T, 1]`` flags. Episodes are numbered as they start."""
        ended = done.squeeze(-1).T.cpu()  # [T, envs]
        started = (self._episode_ids.max() + ended.flatten().cumsum(0)).view(ended.shape) * ended
        ids = torch.cat([self._episode_ids.unsqueeze(0), started]).cummax(0).values
        self._episode_ids = ids[-1].clone()
        return ids[:-1].T.contiguous().to(done.device)

    def iterator(self) -> Iterator[TensorDictBase]:
        while True:
            yield self.collect()

    def update_policy_weights_(self, *args: Any, **kwargs: Any) -> None:
        """There is nothing to copy: the collector runs the policy that is being trained."""

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        with self._stream:
            return self.env.set_seed(seed, static_seed=static_seed)

    def shutdown(self, *args: Any, **kwargs: Any) -> None:
        close_env(self.env)

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy_state_dict": self.policy.state_dict(),
            "env_state_dict": self.memory.state_dict(),
            "compiled": mode_state(core_of(self.env)),
            "frames": self._frames,
            "iter": self._batches,
            "current": to_plain(self._current.clone()),
            "episode_ids": self._episode_ids,
            "random": self._stream.state_dict(),
            **({} if self.opponents is None else {"opponents": self.opponents.state_dict()}),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.policy.load_state_dict(state_dict["policy_state_dict"])
        self._frames, self._batches = state_dict["frames"], state_dict["iter"]
        self._episode_ids = state_dict["episode_ids"].clone().cpu()
        self._stream.load_state_dict(state_dict["random"])
        restore_mode(core_of(self.env), self._config, state_dict.get("compiled"))
        self.inexact_because = self.memory.load_state_dict(state_dict["env_state_dict"])
        if self.opponents is not None:
            saved = state_dict.get("opponents")
            self.opponents.load_state_dict(saved, mid_episode=not self.inexact_because)
        if self.inexact_because:
            self.reset()
        else:
            self._not_restored = self.memory.not_restored(state_dict["env_state_dict"])
            current = from_plain(copy.deepcopy(state_dict["current"]))
            self._current = current.to(self.env.device) if self.env.device else current
