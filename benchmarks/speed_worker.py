"""One side of `speed.py`. It runs under either library, through the interface that they share.

It trains at default settings, and plays one whole iteration for each line on standard input.
"""

import sys
import time

from benchmarl.algorithms import algorithm_config_registry
from benchmarl.environments import task_config_registry
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig

REPLY = "seconds:"


class TakeTurns(Callback):
    """From one collected batch to the next is one whole iteration: update, log and collect."""

    started = 0.0

    def on_batch_collected(self, batch: object) -> None:
        print(f"\n{REPLY}{time.perf_counter() - self.started}", flush=True)
        if not sys.stdin.readline():
            raise SystemExit
        self.started = time.perf_counter()


def main(algorithm: str, task: str, folder: str) -> None:
    config = ExperimentConfig.get_from_yaml()
    config.loggers, config.save_folder = ["csv"], folder
    config.evaluation = config.render = False
    Experiment(
        task=task_config_registry[task].get_from_yaml(),
        algorithm_config=algorithm_config_registry[algorithm].get_from_yaml(),
        model_config=MlpConfig.get_from_yaml(),
        critic_model_config=MlpConfig.get_from_yaml(),
        seed=0,
        config=config,
        callbacks=[TakeTurns()],
    ).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
