"""Playing the policy in the training environments."""

import copy
import logging
import warnings
from collections.abc import Callable
from typing import Protocol

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import EnvBase

from benchmarl._core import ranks
from benchmarl._core.plain import from_plain, to_plain
from benchmarl._core.randomness import RandomStream, derive_seed
from benchmarl.environments.building import close_env, driver_of
from benchmarl.environments.compile_mode import choose_mode, mode_state, restore_mode
from benchmarl.environments.simulator import State
from benchmarl.kit.spec import ExperimentSpec
from benchmarl.rollout.crashes import cut_before, take_lost_steps
from benchmarl.rollout.env_memory import EnvMemory, differing
from benchmarl.rollout.episodes import make_ends_terminal
from benchmarl.rollout.finite import check_steps
from benchmarl.rollout.rollouts import Rollout, TensorDictRollout, rollout_for
from benchmarl.rollout.stepping import Policy, Stepper, acting, stepper_for, why_not_direct
from benchmarl.run_settings.config import NEVER


class OtherPlayers(Protocol):
    """They play the groups that do not learn, between the policy and the environment."""

    def at_start(self, data: TensorDictBase) -> TensorDictBase: ...

    def around(self, policy: TensorDictModuleBase, stepper: Stepper) -> tuple[Policy, Stepper]: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State | None, *, mid_episode: bool) -> None: ...


class Collector:
    """Plays ``[envs, T]`` batches. Its state includes the open episodes and its random stream.

    Attributes:
        current: the ``[envs]`` data that the policy acts on next.
        path: how the last batch was stepped, and why.
        inexact_because: set when a restore had to start fresh episodes.
    """

    def __init__(
        self,
        make_env: Callable[[], EnvBase],
        policy: TensorDictModuleBase,
        run: ExperimentSpec,
        remember: Callable[[EnvBase], EnvMemory],
        opponents: OtherPlayers | None = None,
    ) -> None:
        config, self._groups = run.config, run.acting_groups
        self.policy, self._device, self._config = policy, run.device, config
        self.opponents, self.path = opponents, ""
        self.frames_per_batch = config._frames_per_iteration(run.on_policy)
        self._on_policy, self._warming_up = run.on_policy, run.off_policy_groups
        self.init_random_frames = config.off_policy_init_random_frames if self._warming_up else 0
        self.inexact_because: str | None = None
        self._not_restored: list[str] = []
        self._frames = self._batches = 0
        self._stream = RandomStream(derive_seed(run.own_seed, "collection"))
        with self._stream:
            self.env = make_env()
            self.memory = remember(self.env)
        self._episode_ids = torch.tensor([-1])
        self.reset()
        choose_mode(self.env, config, run.on_policy, explain=True)

    def reset(self) -> None:
        """Start a fresh episode in every environment."""
        with self._stream, torch.no_grad():
            self.current = self.env.reset()
            if self.opponents is not None:
                self.current = self.opponents.at_start(self.current)
        self._episode_ids = int(self._episode_ids.max()) + 1 + torch.arange(len(self.current))

    def collect(self) -> TensorDictBase:
        self._announce_what_is_not_restored()
        n_envs, random_until = len(self.current), self.init_random_frames / ranks.count()
        if driver := driver_of(self.env):
            budget = self._config.get_max_n_frames(self._on_policy)
            driver.begin_collection(self._frames * ranks.count(), budget)
        take_lost_steps(self.env)  # a callback may have stepped it
        exploring = acting(self.policy, explore=True)
        with self._stream, exploring, torch.set_grad_enabled(self._config.collect_with_grad):
            rollout = self._rollout()
            try:
                with rollout.undisturbed():
                    for frame in range(self._frames, self._frames + self.frames_per_batch, n_envs):
                        rollout.play(self._randomise_actions if frame < random_until else None)
            except (AssertionError, RuntimeError, ValueError):
                self._blame_non_finite_values(rollout)
                raise
            finally:
                self.current = rollout.current
            batch = rollout.steps()
        if driver:
            driver.end_rollout()
        self.current = self.current.detach()
        if lost := take_lost_steps(self.env):
            cut_before(batch, lost, self._groups)
            for row in (row for row, step in lost if step == 0):  # learners drop what they held
                self._episode_ids[row] = self._episode_ids.max() + 1
        if self._config.bootstrap_time_limit == NEVER:
            make_ends_terminal(batch, self._groups)
        batch.set(("collector", "traj_ids"), self._number_episodes(batch.get(("next", "done"))))
        self._frames += batch.numel()
        self._batches += 1
        return batch.refine_names(None, "time")

    def _rollout(self) -> Rollout:
        reason = why_not_direct(self.env)
        path = f"through TorchRL, because {reason}" if reason else "directly from the simulator"
        if path != self.path:
            self.path = path
            level = logging.INFO if reason else logging.DEBUG
            logging.getLogger(__name__).log(level, "Collecting %s.", path)
        if self.opponents is None:
            return rollout_for(self.env, self.policy, self.current, self._device)
        policy, stepper = self.opponents.around(self.policy, stepper_for(self.env))
        return TensorDictRollout(stepper, policy, self.current, self._device)

    def _announce_what_is_not_restored(self) -> None:
        names, self._not_restored = self._not_restored, []
        if names:
            listed = ", ".join(names[:3]) + (" and more" if names[3:] else "")
            warnings.warn(
                f"The resume may not be exact: the environment's {listed} could not be restored. "
                "A callback can keep such state, in on_state_dict and on_load_state_dict.",
                stacklevel=1,
            )

    def _randomise_actions(self, step: TensorDictBase) -> TensorDictBase:
        # The policy has still run, so every step has the same entries and memory stays current.
        for name in self._warming_up:
            group = self._groups[name]
            step.set((name, "action"), group.random_action(step).to(step[name, "action"].device))
        return step

    def _blame_non_finite_values(self, rollout: Rollout) -> None:
        """A NaN usually surfaces as an obscure error a step later. Name its source instead."""
        if len(rollout):
            check_steps(rollout.steps(), self._groups, self._frames)
        frames = self._frames + len(rollout) * len(self.current)
        check_steps(rollout.current.unsqueeze(1), self._groups, frames)

    def _number_episodes(self, done: Tensor) -> Tensor:
        """``[envs, T]`` ids from ``[envs, T, 1]`` flags. Episodes are numbered as they start."""
        ended = done.squeeze(-1).T.cpu()  # [T, envs]
        started = (self._episode_ids.max() + ended.flatten().cumsum(0)).view(ended.shape) * ended
        ids = torch.cat([self._episode_ids.unsqueeze(0), started]).cummax(0).values
        self._episode_ids = ids[-1].clone()
        return ids[:-1].T.contiguous().to(done.device)

    def shutdown(self) -> None:
        close_env(self.env)

    def state_dict(self) -> State:
        return {
            "policy_state_dict": self.policy.state_dict(),
            "env_state_dict": {
                **self.memory.state_dict(),
                "fingerprints": self.memory.fingerprints(),
            },
            "compiled": mode_state(self.env),
            "frames": self._frames,
            "iter": self._batches,
            "current": to_plain(self.current.clone()),
            "episode_ids": self._episode_ids,
            "random": self._stream.state_dict(),
            **({} if self.opponents is None else {"opponents": self.opponents.state_dict()}),
        }

    def load_state_dict(self, state_dict: State) -> None:
        self.policy.load_state_dict(state_dict["policy_state_dict"])
        self._frames, self._batches = state_dict["frames"], state_dict["iter"]
        self._episode_ids = state_dict["episode_ids"].clone().cpu()
        self._stream.load_state_dict(state_dict["random"])
        restore_mode(self.env, self._config, state_dict["compiled"])
        self.inexact_because = self.memory.load_state_dict(state_dict["env_state_dict"])
        if self.opponents is not None:
            saved = state_dict.get("opponents")
            self.opponents.load_state_dict(saved, mid_episode=not self.inexact_because)
        if self.inexact_because:
            self.reset()
        else:
            if then := state_dict["env_state_dict"]["fingerprints"]:
                self._not_restored = differing(then, self.memory.fingerprints())
            current = from_plain(copy.deepcopy(state_dict["current"]))
            self.current = current.to(self.env.device) if self.env.device else current
