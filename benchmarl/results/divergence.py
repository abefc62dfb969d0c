"""A diverged run counts as the worst on its task, so that no method is ranked on its survivors."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from benchmarl.results.bounds import Bounds
from benchmarl.results.notes import Notes
from benchmarl.results.reader import Run
from benchmarl.results.variants import grouped

_BEFORE_THE_SCORE = (
    "These runs diverged. Each scores its task's lower bound, and stands there in the curves from "
    "then on:"
)
_AFTER_THE_SCORE = "These runs diverged after the common budget, which shows in the curves alone:"


def score_diverged(
    runs: Sequence[Run], scores: Mapping[Run, float], bounds: Mapping[str, Bounds], notes: Notes
) -> dict[Run, float]:
    """Every run's score, given the `scores` of those that have one. It sets diverged runs' `floor`.

    That is the task's lower bound, or a lower score. It is NaN if the task has no value at all.
    """
    for task, same in grouped(runs, lambda run: run.task).items():
        lows = [bounds[task].low] if task in bounds else [run.extremes[0] for run in same]
        known = filter(math.isfinite, [*lows, *(scores[run] for run in same if run in scores)])
        floor = min(known, default=math.nan)
        for run in same:
            if run.diverged_at is not None:
                run.floor = floor
                sentence = _AFTER_THE_SCORE if run in scores else _BEFORE_THE_SCORE
                notes.add(sentence, f"{run}, at frame {run.diverged_at:,.0f}")
    return {run: scores.get(run, run.floor) for run in runs}


def complete_stand_ins(stand_ins: dict[Run, list[Run]]) -> None:
    """A run that diverged before its first evaluation shows no group, yet counts for each."""
    for task, same in grouped(stand_ins, lambda run: run.task).items():
        parts = (part for run in same for part in stand_ins[run] if part.task != task)
        names = dict.fromkeys(part.task for part in parts)
        for run in same:
            if names and run.diverged_at is not None and not run.by_group:
                stand_ins[run] = [dataclasses.replace(run, task=name) for name in names]
