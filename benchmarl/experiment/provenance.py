"""Keeping track of the settings and code that a run's weights were trained under."""

from collections.abc import Mapping
from typing import TypedDict

from benchmarl._core.history import (
    BUDGETS,
    Code,
    Phase,
    SameCode,
    as_accepted,
    changed_keys,
    of_section,
    without_accepted,
)
from benchmarl._core.incidental import NEUTRAL_SETTINGS
from benchmarl._core.migrations import Document, Plain
from benchmarl.experiment import fit
from benchmarl.experiment.opponents.setting import FromPool, choices_in
from benchmarl.experiment.run_config import RunSettings

_SPENT = ("experiment.init_from", "experiment.init_from_policy")  # read only at frame 0
_OF_THE_MEASURE = ("task.", "seed", "experiment.opponents", "experiment.evaluation_deterministic")


class _Saved(TypedDict):
    settings: Document
    code: Code | None
    history: list[Phase]
    began_with: dict[str, Plain]  # the first values of the settings that callbacks have moved


class Provenance:
    """`code` is what runs now. `same_code` are the edits that the user declared harmless."""

    def __init__(self) -> None:
        self.code: Code = {}
        self.same_code: list[SameCode] = []
        self._history: list[Phase] = []
        self._frames = 0
        self._began_with: dict[str, Plain] = {}
        self._trained_settings: Document | None = None
        self._trained_code: Code | None = None

    def describe(self) -> dict[str, object]:
        code = self.code if self._trained_code is None else self._trained_code
        return {"code": code, "history": list(self._history)}

    def state_dict(self, settings: RunSettings) -> dict[str, object]:
        moved = {key: then for key, (then, _) in self._changes(settings).items()}
        return {**self.describe(), "began_with": moved}

    def load(self, saved: _Saved, frames: int) -> None:
        self._frames, self._trained_settings = frames, saved["settings"]
        self._began_with = saved["began_with"]
        self._trained_code = as_accepted(saved["code"], self.same_code)
        self._history = without_accepted(saved["history"], saved["code"], self.same_code)

    def edited(self) -> list[str]:
        return changed_keys(self._trained_code, self.code)

    def task_edited_at(self) -> int:
        """The frame from which on the task's code is today's."""
        earlier = [(phase["until_frame"], phase["code"]) for phase in self._history]
        now = of_section(self.code, "task")
        ends = [
            frame
            for frame, code in [*earlier, (self._frames, self._trained_code)]
            if code is not None and of_section(code, "task") != now
        ]
        return max(ends, default=0)

    def go_on_with(self, settings: RunSettings, also: Mapping[str, Plain]) -> None:
        """Training begins. What differs from before ends a phase; `also` has more old values."""
        ignored = {*NEUTRAL_SETTINGS, *_SPENT, *(() if _follows_the_budget(settings) else BUDGETS)}
        changed = {
            key: then
            for key, (then, _) in self._changes(settings).items()
            if key not in ignored and not key.endswith("$task")
            if settings.algorithm_config.has_critic() or not key.startswith("critic_model")
        }
        changed |= also
        code = self._trained_code if self.edited() else None
        if self._frames and (changed or code is not None):
            self._history.append({"until_frame": self._frames, "settings": changed, "code": code})
        self._trained_settings, self._trained_code = settings.describe(), self.code
        self._began_with = {}

    def changes_to_the_measure(self, settings: RunSettings) -> dict[str, Plain]:
        """The new values of whatever makes a score unlike those of the training."""
        changes = self._changes(settings).items()
        found = {key: now for key, (_, now) in changes if key.startswith(_OF_THE_MEASURE)}
        edited = [key for key in self.edited() if key.startswith("task.")]
        return found | {f"code.{key}": self.code.get(key) for key in edited}

    def _changes(self, settings: RunSettings) -> Mapping[str, tuple[Plain, Plain]]:
        changes = fit.changes(self._trained_settings or {}, settings.describe())
        return {
            key: (then, now) for key, then, now in changes if self._began_with.get(key, then) != now
        }


def _follows_the_budget(settings: RunSettings) -> bool:
    """Whether a schedule spans the budget, so that a run which is extended learns otherwise."""
    config, algorithm = settings.config, settings.algorithm_config
    members = getattr(algorithm, "algorithm_configs_map", {"": algorithm}).values()
    replays = not all(member.on_policy() for member in members)
    anneals_lr = config.lr_points is None and config.lr_schedule != "constant"
    return (
        (anneals_lr and config.lr_schedule_frames is None)
        or (replays and config.exploration_anneal_frames is None)
        or (replays and config.off_policy_prb_beta_end is not None)
        or any(
            getattr(member, "entropy_coef_end", None) is not None
            and not getattr(member, "entropy_anneal_frames", None)
            for member in members
        )
        or any(
            isinstance(choice, FromPool) and choice.snapshot_interval is None
            for choice in choices_in(config.opponents).values()
        )
    )
