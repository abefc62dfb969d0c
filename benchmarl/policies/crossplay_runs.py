"""Opening the runs that cross-play is given, or finds in a folder."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarl._core.environment_text import refuse_withheld
from benchmarl._core.names import unknown_name
from benchmarl.environments.custom import factories
from benchmarl.environments.custom.common import CustomClass
from benchmarl.environments.registry import full_name
from benchmarl.errors import UsageError
from benchmarl.experiment.opponents.setting import SelfPlay, choices_in, roles_in
from benchmarl.experiment.origins import identity_of
from benchmarl.experiment.reloading import apply_change
from benchmarl.experiment.run_config import RunSettings, read_run_document, read_run_settings
from benchmarl.experiment.run_folder import came_with, folder_of
from benchmarl.experiment.stored_policy import StoredPolicy
from benchmarl.results.crossplay.entrants import Entrant
from benchmarl.results.discovery import run_folders
from benchmarl.results.notes import Notes, printable
from benchmarl.results.origins import WARM_START, read_origins
from benchmarl.results.side_files import flat_settings


class Contender(NamedTuple):
    """A run that diverged has no policy left, and so no `stored`."""

    settings: RunSettings
    stored: StoredPolicy | None
    policies: dict[str, str]  # each group that it can play, to the trained group that acts for it


def find_runs(paths: Sequence[Path], notes: Notes) -> dict[Path, list[Path]]:
    """The runs below each path, or else the path itself."""
    return {one: (run_folders(one, notes) if one.is_dir() else []) or [one] for one in paths}


def open_runs(
    paths: Mapping[Path, Sequence[Path]], which: str, task: str | None, notes: Notes
) -> dict[Entrant, Contender]:
    """A run that was named must open. One that was found in a folder may be left out."""
    opened, tasks = dict[Entrant, Contender](), set()
    for path, found in paths.items():
        for run in found:
            try:
                if task is not None:  # a checkpoint takes far longer to open than its settings
                    tasks.add(name := _task_of(run))
                    if name != task:
                        continue
                entrant, contender = _open(run, which)
                opened[entrant] = contender
                if entrant.stopped_at is not None and run.is_dir():
                    _note_unfinished(entrant, contender.settings, notes)
            except UsageError as error:
                if run == path:
                    raise
                notes.add("These runs cannot be played and are left out:", error)
    if task is not None and tasks and task not in tasks:
        raise unknown_name("task", task, sorted(tasks))
    groups = next((one.stored.groups for one in opened.values() if one.stored), None)
    if groups is None:
        places = ", ".join(map(printable, paths)) or "an empty list"
        diverged = ["Those there diverged."] if opened else []
        raise UsageError(" ".join([f"No run to play is in {places}.", *diverged, *notes.lines()]))
    for entrant, (settings, stored, policies) in opened.items():
        roles = roles_in(settings.config.opponents)
        learners = [group for group in groups if roles.get(group, True)]
        policies |= _policies(settings, stored.trained_groups if stored else learners)
        entrant.groups = [*policies]
    return opened


def change_task(entrant: Entrant, contender: Contender, changes: Mapping[str, Any]) -> Entrant:
    """Apply the user's changes. Returns a copy of the entrant with the settings that then hold."""
    settings = contender.settings
    for key, value in changes.items():
        if not str(key).startswith("task."):
            raise UsageError(f"Cross-play can change only the task's settings, and not {key}.")
        apply_change(settings, key, value)
    return dataclasses.replace(entrant, settings=flat_settings(settings.describe()))


def check_factory(entrant: Entrant, contender: Contender, changes: Mapping[str, Any]) -> None:
    """Refuse a secret that the run did not store, and a factory that only the run vouches for."""
    refuse_withheld(contender.settings.task.config)
    if isinstance(task := contender.settings.task, CustomClass):
        factories.check_stored(task.config, Path(entrant.run), passed_again="task.env" in changes)


def _task_of(run: Path) -> str:
    folder = folder_of(run)
    settings = StoredPolicy.open(run).settings if folder is None else read_run_settings(folder)
    return full_name(settings.task)


def _open(run: Path, which: str) -> tuple[Entrant, Contender]:
    """A folder is described by its ``config.yaml``, as in a report, and a checkpoint by itself."""
    folder = folder_of(run)
    document = read_run_document(folder) if folder and run.is_dir() else {}
    if folder and document.get("diverged"):
        settings, stored = read_run_settings(folder, came_with(run)), None
        frames = reached = document["diverged"]["frame"]
        continuous = document["actions"] == "continuous"
    else:
        stored = StoredPolicy.open(run, which)
        settings, frames, reached = stored.settings, stored.frames, stored.run_frames
        continuous = stored.record["continuous_actions"]
        document = document or stored.provenance
    algorithm = settings.algorithm_config
    flat = flat_settings(settings.describe() | {key: document[key] for key in ("code", "history")})
    origins = read_origins(folder) if folder else {}
    for key, weights in origins.items():
        flat[".".join(key.split(".")[:2])] += f" at {weights}"  # a path may have held others
    entrant = Entrant(
        path=run,
        run=str(folder or run.resolve()),
        task=full_name(settings.task),
        algorithm=settings.label or algorithm.associated_class().__name__.lower(),
        seed=settings.seed,
        frames=frames,
        groups=[],
        continuous=continuous,
        settings=flat,
        grid_record={"unused_critic": not algorithm.has_critic()},
        stopped_at=reached if stored and reached < _budget(settings) else None,
        diverged=stored is None,
        weights=frozenset(
            [identity_of(stored, one) for one in stored.trained_groups] if stored else ()
        ),
        faced=frozenset(one for key, one in origins.items() if key != WARM_START),
    )
    return entrant, Contender(settings, stored, {})


def _budget(settings: RunSettings) -> int:
    return settings.config.get_max_n_frames(settings.algorithm_config.on_policy())


def _note_unfinished(entrant: Entrant, settings: RunSettings, notes: Notes) -> None:
    notes.add(
        "These runs last saved before the end of their budget, and play as far as they got:",
        f"{entrant.path}, {entrant.stopped_at:,} of {_budget(settings):,} frames",
    )


def _policies(settings: RunSettings, trained: Sequence[str]) -> dict[str, str]:
    """In self-play, the group that learned also plays the side that its snapshots played."""
    policies = {group: group for group in trained}
    for group, choice in choices_in(settings.config.opponents).items():
        if isinstance(choice, SelfPlay):
            policies[group] = choice.group or trained[0]
    return policies
