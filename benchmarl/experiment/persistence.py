"""When a run saves, and how it picks up again."""

import math
import shlex
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarl._core import ranks
from benchmarl._core.history import PROCESSES
from benchmarl.errors import CheckpointError
from benchmarl.experiment import fit
from benchmarl.experiment.checkpoint import (
    CHECKPOINTS,
    OTHER_RANKS,
    load_checkpoint,
    load_newest,
    rewrite_checkpoint,
    save_checkpoint,
)
from benchmarl.experiment.checks import check_device
from benchmarl.experiment.finite import check_weights
from benchmarl.experiment.outputs import log_settings
from benchmarl.experiment.policy_record import CLOSING_BEST
from benchmarl.experiment.provenance import Provenance
from benchmarl.experiment.run_config import read_run_document, run_document
from benchmarl.experiment.run_folder import folder_of
from benchmarl.experiment.run_state import RunState


def crossed(before: int, after: int, interval: int) -> bool:
    """Whether a multiple of `interval` lies in ``(before, after]``. 0 means never."""
    return interval > 0 and before // interval < after // interval


def _check_map_location(location: Any) -> None:
    """Or a failure to load would pass for a damaged file."""
    if not callable(location) and location is not None:
        for device in location.values() if isinstance(location, Mapping) else [location]:
            check_device("restore_map_location", str(device))


class Persistence:
    """Knows the checkpoint that a run came from, and the one that it saved last."""

    def __init__(self, experiment: Any) -> None:
        self._experiment, self.state = experiment, RunState(experiment)
        self.last_checkpoint: Path | None = None
        self.restored_from: Path | None = None
        self.pending: dict[str, Any] | None = None  # read, and not yet loaded into the parts
        self._logs: dict[str, Any] | None = None
        self._must_rewind = False
        self._saved_frames: int | None = None
        self._saved_best: dict[str, Any] | None = None
        self._saved_at = time.monotonic()
        self._saved_settings: dict[str, Any] | None = None
        self._saved_processes: int | None = None
        self._spared_until = -1
        self._caveats: list[str] = []
        self.provenance = Provenance()

    def read_checkpoint(self) -> None:
        """Open ``restore_file`` before anything is built, so that a bad one fails at once."""
        config = self._experiment.config
        if config.restore_file is None:
            return
        self.restored_from, self._must_rewind = folder_of(config.restore_file), True
        path, location = Path(config.restore_file).expanduser(), config.restore_map_location
        _check_map_location(location)
        if self.restored_from is None or path.is_file():
            self.last_checkpoint, self.pending = path, load_checkpoint(path, location)
        elif newest := load_newest(self.restored_from, location):
            self.last_checkpoint, self.pending = newest
        else:
            self._caveats.append("The run never saved, so it starts again from its beginning.")
        if self.pending is not None:
            fit.check_settings_fit(self.pending["run"]["settings"], self._experiment._settings())
            self.pending = self._own_part(self.pending)
        if self.restored_from is not None:
            self.provenance.same_code = read_run_document(self.restored_from)["same_code"]
        if self.pending is not None:  # the evaluator is built with what this says of the task
            self.provenance.load(self.pending["run"], self.pending["state"]["total_frames"])

    def _own_part(self, state: dict[str, Any]) -> dict[str, Any]:
        """A data-parallel run saves the other ranks' states inside rank 0's."""
        states = [state, *state.pop(OTHER_RANKS, ())]
        if ranks.count() > len(states):
            raise CheckpointError(
                f"The checkpoint has the episodes and buffers of {len(states)} process(es), "
                f"too few for {ranks.count()}. Resume it with that many."
            )
        self._saved_processes = len(states)
        if ranks.count() < len(states):
            self._caveats.append(
                f"The run had {len(states)} processes and now has {ranks.count()}, so its batches "
                "shrink, and the others' open episodes and buffers are left out."
            )
        return states[ranks.own()]

    def load_what_was_read(self) -> None:
        state, self.pending = self.pending, None
        if state is not None:
            self._experiment.load_state_dict(state)
            own = (self._experiment.folder_name / CHECKPOINTS).resolve()
            if self.last_checkpoint and self.last_checkpoint.resolve().parent == own:
                self._saved_frames = self._experiment.total_frames
                if CLOSING_BEST not in state["run"]:
                    self._saved_best = self._experiment._evaluator._best

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._caveats += self.state.restore(state, self.last_checkpoint)
        self._logs, self._saved_settings = state["run"]["logs"], state["run"]["settings"]
        self.provenance.load(state["run"], state["state"]["total_frames"])
        self._must_rewind = True

    def check_seed(self) -> None:
        seed = self._experiment.seed
        if self._saved_settings is not None and self._saved_settings["seed"] != seed:
            raise CheckpointError(
                f"seed is {seed}, but the checkpoint was trained with "
                f"{self._saved_settings['seed']}. Another seed can only evaluate it."
            )

    def prepare_to_train(self) -> None:
        """Make the folder match the loaded state. Until now, its history was only read."""
        experiment, rewinds = self._experiment, self._must_rewind
        ranks.of_all(None)  # wait, so that no file moves while a rank still reads it
        if edited := self.provenance.edited():
            self._caveats.append(f"The code differs from the checkpoint's: {', '.join(edited)}.")
        shrunk = self._saved_processes not in (None, ranks.count())
        self.provenance.go_on_with(
            experiment._settings(), {PROCESSES: self._saved_processes} if shrunk else {}
        )
        if rewinds and experiment._writes:
            self._rewind()
        # A warm start saves at once, so that a resume never needs the run that it came from.
        if rewinds if experiment.total_frames else experiment.config.init_from is not None:
            self.save()  # unless this is where it was saved
        self._must_rewind = False
        if experiment._writes:
            self.write_config()
            if rewinds:
                log_settings(experiment)
            while self._caveats:
                warnings.warn(self._caveats.pop(0), stacklevel=1)
        self._saved_at = time.monotonic()

    def _rewind(self) -> None:
        experiment = self._experiment
        folder, logger, frames = experiment._folder, experiment.logger, experiment.total_frames
        is_saved_here = self._saved_frames == frames
        last_kept = frames if is_saved_here else frames - 1
        if aside := folder.set_aside_future(
            last_kept, logs_are_ahead=logger._is_ahead_of(self._logs)
        ):
            self._caveats.append(f"What the run wrote after this point is now in {aside}.")
        folder.fetch_logs()
        logger._rewind(self._logs, experiment.n_iters_performed)
        if self._saved_settings is not None:
            if changed := fit.describe_changes(self._saved_settings, experiment._settings()):
                self._caveats.append(f"Settings differ from the checkpoint's: {changed}.")
            kept = self._saved_settings["experiment"]["keep_checkpoints_num"] or math.inf
            if kept > (experiment.config.keep_checkpoints_num or math.inf):
                self._spared_until = frames  # they were saved under a promise to keep them

    def write_config(self, diverged: str | None = None) -> None:
        """`diverged` says why the run cannot go on."""
        experiment = self._experiment
        facts = {
            "actions": "continuous" if experiment.continuous_actions else "discrete",
            "processes": ranks.count(),
            **self.provenance.describe(),
            "same_code": self.provenance.same_code,
        }
        if diverged is not None:
            facts["diverged"] = {"frame": experiment.total_frames, "reason": diverged}
        document = run_document(experiment.name, experiment._settings(), facts)
        experiment._folder.write_config(document)

    def save_if_due(self, frames_before: int) -> None:
        experiment, config = self._experiment, self._experiment.config
        overdue = 0 < config.checkpoint_minutes * 60 <= time.monotonic() - self._saved_at
        is_due = crossed(frames_before, experiment.total_frames, config.checkpoint_interval)
        if ranks.of_first(overdue or is_due):
            try:
                self.save()
            except CheckpointError as error:  # stopping now would lose more than going on
                warnings.warn(f"{error} Training goes on.", stacklevel=1)

    def save(self) -> None:
        experiment, frames = self._experiment, self._experiment.total_frames
        if ranks.of_first(frames == self._saved_frames):
            return
        for group, loss in experiment.losses.items():
            check_weights(group, loss, frames)
        state, keep = experiment.state_dict(), experiment.config.keep_checkpoints_num
        if others := ranks.sent_to_first(state):
            state[OTHER_RANKS] = others
        if ranks.own():
            return
        self.last_checkpoint = save_checkpoint(
            state, experiment.folder_name, frames, keep, self._spared_until
        )
        self._saved_frames, self._saved_at = frames, time.monotonic()
        self._saved_best = experiment._evaluator._best

    def keep_closing_best(self) -> None:
        """Add the best policy to the last checkpoint, if it was found after that was saved.

        The save comes first, so that an evaluation that fails loses no training.
        The policy gets a key of its own, since a resumed run must go on as if it had never ended.
        """
        best = self._experiment._evaluator._best
        path, frames = self.last_checkpoint, self._saved_frames
        if path is None or frames is None or best is None or best is self._saved_best:
            return
        try:
            rewrite_checkpoint(path, lambda old: old | {"run": old["run"] | {CLOSING_BEST: best}})
        except CheckpointError as error:
            warnings.warn(f"{error} The checkpoint lacks the best policy.", stacklevel=1)
        else:
            self._saved_best = best

    def resume_command(self) -> str:
        program = "benchmarl"
        if ranks.count() > 1:
            program = f"torchrun --nproc-per-node {ranks.count()} -m benchmarl.run"
        return f"{program} resume {shlex.quote(str(self._experiment.folder_name))}"
