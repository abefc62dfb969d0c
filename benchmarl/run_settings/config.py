"""The settings of a run that belong to neither its algorithm, its task nor its model."""

import dataclasses
import itertools
import os
from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar

import torch

from benchmarl._core import ranks
from benchmarl._core.conversion import Allowed, checked
from benchmarl._core.settings import BUFFER, CRITIC, POLICY, Settings, from_file, setting
from benchmarl.errors import SettingNameError, UsageError
from benchmarl.run_settings.opponents import roles_in, tidied

LOGGER_NAMES = ("csv", "wandb", "tensorboard", "mlflow")
LR_SCHEDULES = ("constant", "linear", "cosine", "cyclic")
STANDARDIZE = "standardize"
NEVER = "never"
DEVICE_KEYS = ("sampling_device", "train_device", "buffer_device")

Number = TypeVar("Number", bound=float | None)


def _count(default: Number, meaning: str) -> Number:
    return setting(default, meaning, at_least=1)


def _share(default: Number, meaning: str) -> Number:
    return setting(default, meaning, at_least=0, at_most=1)


@dataclasses.dataclass
class ExperimentConfig(Settings):
    """How a run collects, trains, evaluates, logs and saves.

    A frame is one step of one environment.
    """

    _section: ClassVar[str] = "experiment"

    sampling_device: str = setting("cpu", "Where environments step.")
    train_device: str = setting("cpu", "Where networks and losses live.")
    buffer_device: str = setting(
        "cpu", "Where off-policy buffers live; disk means memory-mapped files in the run folder."
    )
    share_policy_params: bool = setting(
        True, "Parameter sharing: one policy for the group, not one per agent.", affects=POLICY
    )
    prefer_continuous_actions: bool = setting(
        True, "Which kind of action to use when both are possible.", affects=POLICY
    )
    collect_with_grad: bool = setting(False, "Keep the autograd graph while collecting.")
    parallel_collection: bool = setting(
        False, "Spread a non-vectorised task's environments over processes."
    )

    gamma: float = _share(0.99, "The discount factor.")
    lr: float = setting(
        0.00005, "Learning rate of every optimizer that has none of its own.", at_least=0
    )
    adam_eps: float = setting(0.000001, "Adam's epsilon.", at_least=0)
    adam_extra_kwargs: dict[str, Any] = setting({}, "Further arguments of Adam.")
    clip_grad_norm: bool = setting(True, "True limits the gradient's norm; false, each element.")
    clip_grad_val: float | None = setting(5.0, "That limit; null turns clipping off.", above=0)

    soft_target_update: bool = setting(
        True, "Move target networks by Polyak averaging, not by hard updates."
    )
    polyak_tau: float = setting(
        0.005, "The trained network's share in each soft update.", above=0, at_most=1
    )
    hard_target_update_frequency: int = _count(5, "Updates between hard updates of the targets.")

    exploration_eps_init: float = setting(
        0.8, "The starting epsilon, or the noise's standard deviation for DDPG.", at_least=0
    )
    exploration_eps_end: float = setting(0.01, "Its final value.", at_least=0)
    exploration_anneal_frames: int | None = setting(
        None,
        "Frames over which it is annealed linearly; null is a third of the budget.",
        at_least=0,
    )

    max_n_iters: int | None = _count(None, "The budget in iterations.")
    max_n_frames: int | None = _count(3_000_000, "The budget in frames.")

    on_policy_collected_frames_per_batch: int = _count(6000, "Frames per on-policy iteration.")
    on_policy_n_envs_per_worker: int = _count(10, "Parallel environments that collect them.")
    on_policy_n_minibatch_iters: int = _count(45, "Epochs over each batch.")
    on_policy_minibatch_size: int = _count(400, "Frames per on-policy update.")

    off_policy_collected_frames_per_batch: int = _count(6000, "Frames per off-policy iteration.")
    off_policy_n_envs_per_worker: int = _count(10, "Parallel environments that collect them.")
    off_policy_n_optimizer_steps: int = _count(1000, "Updates per iteration.")
    off_policy_train_batch_size: int = _count(128, "Frames per off-policy update.")
    off_policy_memory_size: int = _count(1_000_000, "Frames that each group's buffer holds.")
    off_policy_init_random_frames: int = setting(
        0, "Leading frames that are played with random actions.", at_least=0
    )
    off_policy_use_prioritized_replay_buffer: bool = setting(
        False, "Replay transitions with large errors more often.", affects=BUFFER
    )
    off_policy_prb_alpha: float = setting(0.6, "The priority exponent.", at_least=0, affects=BUFFER)
    off_policy_prb_beta: float = _share(0.4, "The importance-weight exponent.")

    evaluation: bool = setting(True, "Evaluate while training, and the best policy at the end.")
    render: bool = setting(True, "Record a video of each evaluation's first episode.")
    evaluation_interval: int = _count(120_000, "Frames between evaluations.")
    evaluation_episodes: int = _count(10, "Episodes per evaluation.")
    evaluation_deterministic_actions: bool = setting(True, "Evaluate without sampling or noise.")
    evaluation_static: bool = setting(False, "Evaluate on the same episodes every time.")

    loggers: list[str] = setting(["csv"], "Where metrics go.", choices=LOGGER_NAMES)
    project_name: str = setting("benchmarl", "The wandb project.")
    wandb_extra_kwargs: dict[str, Any] = setting({}, "Further arguments of the wandb logger.")
    create_json: bool = setting(True, "Write the result file.")

    save_folder: str | None = setting(
        None, "Where the run folder is made; null is Hydra's output folder or the working one."
    )
    restore_file: str | None = setting(None, "A checkpoint or run folder to continue from.")
    restore_map_location: Any = setting(None, "torch.load's map_location; null is the CPU.")
    checkpoint_interval: int = setting(0, "Frames between checkpoints; 0 is off.", at_least=0)
    checkpoint_at_end: bool = setting(True, "Save when the budget is used.")
    keep_checkpoints_num: int | None = _count(3, "The newest checkpoints to keep; null keeps all.")
    exclude_buffer_from_checkpoint: bool = setting(
        False, "Save no replay buffers. An off-policy run then cannot resume exactly."
    )

    checkpoint_minutes: float = setting(
        15.0, "Also save after this many minutes without a checkpoint; 0 is off.", at_least=0
    )
    off_policy_prb_beta_end: float | None = _share(
        None, "Anneal off_policy_prb_beta linearly to this over the budget; null keeps it constant."
    )
    rnn_sequence_length: int | None = _count(
        None, "Steps per training sequence of a recurrent model; null is the whole rollout."
    )
    rnn_burn_in: int = setting(
        0, "Earlier steps that warm up each sequence's state, without being trained on.", at_least=0
    )

    agent_id: bool = setting(
        False, "Give each agent its one-hot id as a further input.", affects=POLICY
    )
    normalize_observations: bool = setting(
        False, "Standardise observations and the state with running statistics.", affects=POLICY
    )
    normalize_rewards: bool | str = setting(
        False,
        "Divide rewards by the running size of returns; standardize gives them mean 0, variance 1.",
        choices=[STANDARDIZE],
        affects=CRITIC,
    )
    bootstrap_time_limit: bool | str = setting(
        False,
        "Treat VMAS's max_steps as a truncation; never treats every task's as a termination.",
        choices=[NEVER],
        affects=CRITIC,
    )
    actor_lr: float | None = setting(None, "Learning rate of actors; null means lr.", at_least=0)
    critic_lr: float | None = setting(None, "Learning rate of critics; null means lr.", at_least=0)
    lr_schedule: str = setting(
        "constant", "How every learning rate changes with the frames.", choices=LR_SCHEDULES
    )
    lr_end: float = setting(0.0, "Where linear, cosine and cyclic take lr.", at_least=0)
    lr_schedule_frames: int | None = _count(
        None, "Length of the decay or of one cycle; null is the budget, or a fifth of it per cycle."
    )
    lr_points: list[list[float]] | None = setting(
        None, "[[frame, rate], ...] for lr to follow, in straight lines.", at_least=0
    )

    compile_env: bool | str = setting(
        "auto", "Compile VMAS's step; auto does so for runs long enough to gain.", choices=["auto"]
    )
    compile_update: bool = setting(
        False, "Run the losses through torch.compile, with CUDA graphs on a GPU."
    )
    n_threads: int | None = setting(
        None,
        "CPU threads while training; null is PyTorch's number, up to the usable cores and 8.",
        at_least=1,
        at_most=1024,
    )

    init_from: str | None = setting(None, "A run or checkpoint whose weights start a new run.")
    init_from_policy: str = setting("latest", "Which of its policies.", choices=["latest", "best"])
    init_from_groups: list[str] | None = setting(
        None, "The groups that take its weights; null is all that they fit."
    )
    opponents: dict[str, Any] = setting(
        {}, "Who plays a group: random, a run folder, module:function, self or past."
    )
    cooperative: bool = setting(
        False, "Score all agents as one team, even where their rewards differ or are opposed."
    )
    max_logged_agents: int = setting(
        16, "Log each agent's return in groups of up to so many; 0 is off.", at_least=0
    )
    absolute_episodes: int | None = _count(
        None, "Episodes of the closing absolute metric; null is ten times evaluation_episodes."
    )
    precision: str = setting(
        "float32",
        "bf16 runs the models' products in bfloat16; all else stays float32.",
        choices=["float32", "bf16"],
    )
    last_action: bool = setting(
        False, "Give each agent its own last action as a further input.", affects=POLICY
    )
    off_policy_train_episodes: int | None = _count(
        None, "Replay whole episodes, so many per update, in place of off_policy_train_batch_size."
    )
    off_policy_memory_episodes: int | None = _count(
        None, "Whole episodes that each group's buffer holds, in place of off_policy_memory_size."
    )

    @classmethod
    def get_from_yaml(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """The defaults, or a file's settings merged over them."""
        return from_file(cls, path, {})

    def collected_frames_per_batch(self, on_policy: bool) -> int:
        if on_policy:
            return self.on_policy_collected_frames_per_batch
        return self.off_policy_collected_frames_per_batch

    def n_envs_per_worker(self, on_policy: bool) -> int:
        return self.on_policy_n_envs_per_worker if on_policy else self.off_policy_n_envs_per_worker

    def train_batch_size(self, on_policy: bool) -> int:
        if on_policy:
            return self.on_policy_collected_frames_per_batch
        return self.off_policy_train_batch_size

    def train_minibatch_size(self, on_policy: bool) -> int:
        return self.on_policy_minibatch_size if on_policy else self.off_policy_train_batch_size

    def n_optimizer_steps(self, on_policy: bool) -> int:
        return self.on_policy_n_minibatch_iters if on_policy else self.off_policy_n_optimizer_steps

    def replay_buffer_memory_size(self, on_policy: bool) -> int:
        return self.train_batch_size(on_policy) if on_policy else self.off_policy_memory_size

    def get_max_n_frames(self, on_policy: bool) -> int:
        """The smaller of the budgets that are set, in frames."""
        budgets = [] if self.max_n_frames is None else [self.max_n_frames]
        if self.max_n_iters is not None:
            budgets.append(self.max_n_iters * self._frames_of_all_ranks(on_policy))
        if not budgets:
            raise UsageError("Set a budget: experiment.max_n_frames or experiment.max_n_iters.")
        return min(budgets)

    def get_exploration_anneal_frames(self, on_policy: bool) -> int:
        if self.exploration_anneal_frames is None:
            return self.get_max_n_frames(on_policy) // 3
        return self.exploration_anneal_frames

    def validate(self, on_policy: bool) -> None:
        """Convert each value to its type, and refuse what is out of range or contradictory."""
        self._check(self._section)
        self.get_max_n_frames(on_policy)
        if self.collect_with_grad and not on_policy and self.off_policy_init_random_frames:
            raise SettingNameError(
                "experiment.collect_with_grad cannot be combined with "
                "off_policy_init_random_frames, because random actions have no gradient."
            )
        if self.off_policy_memory_episodes and not self.off_policy_train_episodes:
            raise UsageError(
                "experiment.off_policy_memory_episodes needs replay of whole episodes. "
                "Set experiment.off_policy_train_episodes too."
            )
        if self.wandb_extra_kwargs.get("project", self.project_name) != self.project_name:
            raise UsageError(
                "experiment.wandb_extra_kwargs names a project other than experiment.project_name."
            )

    def _check(self, section: str) -> None:
        for key in DEVICE_KEYS:
            device = getattr(self, key)
            if isinstance(device, torch.device | int | str):
                setattr(self, key, f"cuda:{device}" if isinstance(device, int) else str(device))
        super()._check(section)
        self._check_lr_schedule(section)
        self.opponents = tidied(self.opponents)
        for name, value in self.adam_extra_kwargs.items():
            if isinstance(value, str):  # Adam takes no text, and would read "false" as true
                kind = float if name == "weight_decay" else bool
                key = f"{section}.adam_extra_kwargs.{name}"
                self.adam_extra_kwargs[name] = checked(key, value, kind, Allowed())

    def _check_lr_schedule(self, section: str) -> None:
        points = self.lr_points
        if points is not None:
            are_pairs = points and all(len(point) == 2 for point in points)
            if not are_pairs or any(one[0] >= then[0] for one, then in itertools.pairwise(points)):
                raise UsageError(
                    f"{section}.lr_points is {points}, but must be [[frame, rate], ...] "
                    "with rising frames."
                )
            if self.lr_schedule != "constant":
                raise UsageError(f"Set {section}.lr_points or {section}.lr_schedule, not both.")
        if self.lr_end and self.lr_schedule == "constant":
            raise UsageError(f"{section}.lr_end needs {section}.lr_schedule, such as linear.")
        if self.lr == 0 and self.lr_schedule != "constant" and (self.actor_lr or self.critic_lr):
            raise UsageError(f"{section}.lr is 0, but a schedule moves rates in proportion to it.")

    def _learners(self, groups: Iterable[str]) -> list[str]:
        """The groups that no opponent takes over."""
        roles = roles_in(self.opponents)
        return [group for group in groups if roles.get(group, True)]

    def _frames_of_all_ranks(self, on_policy: bool) -> int:
        return self.collected_frames_per_batch(on_policy) * ranks.count()

    def _frames_per_iteration(self, on_policy: bool) -> int:
        """The frames per batch, rounded up so that all environments take equally many steps."""
        n_envs = self.n_envs_per_worker(on_policy)
        return -(-self.collected_frames_per_batch(on_policy) // n_envs) * n_envs
