"""Whether a run's VMAS environments compile their step."""

import warnings
from typing import Any

import torch
from torchrl.envs import VmasWrapper

from benchmarl.environments.vmas.env import StackedVmas
from benchmarl.environments.vmas.separate import SeparateWorlds
from benchmarl.experiment.config import ExperimentConfig

FEWEST_STEPS_TO_COMPILE = 1000  # of all copies at once


def choose_mode(core: Any, config: ExperimentConfig, on_policy: bool, *, explain: bool) -> None:
    """Decides from the config alone. `explain` says why a step that was to compile does not."""
    if not isinstance(core, VmasWrapper):
        return
    wanted = config.compile_env
    if wanted == "auto":
        steps = config.get_max_n_frames(on_policy) // config.n_envs_per_worker(on_policy)
        wanted = (
            steps >= FEWEST_STEPS_TO_COMPILE and torch.device(config.sampling_device).type == "cpu"
        )
    obstacle = _obstacle(core, config) if wanted else None
    if obstacle and explain:
        warnings.warn(f"VMAS steps uncompiled, because {obstacle}.", stacklevel=1)
    if isinstance(core, StackedVmas):
        core.compile_step(bool(wanted) and not obstacle)


def mode_state(core: Any) -> dict[str, Any] | None:
    compiler = core.compiler if isinstance(core, StackedVmas) else None
    return None if compiler is None else compiler.state_dict()


def restore_mode(core: Any, config: ExperimentConfig, state: dict[str, Any] | None) -> None:
    """Under ``auto`` the saved mode holds, whatever the budget has become."""
    if not isinstance(core, StackedVmas):
        return
    if config.compile_env == "auto":
        core.compile_step(state is not None and not _obstacle(core, config))
    if core.compiler is not None and state is not None:
        core.compiler.load_state_dict(state)


def _obstacle(core: Any, config: ExperimentConfig) -> str | None:
    if config.collect_with_grad:
        return "collect_with_grad needs the step's gradients"
    if torch.device(config.sampling_device).type != "cpu":
        return "the compiled step runs only on the CPU"
    if not isinstance(core, StackedVmas):
        return f"the task builds a {type(core).__name__}, not TorchRL's own VmasEnv"
    if isinstance(core._env, SeparateWorlds):
        return "each copy has a world of its own"
    if not core.is_dense:
        return "its actions are one-hot, or the agents of a group differ in their infos"
    return "there is only one environment" if core.batch_size[0] == 1 else None
