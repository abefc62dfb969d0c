"""The small result files in benchmarks/results: a file per task, with rounded returns."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarl.benchmark.cell import Cell
from benchmarl.results.reader import runs_in
from benchmarl.results.reference import read_kept
from benchmarl.results.result_file import ABSOLUTE_METRICS


class Place(NamedTuple):
    task: str
    algorithm: str
    seed: str


@dataclasses.dataclass
class Result:
    curve: dict[int, list[float]]  # the episodes' returns, by frames
    absolute: list[float] | None
    budget: int = 0


Results = dict[Place, Result]


def read(folder: Path, cells: Sequence[Cell], *, suffix: str = "") -> Results:
    """Each cell's finished run. A `suffix` marks BenchMARL's, whose absolute metric is left out."""
    found = {}
    for file in folder.glob("*/*/*.json" if suffix else "*/*.json"):
        (((family, task, algorithm, seed), run),) = runs_in(json.loads(file.read_text()))
        found[Place(f"{family}/{task}", algorithm + suffix, seed)] = run
    results = {}
    for cell in cells:
        place = Place(cell.task, cell.label + suffix, f"seed_{cell.settings.seed}")
        run = found.get(place, {})
        best = run.pop(ABSOLUTE_METRICS, None)
        curve = {step["step_count"]: step["return"] for step in run.values()}
        if not best or (suffix and max(curve) < cell.budget):
            raise SystemExit(f"{folder} has no finished run of {cell}.")
        absolute = None if suffix else best["return"]
        results[place] = Result(curve, absolute)
    return results


def read_written(folder: Path) -> Results:
    results = {}
    for file in folder.glob("*.json"):
        for (family, task, algorithm, seed), run in runs_in(json.loads(file.read_text())):
            best = run.pop(ABSOLUTE_METRICS, {}).get("return")
            curve = {step["step_count"]: step["return"] for step in run.values()}
            results[Place(f"{family}/{task}", algorithm, seed)] = Result(curve, best)
    return results


def read_packaged(study: Path) -> Results:
    """Each evaluation's mean score. A baseline gets a flat curve, as long as the longest run."""
    runs, results = read_kept(study), {}
    ends = [0, max(run.budget for run in runs)]
    for run in runs:
        scores = run.metrics[run.headline]
        points = zip(run.frames, scores.means, strict=True)
        means = dict(points) if run.learns else dict.fromkeys(ends, scores.absolute)
        curve = {frames: [mean] for frames, mean in means.items()}
        place = Place(run.task, run.algorithm, run.seed)
        results[place] = Result(curve, [scores.absolute], run.budget if run.learns else 0)
    return results


def write(results: Results, folder: Path) -> None:
    by_task: dict[str, Any] = defaultdict(lambda: defaultdict(dict))
    for (task, algorithm, seed), result in sorted(results.items()):
        run = by_task[task][algorithm][seed] = {
            f"step_{number}": {"step_count": frames, "return": _rounded(returns)}
            for number, (frames, returns) in enumerate(sorted(result.curve.items()))
        }
        if result.absolute:
            run[ABSOLUTE_METRICS] = {"return": _rounded(result.absolute)}
    folder.mkdir(parents=True, exist_ok=True)
    for task, algorithms in by_task.items():
        family, name = task.split("/")
        text = json.dumps({family: {name: algorithms}}, separators=(",", ":"))
        (folder / f"{name}.json").write_text(text + "\n")


def _rounded(returns: list[float]) -> list[float]:
    return [float(f"{value:.3g}") for value in returns]
