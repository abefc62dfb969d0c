"""Whether one group's stored networks serve a run with other settings, and if not, why."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from benchmarl.algorithms.parts.inputs import AGENT_ID
from benchmarl.environments.specs import as_key
from benchmarl.errors import CheckpointError
from benchmarl.experiment import fit
from benchmarl.experiment.actor_fit import spec_misfit, weights_misfit
from benchmarl.experiment.input_transforms import InputTransforms
from benchmarl.experiment.stored_policy import StoredPolicy
from benchmarl.experiment.stored_recipes import member_settings
from benchmarl.experiment.transform_fit import transform_misfit

_OUTPUTS = {"action_value": "action values", "loc": "a Gaussian", "param": "an action"}
_INPUT_SETTINGS = ("experiment.normalize_observations", "experiment.agent_id")
_GAUSSIAN_SETTINGS = ("algorithm.scale_mapping", "algorithm.use_tanh_normal")
_HEAD_SETTINGS = {
    "a Gaussian": _GAUSSIAN_SETTINGS,
    "an action": ("algorithm.use_tanh_mapping",),
    "action values": ("experiment.normalize_rewards", "algorithm.edges"),
}
_RETURN_SETTINGS = ("gamma", "normalize_rewards", "bootstrap_time_limit")
# A run may not change these either, but they say how a critic learns and not what it means.
_TRAINING_SETTINGS = ("n_step", "normalize_advantage", "fixed_alpha", "delay_")


class Transfer:
    """From the group `source` of a stored run to `group` of an experiment that is built."""

    def __init__(
        self,
        stored: StoredPolicy,
        saved: Mapping[str, Any],
        source: str,
        experiment: Any,
        group: str,
    ) -> None:
        self.stored, self.source, self.group = stored, source, group
        self._experiment, self._saved = experiment, saved
        self._spec = experiment.algorithm._context.groups[group]
        self._policy = experiment.group_policies[group]
        then, now = _of_group(saved, source), _of_group(experiment._settings().describe(), group)
        self.changed = {key: fit._change(key, *values) for key, *values in fit.changes(then, now)}

    @property
    def has_action_values(self) -> bool:
        return _outputs(self._policy) == "action values"

    @property
    def is_another_task(self) -> bool:
        return not self.changed.keys().isdisjoint(["task.$task", "task.$name", "task.env"])

    def shape_misfit(self) -> str | None:
        """Why the policy's weights cannot be loaded."""
        built = self._policy.state_dict(keep_vars=True)
        if not (detail := weights_misfit(self.stored.weights(self.source), built)):
            return None
        layout = (*_INPUT_SETTINGS, "experiment.share_policy_params", "model.")
        return (
            self._spec_misfit()
            or self._first_change(lambda key: key.startswith(layout))
            or self._size_misfit()
            or self.changed.get("algorithm.$config")
            or self._first_change(lambda key: key.startswith("algorithm.") and self._is_fixed(key))
            or self._first_change(lambda key: key.startswith("task."))
            or detail
        )

    def meaning_misfit(self) -> str | None:
        """Why the policy's weights, though they can be loaded, would not do what they did."""
        outputs, experiment = _outputs(self._policy), self._experiment
        settings = (*_INPUT_SETTINGS, "model.", *_HEAD_SETTINGS.get(outputs, ()))
        if outputs == "logits" and self._spec.continuous:  # an action of several parts
            settings += _GAUSSIAN_SETTINGS
        if reason := self._spec_misfit() or self._first_change(lambda k: k.startswith(settings)):
            return reason
        if "algorithm.$config" in self.changed:
            before = _outputs(self.stored.actor(self.source).policy)
            if before != outputs:
                return f"it gave {before} and would now give {outputs}"
        transforms = InputTransforms(experiment.test_env, experiment.algorithm)
        if reason := transform_misfit(self.stored, transforms, self.group):
            return reason
        unscaled = set(self.stored.record["unscaled_inputs"]) ^ set(experiment._preparation.skipped)
        if experiment.config.normalize_observations and unscaled:
            return f"only one of the runs standardises {min(unscaled)!r}"
        return None

    def critic_misfit(self) -> str | None:
        """Why the networks beside the policy would value something else."""
        has_critic = self._experiment.algorithm_config._member(self.group).has_critic()

        def matters(key: str) -> bool:
            section, _, name = key.partition(".")
            if section == "algorithm":
                return self._is_fixed(key) and not name.startswith(_TRAINING_SETTINGS)
            if section == "critic_model":
                return has_critic
            return section == "experiment" and name in _RETURN_SETTINGS

        if self.is_another_task:
            return "it values another task's rewards"
        return self.changed.get("algorithm.$config") or self._first_change(matters)

    def _spec_misfit(self) -> str | None:
        observation = self._spec.observation.clone()
        if self._experiment.config.agent_id:
            del observation[AGENT_ID]
        given = dataclasses.replace(self._spec, observation=observation)
        return spec_misfit(self.stored.groups[self.source], given)

    def _size_misfit(self) -> str | None:
        then, now = self.stored.groups[self.source].n_agents, self._spec.n_agents
        if then == now:
            return None
        cause = "the shapes of its weights depend on the group's size"
        if self._saved["experiment"].get("agent_id"):
            cause = "it observes agent ids"
        elif not self._saved["experiment"]["share_policy_params"]:
            cause = "each agent has weights of its own"
        return f"it was trained for {then} agents, not {now}, and {cause}"

    def _is_fixed(self, key: str) -> bool:
        config = self._experiment.algorithm_config._member(self.group)
        return key in fit._fixed_keys(config, "algorithm")

    def _first_change(self, matters: Callable[[str], bool]) -> str | None:
        return next((text for key, text in self.changed.items() if matters(key)), None)


def check_policy_fits(state: Mapping[str, Any], path: Path, experiment: Any) -> None:
    """All that an evaluation needs. A critic or a mixer may have other shapes by now."""
    stored = StoredPolicy(path, state, "latest", "cpu")
    for group in experiment.losses:
        transfer = Transfer(stored, state["run"]["settings"], group, experiment, group)
        if reason := transfer.shape_misfit():
            raise CheckpointError(f"The policy of group '{group}' does not fit, because {reason}.")


def _of_group(described: Mapping[str, Any], group: str) -> dict[str, Any]:
    """A run's settings, in which each ensemble gives way to the group's member."""
    sections = ("algorithm", "model", "critic_model")
    return {
        **described,
        **{section: member_settings(described[section], group) for section in sections},
    }


def _outputs(policy: Any) -> str:
    """What the policy's network stands for."""
    written = {as_key(key)[-1] for key in policy.out_keys}
    return next((words for name, words in _OUTPUTS.items() if name in written), "logits")
