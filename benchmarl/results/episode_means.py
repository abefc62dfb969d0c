"""The mean over a policy's episodes, with an interval that counts only the independent ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarl.results.intervals import margin_of_error

_ROUNDING = 1e-6  # relative: sums of the same float32 rewards in another order
_BEYOND_CHANCE = math.log(1000)


class EpisodeMean(NamedTuple):
    """`margin` is half the width of the 95% interval, and NaN where the values show no spread."""

    mean: float
    margin: float
    episodes: int
    independent: int

    def interval(self) -> str:
        if self.episodes < 2:
            return "needs 2 episodes"
        if math.isnan(self.margin):
            return "none, as all are equal"
        limits = f"{self.mean - self.margin:.4g} to {self.mean + self.margin:.4g}"
        repeats = self.independent < self.episodes
        return f"{limits}, from {self.independent} independent episodes" if repeats else limits


def episode_mean(values: Sequence[float] | np.ndarray) -> EpisodeMean:
    """Of a value for each episode, in the order in which they were played.

    Equal values get no interval: one game played again and again gives them, but so does a rare
    outcome that has not come up yet.
    """
    values = np.asarray(values, np.float64)
    mean, count = float(values.mean()), len(values)
    if are_all_equal(values):
        return EpisodeMean(mean, math.nan, count, 1)
    kept = _without_copies(values)
    return EpisodeMean(mean, margin_of_error(kept), count, len(kept))


def are_all_equal(values: np.ndarray) -> bool:
    return bool(np.ptp(values) <= _ROUNDING * np.abs(values).max())


def _without_copies(values: np.ndarray) -> np.ndarray:
    """A simulator that ignores its seeds plays one episode in all copies, or one round again.

    Repeats that fall at random are draws from few starts, and each of them is information.
    """
    run_starts = np.flatnonzero(np.diff(values)) + 1
    values = _unless_chance(values, values[:: np.gcd.reduce(run_starts)])
    for period in np.flatnonzero(values == values[0])[1:]:
        if values[period:].tobytes() == values[:-period].tobytes():
            return _unless_chance(values, values[:period])
    return values


def _unless_chance(values: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """The `originals`, if independent draws would hardly have repeated them in that pattern."""
    kinds, counts = np.unique(values, return_counts=True)
    surprise = -np.log(counts / len(values))
    of_the_copies = surprise @ counts - surprise[kinds.searchsorted(originals)].sum()
    return originals if of_the_copies > _BEYOND_CHANCE else values
