"""One environment in which the groups of different runs meet."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from benchmarl._core.randomness import RandomStream, derive_seed
from benchmarl.algorithms.parts.chain import Chain
from benchmarl.environments.specs import read_group_specs
from benchmarl.errors import UsageError
from benchmarl.experiment.checkpoint import load_checkpoint
from benchmarl.experiment.config import DEVICE_KEYS
from benchmarl.experiment.distinct_episodes import count_distinct
from benchmarl.experiment.envs import EnvBuilder, close_env
from benchmarl.experiment.episodes import episode_returns
from benchmarl.experiment.evaluation import Evaluator
from benchmarl.experiment.input_transforms import InputTransforms
from benchmarl.experiment.opponents.scripted import RandomPlayer
from benchmarl.experiment.opponents.seat import Seat
from benchmarl.experiment.rivalry import with_its_groups
from benchmarl.experiment.stored_policy import StoredPolicy
from benchmarl.experiment.transform_fit import transform_misfit


class Match(NamedTuple):
    returns: dict[str, np.ndarray]  # [episodes] of each group
    distinct: int  # episodes


class Arena:
    """Stands in for the experiment of an `Evaluator`, on the CPU. Close it after use.

    Every match has the episodes of a static evaluation with `seed`.
    """

    policy, total_frames = None, 0

    def __init__(self, like: StoredPolicy, episodes: int, seed: int) -> None:
        task = with_its_groups(like.settings.task, load_checkpoint(like.path), cooperative=False)
        config = copy.copy(like.settings.config)
        for key in DEVICE_KEYS:
            setattr(config, key, "cpu")
        self.task, self.config, self.seed, self._episodes = task, config, seed, episodes
        self.on_policy = like.settings.algorithm_config.on_policy()
        envs = EnvBuilder(task, config, continuous=like.record["continuous_actions"], seed=seed)
        with RandomStream(derive_seed(seed, "evaluation env")):
            env = self.test_env = envs.for_evaluation(episodes)
        self.group_map, self.max_steps = task.group_map(env), task.max_steps(env)
        specs = (task.observation_spec(env), task.action_spec(env), task.action_mask_spec(env))
        self._groups = read_group_specs(self.group_map, *specs, torch.device("cpu"))
        self._transforms = InputTransforms(env)
        self._evaluator = Evaluator(self, envs.for_evaluation, {})

    def seat(self, stored: StoredPolicy, trained: str, group: str, sample: bool | None) -> Seat:
        """The policy of the run's group `trained`, for `group`. It may `sample` as its run does."""
        if group not in self._groups:
            raise UsageError(f"The task no longer has the group {group!r} of {stored.path}.")
        if reason := transform_misfit(stored, self._transforms, group):
            raise UsageError(
                f"{stored.path} cannot share an environment with other runs, because {reason}."
            )
        if sample is None:
            sample = not stored.settings.config.evaluation_deterministic_actions
        spec = self._groups[group]
        return Seat(spec, stored.actor(trained, spec, deterministic=not sample))

    def random_seat(self, group: str) -> Seat:
        return Seat(self._groups[group], RandomPlayer(self._groups[group]))

    def play(self, seats: Sequence[Seat]) -> Match:
        with self._evaluator.isolated("static") as seed:
            episodes = self._evaluator.play(seed, self._episodes, policy=Chain(*seats))
        returns = episode_returns(episodes, self.group_map)
        of_groups = {group: returns[f"{group}_return"].double().numpy() for group in self.group_map}
        return Match(of_groups, count_distinct(episodes))

    def close(self) -> None:
        close_env(self.test_env)
