"""Learning curves over runs that were evaluated at different points."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmarl.results.bounds import Bounds
from benchmarl.results.estimators import Estimator
from benchmarl.results.reader import Run

AXES = ("frames", "seconds")
_MOST_POINTS = 120

Series = tuple[np.ndarray, np.ndarray]  # a run's places on the axis, and its values there


class Curve(NamedTuple):
    """Four arrays [points]."""

    x: np.ndarray
    value: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray


def task_curve(runs: Sequence[Run], axis: str, estimator: Estimator) -> Curve | None:
    """The mean of the metric over one task's runs; None if none has this axis."""
    if not (series := _series(runs, axis)):
        return None
    grid = _grid(series)
    return Curve(grid, *estimator.mean_curve(_at(grid, series)))


def overall_curve(
    by_task: Mapping[str, Sequence[Run]],
    bounds: Mapping[str, Bounds],
    axis: str,
    estimator: Estimator,
) -> Curve | None:
    """The IQM of the normalised metric; None if some task has no run with this axis."""
    series = {task: _series(runs, axis) for task, runs in by_task.items()}
    if not all(series.values()):
        return None
    grid = _grid([one for of_task in series.values() for one in of_task])
    values = [bounds[task].normalise(_at(grid, of_task)) for task, of_task in series.items()]
    return Curve(grid, *estimator.iqm_curve(values))


def _series(runs: Sequence[Run], axis: str) -> list[Series]:
    series, lost = [], []
    for run in runs:
        places = getattr(run, axis)
        known = np.isfinite(places)
        one = np.maximum.accumulate(places[known]), run.means[known]
        if run.diverged_at is None:
            series += [one] if known.any() else []
        elif np.isfinite(run.floor):
            lost.append(_fallen(one, run.diverged_at if axis == "frames" else 0.0, run.floor))
    is_timed = any(np.isfinite(run.seconds).any() for run in runs)
    return series + lost if axis == "frames" or is_timed else []


def _fallen(series: Series, place: float, floor: float) -> Series:
    """At the `floor` from `place` on, or from just after its last evaluation if that is later."""
    places, values = series
    if not len(places):
        return np.unique([0.0, place]), np.full(1 + (place > 0), floor)
    return np.append(places, max(place, np.nextafter(places[-1], np.inf))), np.append(values, floor)


def _grid(series: Sequence[Series]) -> np.ndarray:
    """From where every run has begun to where the last one ends."""
    start = max(places[0] for places, _ in series)
    grid = np.unique(np.concatenate([places for places, _ in series]))
    grid = grid[grid >= start]
    return grid if len(grid) <= _MOST_POINTS else np.linspace(start, grid[-1], _MOST_POINTS)


def _at(grid: np.ndarray, series: Sequence[Series]) -> np.ndarray:
    """[runs, points]. A run that has ended keeps its last value, so no point loses runs."""
    return np.stack([np.interp(grid, places, values) for places, values in series])
