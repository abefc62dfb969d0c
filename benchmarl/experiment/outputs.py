"""Opening a run's logger, and telling it the settings."""

import copy
from typing import Any

from benchmarl._core.secrets import masked
from benchmarl.experiment.logger import Logger

_PARTS = ("experiment", "algorithm", "model", "critic_model", "task")


def open_logger(experiment: Any) -> Logger:
    """An experiment that does not write gets a logger without sinks."""
    config = experiment.config
    if not experiment._writes:
        config = copy.copy(config)
        config.loggers, config.create_json = [], False
    return Logger(
        experiment.name,
        experiment.folder_name,
        config,
        experiment.label or experiment.algorithm_name,
        experiment.environment_name,
        experiment.task_name,
        experiment.model_name,
        experiment.group_map,
        experiment.seed,
        config.project_name,
        config.wandb_extra_kwargs,
    )


def log_settings(experiment: Any) -> None:
    described = masked(experiment._settings().describe())
    experiment.logger.log_hparams(
        **{f"{part}_config": _settings_of(described[part]) for part in _PARTS},
        critic_model_name=experiment.critic_model_name,
        continuous_actions=experiment.continuous_actions,
        on_policy=experiment.on_policy,
        **experiment._persistence.provenance.describe(),
    )


def _settings_of(described: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in described.items() if not str(key).startswith("$")}
