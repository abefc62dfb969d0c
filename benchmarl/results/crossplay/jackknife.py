"""The mean over pairs of runs, whose results are correlated wherever they share a run."""

import math
from collections.abc import Sequence

import numpy as np

from benchmarl.results.bootstrap import Statistic
from benchmarl.results.episode_means import are_all_equal, episode_mean
from benchmarl.results.intervals import margin_of_error


def mean_over_pairs(returns: np.ndarray, pairs: Sequence[tuple[str, str]]) -> Statistic:
    """Of `returns` [pairs, episodes], where every pair of runs played the same episodes.

    The rows' runs, the columns' runs and the episodes are three samples, or two if the runs
    overlap. Leaving out one member at a time gives each sample's share of the variance. The
    shares' t margins add in squares (Banerjee 1961), which stays safe with few runs.
    """
    value, by_pair = float(returns.mean()), returns.mean(axis=1)
    rows, columns = np.array(pairs).T
    samples = [{*rows}, {*columns}] if {*rows}.isdisjoint(columns) else [{*rows, *columns}]
    # One game that is played again and again adds nothing, and one episode alone cannot show that.
    of_episodes = episode_mean(returns.mean(axis=0)).margin
    if are_all_equal(by_pair) or returns.shape[1] < 2:  # nothing shows how the runs vary
        return Statistic(value, math.nan, math.nan)
    margins = [0.0 if math.isnan(of_episodes) else of_episodes]
    for runs in samples:
        kept = [by_pair[(rows != run) & (columns != run)] for run in sorted(runs)]
        if not all(map(len, kept)):  # one run is in every pair, so nothing shows how such runs vary
            return Statistic(value, math.nan, math.nan)
        margins.append((len(runs) - 1) * margin_of_error([one.mean() for one in kept]))
    margin = math.hypot(*margins)
    if are_all_equal(np.array([value, value + margin])):  # such as wins and losses in a cycle
        margin = math.nan
    return Statistic(value, value - margin, value + margin)
