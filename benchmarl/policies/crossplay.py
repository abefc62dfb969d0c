"""Playing each run's groups against those of the others."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from tqdm import tqdm

from benchmarl._core.module_places import never_importing_from
from benchmarl._core.threads import using_threads
from benchmarl._core.values import Allowed, checked
from benchmarl.errors import UsageError
from benchmarl.experiment.checks import checked_seed
from benchmarl.experiment.frozen_actor import FrozenActor
from benchmarl.experiment.opponents.seat import Seat
from benchmarl.experiment.run_config import CONFIG_FILE
from benchmarl.experiment.run_folder import came_with
from benchmarl.policies.crossplay_arena import Arena
from benchmarl.policies.crossplay_runs import (
    Contender,
    change_task,
    check_factory,
    find_runs,
    open_runs,
)
from benchmarl.policies.reopened import POLICY_CHOICES
from benchmarl.results.crossplay.entrants import (
    Entrant,
    cells,
    named,
    refuse_mismatches,
    refuse_other_settings,
)
from benchmarl.results.crossplay.outcome import Conditions, Crossplay
from benchmarl.results.notes import Notes
from benchmarl.results.output import writable
from benchmarl.results.variants import forget_code

AnyPath = str | os.PathLike[str]
EPISODES = 32


def measure_crossplay(
    runs: AnyPath | Iterable[AnyPath],
    out: AnyPath | None = None,
    *,
    episodes: int = EPISODES,
    which: Literal["latest", "best"] = "latest",
    seed: int = 0,
    sample: bool | None = None,
    accept_code: bool = False,
    task: str | None = None,
    changes: Mapping[str, Any] | None = None,
) -> Crossplay:
    """Play each run's groups against every run's other groups. Whatever is left out is a warning.

    Args:
        runs: run folders, checkpoints, or folders to search for runs.
        out: where to write the matrices and heat maps; None writes nothing.
        episodes: of each match.
        which: each run's last saved policy, or the one with the best evaluation.
        seed: of the episodes, which are the same in every match.
        sample: whether stochastic policies draw their actions; by default as each run evaluates.
        accept_code: pool runs of different code, since no edit changed a result.
        task: the task to take, such as ``"vmas/simple_tag"``, where the runs have several.
        changes: the task's settings for all matches, such as ``{"task.max_steps": 200}``.
    """
    episodes = checked("episodes", episodes, int, Allowed(at_least=1))
    which = checked("which", which, str, Allowed(choices=POLICY_CHOICES))
    sample = None if sample is None else checked("sample", sample, bool, Allowed())
    seed, notes = checked_seed(seed), Notes()
    given = [runs] if isinstance(runs, str | os.PathLike) else runs
    places = find_runs([Path(run).expanduser() for run in given], notes)
    files = [came_with(one) for one in places if one.is_file()]
    with never_importing_from(itertools.chain(files, places, *places.values())):
        contenders = open_runs(places, which, task, notes)
        refuse_mismatches([*contenders])
        refuse_other_settings([change_task(*one, changes or {}) for one in contenders.items()])
        for entrant, contender in contenders.items():
            check_factory(entrant, contender, changes or {})
        if accept_code:
            forget_code([*contenders])
        entrants = named([*contenders], notes)
        first = next(stored for one in entrants if (stored := contenders[one].stored))
        groups = [*first.groups]
        wanted = cells(entrants, groups, notes)
        folder = None if out is None else _outside_runs(Path(out).expanduser())

        with (
            using_threads(first.settings.config.n_threads),
            contextlib.closing(Arena(first, episodes, seed)) as arena,
        ):
            # Cells with the same seating share a match. Whatever is refused is, before the first.
            matches = dict.fromkeys(cell.seats(groups) for cell in wanted)
            seats = _seats(arena, matches, contenders, sample, notes)
            if folder is not None:
                writable(folder)
            played = {
                match: arena.play([seats[place] for place in zip(match, groups, strict=True)])
                for match in tqdm(matches, unit="match", leave=False, disable=None)
            }
    returns = {cell: played[cell.seats(groups)].returns[cell.group] for cell in wanted}
    distinct = {cell: played[cell.seats(groups)].distinct for cell in wanted}
    playing = {one for cell in wanted for one in (cell.row, cell.column)}
    conditions = Conditions(entrants[0].task, episodes, which, seed, sample)
    found = Crossplay(
        [one for one in entrants if one in playing], returns, distinct, conditions, notes
    )
    if folder is not None:
        found._write(folder, [*places])
    for line in notes.lines():
        warnings.warn(line, stacklevel=2)
    return found


def _outside_runs(folder: Path) -> Path:
    """A second JSON file in a run folder would pass for its result file."""
    if (folder / CONFIG_FILE).exists() and (folder / "checkpoints").exists():
        raise UsageError(f"{folder} is a run folder. Write cross-play's files elsewhere.")
    return folder


def _seats(
    arena: Arena,
    matches: Iterable[Sequence[Entrant]],
    contenders: Mapping[Entrant, Contender],
    sample: bool | None,
    notes: Notes,
) -> dict[tuple[Entrant, str], Seat]:
    seats = {}
    for entrant in dict.fromkeys(one for match in matches for one in match):
        _, stored, policies = contenders[entrant]
        for group, trained in policies.items():
            seat = (
                arena.seat(stored, trained, group, sample) if stored else arena.random_seat(group)
            )
            seats[entrant, group] = seat
            if sample and isinstance(seat.player, FrozenActor) and not seat.player.is_stochastic:
                notes.add(
                    "These have no distribution to sample, and act greedily:", entrant.algorithm
                )
    return seats
