"""Refusing, before any long work, a run that cannot succeed."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torchrl.data import Composite, TensorSpec
from torchrl.envs import EnvBase

from benchmarl._core.environment_text import refuse_withheld
from benchmarl._core.names import require_extra
from benchmarl._core.settings import is_ours
from benchmarl._core.values import Allowed, checked
from benchmarl.algorithms import AlgorithmConfig, algorithm_config_registry
from benchmarl.algorithms.parts.context import Context
from benchmarl.algorithms.parts.turns import takes_turns
from benchmarl.environments import TaskClass
from benchmarl.environments.registry import defaults_of, full_name
from benchmarl.environments.task_settings import check_task_settings
from benchmarl.errors import UsageError
from benchmarl.experiment.config import DEVICE_KEYS, ExperimentConfig
from benchmarl.experiment.config_coding import record_own_settings
from benchmarl.experiment.sizes import check_sizes, room_on, too_large
from benchmarl.models import ModelConfig


def check_settings(
    task: TaskClass,
    algorithm: AlgorithmConfig,
    model: ModelConfig,
    critic_model: ModelConfig,
    config: ExperimentConfig,
) -> None:
    """The one validation path, whether values came from YAML, the command line or Python."""
    arguments: dict[str, tuple[Any, type]] = {
        "task": (task, TaskClass),
        "algorithm_config": (algorithm, AlgorithmConfig),
        "model_config": (model, ModelConfig),
        "critic_model_config": (critic_model, ModelConfig),
        "config": (config, ExperimentConfig),
    }
    for name, (value, kind) in arguments.items():
        if not isinstance(value, kind):
            raise UsageError(f"{name} must be an instance of {kind.__name__}, not {value!r:.80}.")
    refuse_withheld([task.config, algorithm, model, critic_model, config.opponents])
    config.validate(algorithm._is_wholly_on_policy())
    algorithm._check("algorithm")
    model._check("model")
    critic_model._check("critic_model")
    if config.restore_file is None:
        model._refuse_unread_inputs("model")
        if algorithm.has_critic():
            critic_model._refuse_unread_inputs("critic_model")
    check_task_settings(defaults_of(task), task.config, type(task))
    parts = {"algorithm": algorithm, "model": model, "critic_model": critic_model}
    known = task.config if is_ours(type(task)) and defaults_of(task) else {}
    check_sizes({"experiment": config, **parts, "task": known})
    for key in DEVICE_KEYS:
        check_device(key, getattr(config, key))
    _check_adam_arguments(config.adam_extra_kwargs)
    _check_warm_start(config)
    record_own_settings(task, algorithm, model, critic_model, config)


def checked_seed(seed: Any) -> int:
    return checked("seed", seed, int, Allowed(at_least=0, at_most=2**63))


def check_loggers_installed(config: ExperimentConfig) -> None:
    for name in set(config.loggers) - {"csv"}:
        require_extra(name, name, f"The {name} logger")
    if "wandb" in config.loggers:
        refuse_withheld([config.project_name, config.wandb_extra_kwargs])


def uses_continuous_actions(
    task: TaskClass, algorithm: AlgorithmConfig, config: ExperimentConfig
) -> bool:
    continuous, discrete = _modes_in_common(task, algorithm)
    if not (continuous or discrete):
        offered = "continuous" if task.supports_continuous_actions() else "discrete"
        able = [
            name
            for name, other in algorithm_config_registry.items()
            if any(_modes_in_common(task, other))
        ]
        raise UsageError(
            f"{algorithm.associated_class().__name__.lower()} cannot act in {full_name(task)}, "
            f"which has only {offered} actions. These can: {', '.join(sorted(able))}."
        )
    return continuous and (config.prefer_continuous_actions or not discrete)


def check_actions(
    algorithm: AlgorithmConfig, action_spec: Composite, groups: Sequence[str] = ()
) -> None:
    """Refuse an action of several parts for a group whose algorithm cannot choose one."""
    for group in groups or action_spec.keys():
        own = algorithm._member(group)
        action = action_spec.get((group, "action"), None)
        if isinstance(action, Composite) and not own.supports_composite_actions():
            registry = algorithm_config_registry.items()
            able = sorted(name for name, other in registry if other.supports_composite_actions())
            raise UsageError(
                f"{own.associated_class().__name__.lower()} cannot act for group '{group}', whose "
                f"action has the parts {', '.join(action.keys())}. These can: {', '.join(able)}."
            )


def check_turns(context: Context, env: EnvBase, model: ModelConfig) -> None:
    in_turns = any(takes_turns(env, one) for one in context.groups)
    teams = [name for name, group in context.learners.items() if group.n_agents > 1]
    if in_turns and any(model._member(name)._links_agents() for name in teams):
        raise UsageError(
            "A turn-based task trains on the mover alone, so a GNN policy would act on inputs "
            "that it is not trained on. Use the MLP."
        )
    if in_turns and context.chunking:
        raise UsageError("A turn-based task cannot be trained with a recurrent model. Use the MLP.")


def check_buffers_fit(context: Context, folder: Path) -> None:
    """Buffers take their memory as they fill, so one that is too large would fail hours in."""
    config = context.config
    kinds = [_buffers_of(context, on_policy=True), _buffers_of(context, on_policy=False)]
    for _, key, device in sorted(kinds, reverse=True):  # the larger one is to blame
        needed = sum(size for size, _, place in kinds if place == device)
        if needed and needed > (room := room_on(device, folder)):
            raise too_large(f"experiment.{key}", getattr(config, key), needed, device, room)
    if len(context.off_policy_groups) == len(context.learners):
        room, device = room_on(config.train_device, folder), config.train_device
        for key in (_batch_key(config, on_policy=False), "off_policy_train_batch_size"):
            if (needed := getattr(config, key) * _frame_bytes(context, on_policy=False)) > room:
                raise too_large(f"experiment.{key}", getattr(config, key), needed, device, room)


def _buffers_of(context: Context, *, on_policy: bool) -> tuple[int, str, str]:
    """For the groups that learn so: their buffers' bytes, the setting to blame, and the device."""
    config = context.config
    if on_policy:
        frames, key = config._frames_per_iteration(True), _batch_key(config, on_policy=True)
    else:
        frames, key = config.off_policy_memory_size, "off_policy_memory_size"
    needed = frames * _frame_bytes(context, on_policy=on_policy)
    if chunking := context.chunking:  # each sequence repeats the steps that warm it up
        needed += needed * chunking.burn_in // chunking.length
        key = "rnn_burn_in" if chunking.burn_in > frames else key
    return needed, key, config.train_device if on_policy else config.buffer_device


def _batch_key(config: ExperimentConfig, *, on_policy: bool) -> str:
    """A batch has at least one step of each copy."""
    by_copies = config.n_envs_per_worker(on_policy) > config.collected_frames_per_batch(on_policy)
    name = "n_envs_per_worker" if by_copies else "collected_frames_per_batch"
    return f"{'on' if on_policy else 'off'}_policy_{name}"


def _frame_bytes(context: Context, *, on_policy: bool) -> int:
    return sum(
        2 * (_bytes(group.observation) + _bytes(context.state_spec))
        + _bytes(group.action)
        + 6 * group.n_agents  # a reward and two flags each
        for name, group in context.learners.items()
        if (name not in context.off_policy_groups) == on_policy
    )


def _modes_in_common(task: TaskClass, algorithm: Any) -> tuple[bool, bool]:
    return (
        task.supports_continuous_actions() and algorithm.supports_continuous_actions(),
        task.supports_discrete_actions() and algorithm.supports_discrete_actions(),
    )


def check_device(key: str, name: str) -> None:
    if key == "buffer_device" and name == "disk":
        return
    try:
        device = torch.device(name)
    except RuntimeError:
        examples = "cpu, cuda or cuda:1" + (", or disk" if key == "buffer_device" else "")
        message = f"experiment.{key} is {name!r}, but must be a device such as {examples}."
        raise UsageError(message) from None
    if device.type not in ("cpu", "cuda"):
        raise UsageError(
            f"experiment.{key} is {name!r}, but only cpu and cuda are supported: "
            "a run cannot save or isolate the random numbers of other devices."
        )
    if not is_available(device):
        raise UsageError(
            f"experiment.{key} is {name!r}, but PyTorch {torch.__version__} finds no such device. "
            "Use cpu, or install a PyTorch build for your GPU."
        )
    if device.type == "cuda":
        torch.cuda.init()  # so that its generators are part of every random stream from the start


def is_available(device: torch.device) -> bool:
    if device.type == "cpu":
        return True
    return device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()


def _check_adam_arguments(arguments: dict[str, Any]) -> None:
    try:
        torch.optim.Adam([torch.zeros(1)], lr=1.0, eps=1.0, **arguments)
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        raise UsageError(f"experiment.adam_extra_kwargs is {arguments}, but: {error}.") from None


def _check_warm_start(config: ExperimentConfig) -> None:
    if config.init_from_groups == []:
        raise UsageError("experiment.init_from_groups is empty. Name a group, or null for all.")
    if config.init_from is None and config.restore_file is None:
        for key, default in (("init_from_policy", "latest"), ("init_from_groups", None)):
            if getattr(config, key) != default:
                raise UsageError(f"experiment.{key} needs experiment.init_from.")


def _bytes(spec: TensorSpec | None) -> int:
    if isinstance(spec, Composite):
        return sum(map(_bytes, spec.values(True, True)))
    return 0 if spec is None else abs(math.prod(spec.shape)) * spec.dtype.itemsize
