"""The policy in a checkpoint, rebuilt without an experiment or any of the environment's code."""

import copy
import dataclasses
import functools
import os
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch

from benchmarl._core.names import unknown_name
from benchmarl.algorithms import AlgorithmConfig
from benchmarl.algorithms.parts.inputs import AGENT_ID
from benchmarl.environments.specs import GroupSpec
from benchmarl.errors import CheckpointError, UsageError
from benchmarl.experiment.actor_building import StandIn, build_actor
from benchmarl.experiment.actor_fit import spec_misfit, weights_misfit
from benchmarl.experiment.checkpoint import load_checkpoint, load_newest
from benchmarl.experiment.checks import check_device
from benchmarl.experiment.frozen_actor import FrozenActor
from benchmarl.experiment.policy_probe import Probe, answers_alike
from benchmarl.experiment.policy_record import CLOSING_BEST
from benchmarl.experiment.run_config import RunSettings, read_run_document
from benchmarl.experiment.run_folder import came_with, folder_of
from benchmarl.experiment.stored_recipes import StoredRecipes
from benchmarl.experiment.stored_specs import read_spec
from benchmarl.models import ModelConfig


class StoredPolicy:
    """Holds the policy's weights, and nothing else of the checkpoint.

    Attributes:
        path: the checkpoint.
        folder: its run folder; None for a checkpoint that was copied out.
        frames: how many frames this policy was trained on.
        run_frames: how far its run had got, which is more for a best policy.
        provenance: the run's ``code`` and ``history``. A frozen opponent's copy has neither.
        groups: every group of the task, as the task shows it: without agent ids.
        trained_groups: those that have a policy here.
        extras: each group's ``mask``, ``turn`` and ``neighbour_indices``, where the task has them.
        transforms: the names of whatever may have changed observations or actions between the
            simulator and the policy. An actor expects what came out of them.
    """

    def __init__(
        self,
        path: Path,
        state: Mapping[str, Any],
        which: str,
        device: Any,
        named: str | os.PathLike[str] | None = None,
    ) -> None:
        """`named` is how the user pointed to `path`, such as by a folder around the run's."""
        self.path, self.folder, self.device = path, folder_of(path), torch.device(device)
        try:
            self._read(state, which, came_with(named or path))
        except KeyError as error:
            raise CheckpointError(f"{path} is not a whole checkpoint: it lacks {error}.") from None

    def _read(self, state: Mapping[str, Any], which: str, untrusted: Path) -> None:
        path = self.path
        self.record = _record_in(state, path)
        self.frames, weights = chosen_policy(state, which, path)
        self.run_frames: int = state["state"]["total_frames"]
        self.provenance = {key: state["run"].get(key) for key in ("code", "history")}
        self._weights = _off_the_file(weights)
        self._probes: dict[str, Probe] = copy.deepcopy(state["run"]["probes"])
        self._probed = self._weights
        if self._probes and which != "latest":
            self._probed = _off_the_file(chosen_policy(state, "latest", path)[1])
        self._recipes = StoredRecipes(state["run"]["settings"], self.folder or path, untrusted)
        self.transforms: list[str] = self.record["transforms"]
        described = self.record["groups"]
        self.groups = {name: self._group(name, one) for name, one in described.items()}
        self.trained_groups = [name for name, one in described.items() if one["weights_prefix"]]
        self.extras = {
            name: self._spec({"kind": "Composite", "shape": [len(one["agents"])], "parts": extras})
            for name, one in described.items()
            for extras in [one["extras"]]
        }

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        which: str = "latest",
        device: str | torch.device = "cpu",
        *,
        algorithm_config: AlgorithmConfig | None = None,
        model_config: ModelConfig | None = None,
    ) -> Self:
        """From a run folder or a checkpoint. The configs replace the stored ones."""
        if which not in ("latest", "best"):
            raise UsageError(f"The policy to load is {which!r}, but must be 'latest' or 'best'.")
        try:
            check_device("device", str(device))
        except UsageError as error:
            raise UsageError(str(error).removeprefix("experiment.")) from None
        stored = cls(*checkpoint_at(path), which, device, named=path)
        stored._recipes.replace(algorithm=algorithm_config, model=model_config)
        return stored

    @functools.cached_property
    def settings(self) -> RunSettings:
        """The run's settings. Unlike all else here, this imports and builds the task's class."""
        label = read_run_document(self.folder).get("label") if self.folder else None
        return self._recipes.run_settings(label)

    def weights(self, group: str) -> dict[str, Any]:
        """The state of the run's ``group_policies[group]``."""
        self.check_trained(group)
        return self._of_group(self._weights, group)

    def _of_group(self, weights: Mapping[str, Any], group: str) -> dict[str, Any]:
        prefix = self.record["groups"][group]["weights_prefix"]
        own: Any = OrderedDict(_under(prefix, weights))
        if versions := getattr(weights, "_metadata", None):  # which loading consults
            own._metadata = {"": versions.get(prefix[:-1], {}), **_under(prefix, versions)}
        return own

    def check_trained(self, group: str) -> None:
        if group not in self.groups:
            raise unknown_name("group", group, self.groups)
        if group not in self.trained_groups:
            raise UsageError(
                f"The run did not train group '{group}', so it stores no policy for it. "
                f"It trained {', '.join(map(repr, self.trained_groups))}."
            )

    def actor(
        self, group: str, as_group: GroupSpec | None = None, *, deterministic: bool = True
    ) -> FrozenActor:
        """A new module for a trained group, or for `as_group`, whose name and size may differ."""
        actor = self._built(group, as_group, self.weights(group))
        if group in self._probes:
            latest = self._built(group, None, self._of_group(self._probed, group))
            self.check_acts_alike(latest)
        actor.deterministic = deterministic
        return actor

    def check_acts_alike(self, latest: FrozenActor) -> None:
        """`latest` holds the run's latest weights of its group."""
        probe = self._probes.get(latest.group.name)
        if probe and not answers_alike(latest, probe):
            raise CheckpointError(
                f"The policy of group '{latest.group.name}' in {self.path} acts otherwise than "
                "when it was saved. Use the code and the model that it was trained with."
            )

    def _built(
        self, group: str, as_group: GroupSpec | None, weights: dict[str, Any]
    ) -> FrozenActor:
        recipe = self._recipes.of(group)
        spec, groups, extras = self.groups[group], self.groups, self.extras
        refusal = f"The policy of group '{group}' in {self.path} cannot be rebuilt"
        if as_group is not None:
            refusal = f"The policy of group '{group}' cannot act for group '{as_group.name}'"
            trained, spec = spec, self._as_shown(as_group, like=spec)
            if reason := spec_misfit(trained, spec):
                raise UsageError(f"{refusal}: {reason}.")
            if spec.n_agents != trained.n_agents:
                refusal += f", which has {spec.n_agents} agents and not {trained.n_agents}"
                if recipe.config.agent_id:
                    raise UsageError(f"{refusal}: it observes agent ids.")
                if not recipe.config.share_policy_params:
                    raise UsageError(f"{refusal}: each agent has weights of its own.")
            groups, extras = {spec.name: spec}, {}
        facts = {name: self.record[name] for name in ("max_steps", "continuous_actions")}
        state = self.record["state"] and self._spec(self.record["state"])
        facts |= {"state_spec": state, "seed": self._recipes.seed}
        run = StandIn(recipe, groups, extras, self.device, **facts)
        actor = build_actor(run, spec, set(self.record["unscaled_inputs"]))
        if reason := weights_misfit(weights, actor.policy.state_dict(keep_vars=True)):
            raise UsageError(f"{refusal}: {reason}.")
        actor.load_weights(weights)
        return actor

    def _spec(self, described: Mapping[str, Any]) -> Any:
        return read_spec(described, self.device)

    def _group(self, name: str, one: Mapping[str, Any]) -> GroupSpec:
        observation, action = self._spec(one["observation"]), self._spec(one["action"])
        return GroupSpec(name, tuple(one["agents"]), observation, action, one["has_action_mask"])

    def _as_shown(self, group: GroupSpec, like: GroupSpec) -> GroupSpec:
        """On our device, and without the ids that the group's own run may have added."""
        observation = group.observation.clone().to(self.device)
        if AGENT_ID in set(observation.keys()) - set(like.observation.keys()):
            del observation[AGENT_ID]
        action = group.action.clone().to(self.device)
        return dataclasses.replace(group, observation=observation, action=action)


def checkpoint_at(path: str | os.PathLike[str]) -> tuple[Path, dict[str, Any]]:
    """Its tensors are mapped from the file, so the buffers never enter memory."""
    folder, path = folder_of(Path(path)), Path(path).expanduser()
    if folder is None or path.is_file():
        return path, load_checkpoint(path)
    if newest := load_newest(folder):
        return newest
    read_run_document(folder)  # says so if this is no run at all
    raise CheckpointError(f"{folder} has no checkpoint, so there is no policy to load.")


def _record_in(state: Mapping[str, Any], path: Path) -> dict[str, Any]:
    record = state.get("run", {}).get("policy")
    if record is None:
        raise CheckpointError(f"{path} does not describe its policy. Resume the run to save anew.")
    if "unstored" in record:
        raise CheckpointError(f"{path} could not describe its policy: {record['unstored']}.")
    return record


def chosen_policy(state: Mapping[str, Any], which: str, path: Path) -> tuple[int, dict[str, Any]]:
    if which == "latest":
        return state["state"]["total_frames"], state["collector"]["policy_state_dict"]
    best = state["run"].get(CLOSING_BEST) or state["run"]["evaluator"]["best"]
    if best is None:
        raise CheckpointError(
            f"{path} has no best policy, because the run was not evaluated. Load the latest."
        )
    return best["frames"], best["weights"]


def _off_the_file(weights: dict[str, Any]) -> dict[str, Any]:
    """The file may be replaced or removed."""
    own = copy.copy(weights)
    for name, value in weights.items():
        own[name] = value.detach().clone() if torch.is_tensor(value) else value
    return own


def _under(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {name[len(prefix) :]: one for name, one in named.items() if name.startswith(prefix)}
