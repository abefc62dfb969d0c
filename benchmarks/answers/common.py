"""Small training runs, and the form of a check."""

import contextlib
import dataclasses
import io
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type

from benchmarl.algorithms import AlgorithmConfig
from benchmarl.environments import TaskClass
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig, ModelConfig

Finding = tuple[str, bool]  # what was found, and whether that is the expected answer


@dataclasses.dataclass
class Check:
    name: str
    expected: str
    run: Callable[[int], Finding]
    quick: bool = True  # whether the tests run it too


def train(
    task: TaskClass,
    algorithm: AlgorithmConfig,
    seed: int,
    model: ModelConfig | None = None,
    **settings: Any,
) -> Experiment:
    """2x32 networks and 15,000 frames, unless the settings say otherwise."""
    usual = {
        "max_n_frames": 15_000,
        "lr": 3e-3,
        "on_policy_collected_frames_per_batch": 1000,
        "on_policy_n_envs_per_worker": 100,
        "on_policy_n_minibatch_iters": 5,
        "on_policy_minibatch_size": 250,
        "off_policy_collected_frames_per_batch": 1000,
        "off_policy_n_envs_per_worker": 100,
        "off_policy_n_optimizer_steps": 40,
        "off_policy_memory_size": 15_000,
        "polyak_tau": 0.05,
    }
    return run(task, algorithm, model or MlpConfig([32, 32]), seed, {**usual, **settings})


def run(
    task: TaskClass,
    algorithm: AlgorithmConfig,
    model: ModelConfig,
    seed: int,
    settings: Mapping[str, object],
    callbacks: Sequence[Callback] = (),
) -> Experiment:
    """A run that prints and keeps nothing."""
    silent: dict[str, Any] = {
        "evaluation": False,
        "evaluation_episodes": 200,
        "checkpoint_at_end": False,
        "loggers": [],
    }
    quiet = io.StringIO()
    with tempfile.TemporaryDirectory() as folder:
        config = ExperimentConfig(**{**silent, **settings}, save_folder=folder)
        experiment = Experiment(task, algorithm, model, seed, config, callbacks=callbacks)
        with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
            experiment.run()
    return experiment


def greedy_rewards(experiment: Experiment) -> Tensor:
    """``[episodes, T, ...]`` rewards of the policy without exploration."""
    env = experiment.test_env
    with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
        return env.rollout(experiment.max_steps, experiment.policy)["next", env.reward_key]


def rounded(values: Tensor) -> list[Any]:
    return values.double().round(decimals=2).tolist()
