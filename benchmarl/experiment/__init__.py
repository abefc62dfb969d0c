"""One training run: an algorithm, a task, a model and a seed."""

from benchmarl.experiment.callback import Callback
from benchmarl.experiment.config import ExperimentConfig
from benchmarl.experiment.experiment import Experiment

__all__ = ["Callback", "Experiment", "ExperimentConfig"]
