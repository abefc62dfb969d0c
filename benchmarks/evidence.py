"""Train one study of docs/results.md, keep its result files, and print its table.

Finished runs are skipped. The figure in docs/figures is rewritten, and so are the files in
benchmarks/results, or for `reference` and `untuned` their file in benchmarl/results/kept.
"""

import argparse
import copy
import shutil
import tempfile
import warnings
from pathlib import Path

import evidence_tables as tables
import kept_results
from keep import keep
from kept_results import Place, Results
from yardstick import DEFAULT_YARDSTICK, train_study, yardstick_python

from benchmarl.cli import main as benchmarl
from benchmarl.results import make_report
from benchmarl.results.reference import KEPT
from benchmarl.studies import read_study

ROOT = Path(__file__).resolve().parents[1]
STUDY_FILES = {
    "same_curves": ["same_curves"],
    "maddpg_start": ["maddpg_start"],
    "foraging": ["foraging_qmix", "foraging_mappo"],
    "reference": ["reference"],
    "untuned": ["untuned_discrete", "untuned_continuous"],
    "precision": ["precision"],
    "communication": ["communication"],
}
PACKAGED = ("reference", "untuned")
BESIDE_BENCHMARL = ("same_curves", "maddpg_start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDY_FILES)
    parser.add_argument("--workers", default="2")
    parser.add_argument("--outputs", type=Path, default=Path("outputs"), metavar="DIR")
    parser.add_argument("--yardstick", type=Path, default=DEFAULT_YARDSTICK, metavar="VENV")
    parser.add_argument("--no-training", action="store_true", help="use the runs that there are")
    parser.add_argument("--kept", action="store_true", help="use the kept result files")
    parser.add_argument(
        "--only", nargs="+", metavar="ALGORITHM", help="train these, and keep the others' results"
    )
    arguments = parser.parse_args()
    if arguments.only and arguments.study != "reference":
        parser.error("--only serves the reference study")
    name = arguments.study
    if not (arguments.kept or arguments.no_training):
        train(name, arguments)
    runs = (packaged_runs if name in PACKAGED else study_runs)(name, arguments)
    figures = {
        "same_curves": a_panel_per_algorithm,
        "foraging": dict,
        "communication": dict,
        "reference": without_navigations_start,
    }
    if arrange := figures.get(name):
        draw(arrange(runs), ROOT / "docs" / "figures" / f"{name}.png")
    print(getattr(tables, name)(runs))


def study_files(name: str) -> list[Path]:
    return [ROOT / "conf" / "studies" / f"{one}.yaml" for one in STUDY_FILES[name]]


def train(name: str, arguments: argparse.Namespace) -> None:
    place = f"experiment.save_folder={arguments.outputs / name}"
    choice = [f"algorithms={','.join(arguments.only)}"] if arguments.only else []
    for file in study_files(name):
        benchmarl(["benchmark", str(file), place, *choice, "--workers", arguments.workers])
        if name in BESIDE_BENCHMARL:
            theirs = arguments.outputs / f"{name}_yardstick"
            train_study(file, yardstick_python(arguments.yardstick), theirs)


def packaged_runs(name: str, arguments: argparse.Namespace) -> Results:
    """What has been trained replaces its part of the packaged results."""
    kept = KEPT / f"{name}.json"
    if not arguments.kept:
        keep(kept, [arguments.outputs / name], "fast")
    return kept_results.read_packaged(kept)


def study_runs(name: str, arguments: argparse.Namespace) -> Results:
    kept = ROOT / "benchmarks" / "results" / name
    if arguments.kept:
        return kept_results.read_written(kept)
    cells = [cell for file in study_files(name) for cell in read_study(file).cells]
    runs = kept_results.read(arguments.outputs / name, cells)
    if name in BESIDE_BENCHMARL:
        theirs = arguments.outputs / f"{name}_yardstick"
        runs |= kept_results.read(theirs, cells, suffix=tables.THEIRS)
    kept_results.write(runs, kept)
    return runs


def a_panel_per_algorithm(runs: Results) -> Results:
    """The report draws a panel per task and a line per algorithm."""
    return {
        Place(
            f"{place.task}, {place.algorithm.removesuffix(tables.THEIRS)}",
            "BenchMARL 1.5.2" if place.algorithm.endswith(tables.THEIRS) else "This library",
            place.seed,
        ): run
        for place, run in runs.items()
    }


def without_navigations_start(runs: Results) -> Results:
    """Its first evaluations reach -20, which would flatten the rest of the curves."""
    drawn = copy.deepcopy(runs)
    for place, run in drawn.items():
        if place.task == "vmas/navigation" and place.algorithm != "random":
            del run.curve[min(run.curve)]
    return drawn


def draw(runs: Results, picture: Path) -> None:
    # The report's warnings are about scores and few seeds, and only its curves are kept.
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        kept_results.write(runs, Path(scratch))
        make_report(scratch, Path(scratch, "report"), score="final")
        (figure,) = Path(scratch).glob("report/figures/task_curves_by_frames*.png")
        shutil.copy(figure, picture)


if __name__ == "__main__":
    main()
