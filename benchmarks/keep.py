"""Keep a study's results inside the package, where ``benchmarl report --with reference`` looks.

    python benchmarks/keep.py smax outputs/smax --preset paper

A label that the study already has on a task, with this preset, is replaced. The others stay.
"""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

from benchmarl.results.notes import Notes
from benchmarl.results.reader import Run, read_runs
from benchmarl.results.reference import KEPT, KeptRun, Measured, read_kept, study_text
from benchmarl.results.report import tell_apart
from benchmarl.results.rivals import competitive_tasks
from benchmarl.results.scoring import budget_of


def keep(study: Path, folders: Sequence[Path], preset: str) -> list[KeptRun]:
    notes = Notes()
    runs = read_runs([*folders], None, notes)
    tell_apart(runs, notes)
    for run in runs:
        if (run.algorithm, run.task) != run.names_in_file:
            raise SystemExit(f"{run} shares its name with runs of other settings.")
        if run.settings is None or run.fixed_opponents or competitive_tasks([run], ()):
            raise SystemExit(f"{run} has opponents, or no record of its settings.")
        if not run.is_finished and run.diverged_at is None:
            raise SystemExit(f"{run} is unfinished.")
    new = [_kept(run, preset) for run in runs]
    replaced = {(run.task, run.algorithm, run.preset) for run in new}
    old = read_kept(study) if study.exists() else []
    everything = new + [run for run in old if (run.task, run.algorithm, run.preset) not in replaced]
    study.write_text(study_text(everything))
    for line in notes.lines():
        print(line)
    return everything


def _kept(run: Run, preset: str) -> KeptRun:
    settings = run.settings or {}
    return KeptRun(
        task=run.task,
        algorithm=run.algorithm,
        seed=run.seed,
        preset=preset,
        learns=run.learns,
        actions=run.actions,
        headline=run.headline,
        budget=int(budget_of(run)),
        diverged_at=run.diverged_at,
        task_settings={key: one for key, one in settings.items() if key.startswith("task.")},
        frames=[*map(int, run.frames)],
        metrics={one.metric: _measured(one) for one in (run, run.on_headline) if one},
    )


def _measured(run: Run) -> Measured:
    return Measured(
        means=[*map(_rounded, run.means)],
        absolute=None if run.absolute is None else _rounded(run.absolute),
        extremes=[_rounded(one) for one in run.extremes if math.isfinite(one)],
    )


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", help="the name of its file")
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--preset", required=True, help="what the runs were trained with")
    given = parser.parse_args()
    study = KEPT / f"{given.study}.json"
    runs = keep(study, given.folders, given.preset)
    print(f"{study} holds {len(runs)} runs in {study.stat().st_size / 1000:.0f} kB.")


if __name__ == "__main__":
    main()
