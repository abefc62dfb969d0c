"""Result files as one document for marl-eval, which takes whatever it is given for alike."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarl.errors import UsageError
from benchmarl.results.notes import Notes
from benchmarl.results.reader import diverged_early, holds_a_run, read_runs, runs_in, runs_of
from benchmarl.results.report import tell_apart
from benchmarl.results.scoring import unequal_chances
from benchmarl.results.side_files import SideFiles

Merged = dict[str, dict[str, dict[str, dict[str, object]]]]  # environment, task, algorithm, seed
_ADVICE = "Use 'benchmarl report', which"


def merge(paths: Iterable[Path], *, skip_others: bool) -> Merged:
    """A file that holds no run is an error, unless it is to `skip_others`."""
    found: dict[tuple[str, ...], object] = {}
    origins: dict[tuple[str, ...], Path] = {}
    for path in {os.path.realpath(path): path for path in paths}.values():
        document = _read(path)
        runs = {names: run for names, run in runs_in(document) if holds_a_run(names, run)}
        has_diverged = len(runs) == 1 and SideFiles(path, Notes()).diverged_at() is not None
        if has_diverged or diverged_early(path, document):
            raise UsageError(f"{path} diverged, and marl-eval cannot score it. {_ADVICE} does.")
        if not (runs or skip_others):
            raise UsageError(f"{path} is not a result file: it holds no evaluation.")
        for names, run in runs.items():
            if names in origins:
                raise UsageError(
                    f"{origins[names]} and {path} both hold {'/'.join(names)}. Move one away, or "
                    "use 'benchmarl report', which keeps runs with different settings apart."
                )
            origins[names], found[names] = path, run
    _refuse_mixtures([path for path in {*origins.values()} if SideFiles(path, Notes()).settings()])
    merged: Merged = {}
    for environment, task, algorithm, seed in sorted(found):  # no number depends on a file's name
        by_algorithm = merged.setdefault(environment, {}).setdefault(task, {})
        by_algorithm.setdefault(algorithm, {})[seed] = found[environment, task, algorithm, seed]
    return merged


def refuse_unlike_scores(document: Mapping[str, object]) -> None:
    """marl-eval ranks the absolute metrics."""
    runs = runs_of(document)
    if lost := [run for run in runs if run.absolute is None]:
        raise UsageError(
            f"{lost[0].algorithm} on {lost[0].task}, {lost[0].seed}, has no absolute metric for "
            f"marl-eval to score. {_ADVICE} shows unfinished and diverged runs."
        )
    if len({run.absolute_is_one_episode for run in runs}) > 1:
        unlike = "BenchMARL 1.x's luckiest episodes against means"
    elif not (unlike := ", ".join(unequal_chances(runs, picks_the_best=True))):
        return
    raise UsageError(
        f"marl-eval would rank unlike scores: {unlike}. {_ADVICE} scores all at a common budget."
    )


def _refuse_mixtures(paths: list[Path]) -> None:
    runs = read_runs(sorted(paths), None, Notes()) if paths else []
    tell_apart(runs, Notes())
    if split := [run for run in runs if (run.algorithm, run.task) != run.names_in_file]:
        raise UsageError(
            f"marl-eval would pool {split[0]} with runs of other settings. {_ADVICE} keeps them "
            "apart."
        )


def _read(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}.") from error
