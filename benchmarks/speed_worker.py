"""One side of `speed.py`. It runs under either library, through the interface that they share.

It trains at default settings, and does one iteration or update for each line on standard input.
"""

import sys
import time

from benchmarl.algorithms import algorithm_config_registry
from benchmarl.environments import task_config_registry
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import model_config_registry

REPLY = "seconds:"


class TakeTurns(Callback):
    """Times the work from one firing of a hook to the next."""

    def __init__(self, unit: str) -> None:
        super().__init__()
        self.unit, self.started = unit, 0.0

    def on_batch_collected(self, batch: object) -> None:
        self.pause_after("iteration")  # update, log and collect

    def on_train_step(self, batch: object, group: str) -> None:
        self.pause_after("update")

    def pause_after(self, unit: str) -> None:
        if unit == self.unit:
            print(f"\n{REPLY}{time.perf_counter() - self.started}", flush=True)
            if not sys.stdin.readline():
                raise SystemExit
            self.started = time.perf_counter()


def main(algorithm: str, task: str, model: str, unit: str, folder: str) -> None:
    config = ExperimentConfig.get_from_yaml()
    config.loggers, config.save_folder = ["csv"], folder
    config.evaluation = config.render = False
    Experiment(
        task=task_config_registry[task].get_from_yaml(),
        algorithm_config=algorithm_config_registry[algorithm].get_from_yaml(),
        model_config=model_config_registry[model].get_from_yaml(),
        critic_model_config=model_config_registry[model].get_from_yaml(),
        seed=0,
        config=config,
        callbacks=[TakeTurns(unit)],
    ).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
