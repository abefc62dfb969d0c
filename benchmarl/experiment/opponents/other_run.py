"""A frozen policy from another run, which this run's checkpoints carry along."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensordict import TensorDictBase

from benchmarl._core.names import suggestion
from benchmarl.environments.specs import GroupSpec
from benchmarl.errors import UsageError
from benchmarl.experiment.input_transforms import InputTransforms
from benchmarl.experiment.opponents.setting import PLAYERS, FromRun
from benchmarl.experiment.origins import identity_of
from benchmarl.experiment.stored_policy import StoredPolicy
from benchmarl.experiment.transform_fit import transform_misfit


class RunPlayer:
    """It comes from `saved` if that holds the same choice, and else from the other run."""

    def __init__(
        self,
        group: GroupSpec,
        choice: FromRun,
        key: str,
        experiment: Any,
        saved: Mapping[str, Any] | None,
    ) -> None:
        self._group, self._choice, self._key, self._experiment = group, choice, key, experiment
        self._origin = [choice.player, choice.policy, choice.group or group.name]
        self._unchecked: StoredPolicy | None = None
        if not self.load_state_dict(saved):
            self._take(None)

    def __call__(self, data: TensorDictBase) -> TensorDictBase:
        return self.actor(data)

    def check_transforms(self, now: InputTransforms) -> None:
        """A policy that comes from this run's own checkpoint has been playing behind them."""
        stored, self._unchecked = self._unchecked, None
        if stored and (reason := transform_misfit(stored, now, self._group.name)):
            raise UsageError(f"{self._key}: the policy would act otherwise, because {reason}.")

    def state_dict(self) -> dict[str, Any]:
        return {"origin": self._origin, "checkpoint": self._checkpoint}

    def load_state_dict(self, state: Mapping[str, Any] | None) -> bool:
        """Returns whether the state was this player's."""
        if state is None or state["origin"] != self._origin:
            return False
        self._take(state["checkpoint"])
        return True

    def _take(self, checkpoint: Mapping[str, Any] | None) -> None:
        (path, which, name), experiment = self._origin, self._experiment
        device, deterministic = experiment.config.train_device, self._choice.deterministic
        if checkpoint is None and not Path(path).expanduser().exists():
            hint = suggestion(path, ("random", "self", "past"))
            hint = hint if hint.endswith("?") else "There is no such folder."
            raise UsageError(f"{self._key} is {path!r}, but must be {PLAYERS}. {hint}")
        stored = None
        try:
            if checkpoint is None:
                stored = self._unchecked = StoredPolicy.open(path, which, device)
            else:  # it lies in our own checkpoint, and is trusted no more than that
                own = experiment.config.restore_file or experiment.folder_name
                holder = experiment._persistence.restored_from or Path(own)
                named = own if Path(own).expanduser().exists() else None
                stored = StoredPolicy(holder, checkpoint, "latest", device, named)
            self.actor = stored.actor(name, self._group, deterministic=deterministic)
        except UsageError as error:
            raise type(error)(f"{self._key}: {error}{self._advice(stored, name)}") from None
        self.identity, self._checkpoint = identity_of(stored, name), _reduced(stored, name)

    def _advice(self, stored: StoredPolicy | None, name: str) -> str:
        if stored is None:
            return ""
        if name not in stored.trained_groups:
            return f" Name the run's group with {self._key}.group."
        continuous = stored.record["continuous_actions"]
        if continuous == self._experiment.continuous_actions:
            return ""
        return (
            f" That run had {'continuous' if continuous else 'discrete'} actions. Use an algorithm "
            f"for them, with experiment.prefer_continuous_actions={str(continuous).lower()}."
        )


def _reduced(stored: StoredPolicy, group: str) -> dict[str, Any]:
    """The least of a checkpoint from which `StoredPolicy` rebuilds this group's policy."""
    prefix, weights = stored.record["groups"][group]["weights_prefix"], stored._weights
    for name in [name for name in weights if not name.startswith(prefix)]:
        del weights[name]
    probes = stored._probes if stored._probed is weights else {}  # they are of the latest policy
    return {
        "state": {"total_frames": stored.frames},
        "collector": {"policy_state_dict": weights},
        "run": {"policy": stored.record, "settings": stored._recipes._described, "probes": probes},
    }
