"""The tables of docs/results.md. Intervals are 95% Student-t intervals over the seeds."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from kept_results import Result, Results
from scipy.stats import ttest_ind

from benchmarl.results.intervals import margin_of_error

THEIRS = ", BenchMARL"
GOAL = 0.95
_LIBRARIES = {"BenchMARL 1.5.2": THEIRS, "This library": ""}
_WHOLE_AND_END = {
    "Mean of all evaluations": np.mean,
    "Mean of the last three": lambda means: np.mean(means[-3:]),
}


def same_curves(results: Results) -> str:
    return _side_by_side(results, _WHOLE_AND_END, _LIBRARIES)


def maddpg_start(results: Results) -> str:
    return _side_by_side(results, {"At 60,000 frames": lambda means: means[-1]}, _LIBRARIES)


def precision(results: Results) -> str:
    sides = {"float32": "", "bfloat16": ", bf16"}
    return _side_by_side(results, _WHOLE_AND_END, sides)


def communication(results: Results) -> str:
    sides = {"Channel off": ", silent", "Channel on": ""}
    return _side_by_side(results, _WHOLE_AND_END, sides)


def _side_by_side(
    results: Results, measures: Mapping[str, Callable[..., float]], sides: Mapping[str, str]
) -> str:
    """`sides` gives two headings, each with what its labels add to an algorithm's name."""
    rows = []
    for measure, reduce in measures.items():
        for name in sorted({one.algorithm.partition(",")[0] for one in results}):
            first, second = (
                [reduce(_means(run)) for run in _seeds(results, name + suffix)]
                for suffix in sides.values()
            )
            low, high = ttest_ind(second, first, equal_var=False).confidence_interval()
            gap = f"{np.mean(second) - np.mean(first):+.2f} ({low:+.2f} to {high:+.2f})"
            rows.append([measure, f"`{name}`", _listed(first), _listed(second), gap])
    return _table(["Measure", "Algorithm", *sides, "Difference"], rows)


def foraging(results: Results) -> str:
    rows = []
    for (task, algorithm, seed), run in sorted(results.items()):
        reached = (frames for frames, one in sorted(run.curve.items()) if np.mean(one) >= GOAL)
        first = next((f"{frames:,}" for frames in reached), "never")
        scores = [_listed([_means(run)[-1]]), f"{np.mean(run.absolute or np.nan):.3f}"]
        rows.append([f"`{algorithm}`", f"`{task}`", seed.removeprefix("seed_"), first, *scores])
    heads = ["Algorithm", "Task", "Seed", f"Frames to {GOAL}", "Last evaluation", "Best policy"]
    return _table(heads, rows)


def reference(results: Results) -> str:
    tasks, rows = sorted({place.task for place in results}), []
    for name in {place.algorithm for place in results}:
        budget = _seeds(results, name)[0].budget
        row, scores = [f"`{name}`", f"{budget:,}" if budget else ""], []
        for task in tasks:
            runs = _seeds(results, name, task)
            finals = [np.mean(run.absolute or np.nan) for run in runs]
            mean, margin = np.mean(finals), margin_of_error(finals)
            digits = 1 if abs(mean) > 3 else 2
            row.append(f"{mean:.{digits}f} ± {margin:.{digits}f}")
            scores.append(-mean)
        rows.append((scores, row))
    heads = ["Algorithm", "Frames", *(f"`{task}`" for task in tasks)]
    return _table(heads, [row for _, row in sorted(rows)])


def untuned(results: Results) -> str:
    rows = []
    for task in sorted({place.task for place in results}):
        trained = {place.algorithm for place in results if place.task == task} - {"random"}
        random = np.mean([run.absolute for run in _seeds(results, "random", task)])
        for name in sorted(trained):
            runs = _seeds(results, name, task)
            scores = ", ".join(f"{np.mean(run.absolute or np.nan):.4g}" for run in runs)
            rows.append([f"`{task}`", f"`{name}`", f"{runs[0].budget:,}", scores, f"{random:.3g}"])
    return _table(["Task", "Algorithm", "Frames", "Best policy", "Random"], rows)


def _seeds(results: Results, algorithm: str, task: str | None = None) -> list[Result]:
    places = [one for one in results if one.algorithm == algorithm and task in (None, one.task)]
    return [results[place] for place in sorted(places)]


def _means(run: Result) -> list[float]:
    return [float(np.mean(returns)) for _, returns in sorted(run.curve.items())]


def _listed(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.2f}" for value in values)


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])
