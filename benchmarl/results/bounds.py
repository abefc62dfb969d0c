"""The values that normalise to 0 and 1 on each task."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarl._core.names import unknown_name
from benchmarl._core.yaml_files import read_yaml, to_yaml
from benchmarl.errors import UsageError
from benchmarl.results.notes import Notes
from benchmarl.results.reader import Run
from benchmarl.results.result_file import RETURN_NAMES
from benchmarl.results.variants import grouped

FORMAT_VERSION = 1
GivenBounds = Mapping[str, Sequence[float]] | str | os.PathLike[str]


class Bounds(NamedTuple):
    low: float
    high: float

    def normalise(self, values: np.ndarray) -> np.ndarray:
        return (values - self.low) / ((self.high - self.low) or 1.0)


def read_bounds(given: GivenBounds | None, metric: str | None) -> dict[str, Bounds]:
    """From a mapping of task to [low, high], or a YAML file of one."""
    pairs: dict[Any, Any]
    if not isinstance(given, str | os.PathLike):
        pairs = dict(given or {})
    elif not (pairs := read_yaml(given)):
        raise UsageError(f"{given} is empty. It needs lines such as 'vmas/balance: [0, 100]'.")
    if str(pairs.pop("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise UsageError(f"{given} has a format that this release cannot read. Upgrade benchmarl.")
    stated, wanted = pairs.pop("metric", None), metric or "return"
    if stated and stated != wanted and not (stated in RETURN_NAMES and wanted in RETURN_NAMES):
        raise UsageError(f"{given} holds bounds of '{stated}'. Add --metric {stated}.")
    return {str(task): _checked(task, pair) for task, pair in pairs.items()}


def bounds_text(bounds: Mapping[str, Bounds], metric: str) -> str:
    """A file that `read_bounds` reads."""
    pairs = {task: [*pair] for task, pair in bounds.items() if pair.low < pair.high}
    return to_yaml({"format_version": FORMAT_VERSION, "metric": metric, **pairs})


def task_bounds(runs: Sequence[Run], fixed: dict[str, Bounds], notes: Notes) -> dict[str, Bounds]:
    """The fixed bounds, or else the lowest and highest episode of any evaluation of the task."""
    bounds, used, free = {}, set(), []
    for task, same in sorted(grouped(runs, lambda run: run.task).items()):
        plain = task.partition(" (")[0]
        name = next((one for one in (task, plain, plain.partition("/")[2]) if one in fixed), None)
        seen = [one for run in same for one in run.extremes if math.isfinite(one)] or [math.nan]
        bounds[task] = Bounds(min(seen), max(seen)) if name is None else fixed[name]
        if name is None:
            free.append(task)
        used.add(name)
        if bounds[task].low == bounds[task].high:
            sentence = "These tasks have one constant score, which counts as 0 without --bounds:"
            notes.add(sentence, f"{task} ({bounds[task].low:g})")
    if fixed and free:
        if unused := [name for name in fixed if name not in used]:
            raise unknown_name("task in the bounds", unused[0], free)
        notes.add("These tasks have no fixed bounds, so theirs come from the data:", *free)
    return bounds


def _checked(task: Any, pair: Any) -> Bounds:
    try:
        low, high = map(float, () if isinstance(pair, str) else pair)
    except (TypeError, ValueError):
        low = high = math.nan
    if not (math.isfinite(high - low) and low < high):
        raise UsageError(f"The bounds of {task} are {pair!r}, but must be two numbers, low first.")
    return Bounds(low, high)
