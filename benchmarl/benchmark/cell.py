"""One place in a grid, and the run that belongs there."""

import copy
import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarl._core.history import Code
from benchmarl.environments.registry import full_name
from benchmarl.errors import UsageError
from benchmarl.experiment import Callback
from benchmarl.experiment.code_digests import code_digests
from benchmarl.experiment.config import DEVICE_KEYS
from benchmarl.experiment.run_config import RunSettings
from benchmarl.experiment.run_folder import name_stem

LOGS = Path("logs")
MOST_RUNS = 10_000


def check_size(n_algorithms: int, n_tasks: int, n_seeds: int) -> None:
    """Before the cells are made, since a slip such as ``range(10**9)`` would fill the memory."""
    if n_algorithms * n_tasks * n_seeds > MOST_RUNS:
        raise UsageError(
            f"{n_algorithms:,} algorithm(s), {n_tasks:,} task(s) and {n_seeds:,} seeds make more "
            f"than the {MOST_RUNS:,} runs that one launch can hold. Launch them in parts."
        )


@dataclasses.dataclass(eq=False)
class Cell:
    settings: RunSettings
    callbacks: Sequence[Callback] = ()
    job: str | None = None  # the output folder of the Hydra job that it is, if it is one

    @property
    def algorithm(self) -> str:
        return self.settings.algorithm_config.associated_class().__name__.lower()

    @property
    def label(self) -> str:
        """The algorithm's key in the result file."""
        return self.settings.label or self.algorithm

    @functools.cached_property
    def code(self) -> Code:
        """As it was when the launch first looked."""
        try:
            return code_digests(self.settings, self.callbacks)
        except Exception:  # it cannot be imported, which building the pair then says
            return {}

    @property
    def task(self) -> str:
        return full_name(self.settings.task)

    @property
    def place(self) -> dict[str, Any]:
        """What tells its runs from those of every other cell, whatever their settings."""
        place = {"label": self.label, "task": self.task, "seed": self.settings.seed}
        return place if self.job is None else {**place, "job": self.job}

    @property
    def file_name(self) -> str:
        """The digest parts labels that differ only in case, or in what a name cannot hold."""
        digest = hashlib.sha256(json.dumps(self.place).encode()).hexdigest()[:8]
        stem = name_stem([self.label, self.settings.task.name.lower()])
        return f"{stem}_seed{self.settings.seed}_{digest}"

    @property
    def log(self) -> Path:
        """Within the save folder."""
        return LOGS / f"{self.file_name}.log"

    @property
    def budget(self) -> int:
        return self.settings.config.get_max_n_frames(self.settings.algorithm_config.on_policy())

    @property
    def gpu_settings(self) -> list[str]:
        """The names of the experiment's devices that are neither the CPU nor the disk."""
        devices = {key: str(getattr(self.settings.config, key)) for key in DEVICE_KEYS}
        return [key for key, one in devices.items() if not one.startswith(("cpu", "disk"))]

    def with_config(self, **changes: Any) -> RunSettings:
        """Its settings, on copies that a run and its callbacks may assign to."""
        settings = self.settings
        config, task = copy.copy(settings.config), copy.copy(settings.task)
        task.config = copy.copy(task.config)
        for name, value in changes.items():
            setattr(config, name, value)
        algorithm = copy.copy(settings.algorithm_config)
        return dataclasses.replace(settings, config=config, task=task, algorithm_config=algorithm)

    def __str__(self) -> str:
        return f"{self.label} on {self.task}, seed {self.settings.seed}"
