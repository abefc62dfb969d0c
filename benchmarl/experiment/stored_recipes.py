"""A checkpoint's settings, decoded part by part, so that a policy imports only what it needs."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarl._core.environment_text import refuse_withheld
from benchmarl._core.settings import is_ours
from benchmarl.algorithms import AlgorithmConfig
from benchmarl.errors import CheckpointError, UsageError
from benchmarl.experiment.actor_building import Recipe
from benchmarl.experiment.config import ExperimentConfig
from benchmarl.experiment.config_coding import _IN_PYTHON, Decoder
from benchmarl.experiment.run_config import RunSettings
from benchmarl.models import ModelConfig

_KINDS: dict[str, Any] = {
    "algorithm": AlgorithmConfig,
    "model": ModelConfig,
    "critic_model": ModelConfig,
    "experiment": ExperimentConfig,
}
_MEMBERS = ("algorithm_configs_map", "model_configs_map")
_ADVICE_TO_RESUME = re.compile(
    rf"{re.escape(_IN_PYTHON)}|Resume it through that script\.|Add \S+=VALUE to the command\."
)


class StoredRecipes:
    def __init__(self, described: Mapping[str, Any], origin: Path, untrusted: Path) -> None:
        self._described, self._origin, self._decoder = described, origin, Decoder(untrusted)
        self._given: dict[str, Any] = {}
        self.seed: int = described["seed"]

    def replace(self, **configs: Any) -> None:
        for section, config in configs.items():
            if config is None:
                continue
            if not isinstance(config, kind := _KINDS[section]):
                raise UsageError(f"{section}_config must be a {kind.__name__}, not {config!r:.80}.")
            self._given[section] = config

    def of(self, group: str) -> Recipe:
        algorithm, model = self._config("algorithm", group), self._config("model", group)
        model.is_critic = False
        algorithm._check("algorithm")
        model._check("model")
        # Built-in algorithms build no critic here, so its classes need not be installed.
        needs_critic = algorithm.has_critic() and not is_ours(algorithm.associated_class())
        critic = copy.deepcopy(model)
        if needs_critic and self._described["critic_model"] != self._described["model"]:
            critic = self._config("critic_model", group)
        critic.is_critic = True
        return Recipe(algorithm, model, critic, self._config("experiment", group))

    def run_settings(self, label: str | None) -> RunSettings:
        try:
            task = self._decoder.task(self._described["task"])
        except UsageError as error:
            raise CheckpointError(f"{self._origin}: {error}") from None
        algorithm, model, critic, config = map(self._config, _KINDS)
        return RunSettings(task, algorithm, model, self.seed, config, critic, label)

    def _config(self, section: str, group: str | None = None) -> Any:
        """A new config. With a `group`, an ensemble gives way to its member."""
        if section in self._given:
            return copy.deepcopy(member_settings(self._given[section], group))
        node = member_settings(self._described[section], group)
        if section == "experiment":
            node = {name: one for name, one in node.items() if _is_needed(name, one, group)}
        try:
            config = self._decoder.config(node, _KINDS[section], section)
            if section != "experiment" and group is not None:
                refuse_withheld(config)
            return config
        except UsageError as error:
            reason = str(error)
            if section in ("algorithm", "model"):
                reason = _ADVICE_TO_RESUME.sub(
                    f"Give it to load_policy as {section}_config.", reason
                )
            raise CheckpointError(f"{self._origin}: {reason}") from None


def member_settings(config: Any, group: str | None) -> Any:
    """Of a config, or of its description."""
    fields = config if isinstance(config, Mapping) else vars(config)
    members: Mapping[Any, Any] = next((fields[name] for name in _MEMBERS if name in fields), {})
    return member_settings(members[group], group) if group in members else config


def _is_needed(name: str, value: Any, group: str | None) -> bool:
    """Of an experiment's setting, for one group's policy or else for the whole run."""
    if name == "opponents":  # a policy is built as if every group learned
        return group is None
    return not _has_unstored(value)  # such as a logger's arguments, which no policy reads


def _has_unstored(node: Any) -> bool:
    if isinstance(node, dict):
        return "$unstored" in node or any(map(_has_unstored, node.values()))
    return isinstance(node, list) and any(map(_has_unstored, node))
