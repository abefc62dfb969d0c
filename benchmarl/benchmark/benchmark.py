"""Every algorithm on every task with every seed."""

import itertools
from collections.abc import Collection, Iterator, Sequence

from benchmarl.algorithms import AlgorithmConfig
from benchmarl.environments import Task, TaskClass
from benchmarl.experiment import Experiment, ExperimentConfig, checks
from benchmarl.models import ModelConfig

__all__ = ["Benchmark"]


class Benchmark:
    def __init__(
        self,
        algorithm_configs: Sequence[AlgorithmConfig],
        model_config: ModelConfig,
        tasks: Sequence[TaskClass | Task],
        seeds: Collection[int],
        experiment_config: ExperimentConfig,
        critic_model_config: ModelConfig | None = None,
    ) -> None:
        self.algorithm_configs, self.tasks, self.seeds = algorithm_configs, tasks, seeds
        self.model_config, self.experiment_config = model_config, experiment_config
        self.critic_model_config = critic_model_config or model_config
        print(f"Benchmark of {self.n_experiments} experiments.")

    @property
    def n_experiments(self) -> int:
        return len(self.algorithm_configs) * len(self.tasks) * len(self.seeds)

    def get_experiments(self) -> Iterator[Experiment]:
        """Builds each when it is asked for: by algorithm, then task, then seed."""
        for algorithm, task, seed in itertools.product(
            self.algorithm_configs, self.tasks, self.seeds
        ):
            yield Experiment(
                task=task,
                algorithm_config=algorithm,
                model_config=self.model_config,
                seed=seed,
                config=self.experiment_config,
                critic_model_config=self.critic_model_config,
            )

    def run_sequential(self) -> None:
        """Check the whole grid, then run it in this process. The first exception ends it."""
        models, config = (self.model_config, self.critic_model_config), self.experiment_config
        for algorithm, member in itertools.product(self.algorithm_configs, self.tasks):
            task = member.get_task() if isinstance(member, Task) else member
            checks.check_settings(task, algorithm, *models, config)
            checks.uses_continuous_actions(task, algorithm, config)
        for seed in self.seeds:
            checks.checked_seed(seed)
        for number, experiment in enumerate(self.get_experiments(), start=1):
            print(f"\nExperiment {number} of {self.n_experiments}: {experiment.name}")
            experiment.run()
