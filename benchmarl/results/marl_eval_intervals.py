"""A report's intervals in marl-eval's figures, which offer no choice of them.

Its own are rliable's percentiles, and on one task 1.96 sd / sqrt(10) for any number of seeds.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from types import ModuleType, SimpleNamespace
from typing import TypeVar
from unittest.mock import patch

import numpy as np

from benchmarl.results.estimators import Estimator

Scores = TypeVar("Scores")
Estimates = tuple[dict[str, np.ndarray], dict[str, np.ndarray]]  # values [k] and intervals [2, k]
Evaluations = Mapping[str, Mapping[str, float]]  # by step and metric

_IN_ITS_ORDER = ("median", "iqm", "mean", "optimality_gap")


def intervals_of(
    estimator: Estimator, plotting: ModuleType, function: str
) -> AbstractContextManager[object]:
    """For one call of a `function` of marl-eval's `plotting`. Its scores are [runs, tasks, ...]."""

    def aggregates(scores: np.ndarray) -> np.ndarray:
        found = estimator.aggregates([*scores.T])
        return np.array([found[name] for name in _IN_ITS_ORDER]).T

    def improvement(pair: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return np.array(estimator.improvement([*pair[0].T], [*pair[1].T]))[:, None]

    def curve(scores: np.ndarray) -> np.ndarray:
        return estimator.iqm_curve([*scores.swapaxes(0, 1)])

    def profiles(by_name: Mapping[str, np.ndarray], thresholds: np.ndarray) -> Estimates:
        return _each(by_name, lambda scores: estimator.profile([*scores.T], thresholds))

    def one_task(
        processed_data: Mapping[str, Mapping[str, Mapping[str, Mapping[str, Evaluations]]]],
        metric_name: str,
        metrics_to_normalize: list[str],
        task_name: str,
        environment_name: str,
    ) -> dict[str, object]:
        key = f"mean_{'norm_' if metric_name in metrics_to_normalize else ''}{metric_name}"
        curves: dict[str, object] = {"extra": processed_data["extra"]}
        for name, by_seed in processed_data[environment_name][task_name].items():
            values = [
                [step[key] for label, step in run.items() if "absolute" not in label.lower()]
                for run in by_seed.values()
            ]
            mean, low, high = estimator.mean_curve(np.array([*zip(*values, strict=False)]).T)
            curves[name] = {"mean": mean, "ci": (high - low) / 2}
        return curves

    estimates: dict[str, Callable[..., np.ndarray]] = {
        "aggregate_scores": aggregates,
        "probability_of_improvement": improvement,
        "sample_efficiency_curves": curve,
    }
    library = SimpleNamespace(
        create_performance_profile=profiles,
        get_interval_estimates=lambda by_name, _, reps: _each(by_name, estimates[function]),
    )
    return patch.multiple(plotting, rly=library, get_and_aggregate_data_single_task=one_task)


def _each(by_name: Mapping[str, Scores], estimate: Callable[[Scores], np.ndarray]) -> Estimates:
    found = {name: estimate(scores) for name, scores in by_name.items()}
    values = {name: one[0] for name, one in found.items()}
    return values, {name: one[1:] for name, one in found.items()}
