"""A stored run, rebuilt with its simulator to play its latest or its best policy."""

from typing import Any

from benchmarl._core.values import Allowed, checked
from benchmarl.errors import CheckpointError
from benchmarl.experiment import Experiment, fit
from benchmarl.experiment.opponents.pool import freeze
from benchmarl.experiment.run_config import RunSettings
from benchmarl.experiment.stored_policy import StoredPolicy, chosen_policy

POLICY_CHOICES = ("latest", "best")


class ReopenedRun(Experiment):
    """It has no loggers, and never writes to its folder. Close it after use.

    Attributes:
        policy_frames: how many frames the policy that it plays was trained on.
    """

    _evaluates_only = True

    def __init__(self, settings: RunSettings, which: str) -> None:
        self._which = checked("which", which, str, Allowed(choices=POLICY_CHOICES))
        super().__init__(**vars(settings))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if state_dict["run"]["probes"] and not self._has_other_networks(state_dict):
            stored = StoredPolicy(self.checkpoint, state_dict, "latest", "cpu")
            for group in self.losses:
                stored.check_acts_alike(freeze(self, group))
        self.policy_frames, weights = chosen_policy(state_dict, self._which, self.checkpoint)
        self.policy.load_state_dict(weights)

    def _has_other_networks(self, state_dict: dict[str, Any]) -> bool:
        """Whether the user has changed their settings, or the number of agents."""
        run, sections = state_dict["run"], ("model", "algorithm")
        changed = fit.changes(run["settings"], self._settings().describe())
        sizes = {name: len(one["agents"]) for name, one in run["policy"]["groups"].items()}
        is_resized = sizes != {name: len(agents) for name, agents in self.group_map.items()}
        return is_resized or any(key.startswith(sections) for key, *_ in changed)

    def _read_task(self) -> None:
        if (checkpoint := self._persistence.last_checkpoint) is None:
            raise CheckpointError(f"{self.folder_name} has no checkpoint to play yet.")
        self.checkpoint = checkpoint
        super()._read_task()
