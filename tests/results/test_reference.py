"""A user's runs beside the results that ship with the package, and beside baselines."""

import runpy
from pathlib import Path

import pytest

from benchmarl.errors import UsageError
from benchmarl.results import reference
from tests.results.studies import noted, report_on, rows, write_run, write_scores

keep = runpy.run_path(Path(__file__).parents[2] / "benchmarks/keep.py")["keep"]
THREE = {"task.n_agents": 3}


@pytest.fixture
def kept(monkeypatch):
    """Keeps made-up scores as a study, in place of the package's."""
    monkeypatch.setattr(reference, "KEPT", Path("kept"))
    Path("kept").mkdir()

    def add(study, preset, scores, settings=THREE):
        folder = Path(f"trained_{len([*Path().glob('trained_*')])}")
        write_scores(scores, folder=folder, settings=settings)
        keep(Path(f"kept/{study}.json"), [folder], preset)

    return add


def means(report, task="env/t"):
    return {name: one.value for name, one in report.per_task[task].items()}


def test_the_packaged_results_fit_a_task_at_its_defaults():
    for path in reference.KEPT.glob("*.json"):
        assert path.stat().st_size < 200_000
    theirs = [
        run
        for run in reference.read_kept(reference.KEPT / "reference.json")
        if (run.task, run.algorithm) == ("vmas/balance", "mappo")
    ]
    curve = {frames: [1.0, 2.0] for frames in theirs[0].frames}
    default = {"task.max_steps": 100, "task.n_agents": 4}
    write_run("mappo", "balance", curve=curve, family="vmas", settings=default)
    report = report_on(beside="reference:fast,mappo")
    expected = sum(run.metrics["return"].absolute for run in theirs) / len(theirs)
    assert means(report, "vmas/balance") == {
        "mappo [reference, fast]": pytest.approx(expected),
        "mappo": 1.0,
    }


def test_kept_studies_are_told_apart_and_never_pooled(kept):
    kept("one", "fast", {"a": {"t": [9, 9], "u": [1, 2]}})
    kept("one", "fast", {"a": {"t": [1, 3]}})  # a rerun replaces its line alone
    kept("two", "paper", {"a": {"t": [5, 7]}, "b": {"t": [7, 9]}})
    kept("three", "paper", {"b": {"t": [9, 11]}})
    kept("larger", "paper", {"a": {"t": [50, 70]}}, {"task.n_agents": 8})
    write_scores({"a": {"t": [3, 5]}}, settings=THREE)
    report = report_on(beside="reference")
    assert [*report.per_task] == ["env/t"]
    assert means(report) == {
        "a": 4,
        "a [reference, fast]": 2,
        "a [reference, paper]": 6,
        "b [reference, paper, two]": 8,
        "b [reference, paper, three]": 10,
    }
    assert noted(report, "differ from the reference") == "env/t (task.n_agents is 8 there)"
    assert len(reference.read_kept(Path("kept/one.json"))) == 4
    assert {*means(report_on(beside="reference:paper,a"))} == {"a", "a [reference, paper]"}
    assert len(means(report_on(beside="reference", exclude=["b", "a [reference, fast]"]))) == 2


def test_a_shorter_reference_line_cuts_the_budget_only_if_it_is_named(kept):
    kept("one", "fast", {"short": {"t": [1, 3], "u": [1, 3]}})  # 200 frames
    for task in "tu":
        write_run("long", task, curve={200: [2.0], 400: [4.0]}, folder="long", settings=THREE)
    keep(Path("kept/two.json"), [Path("long")], "fast")
    write_run("mine", "t", score=9.0, curve={200: [5.0], 400: [8.0]}, settings=THREE)
    write_run("mine", "u", settings=THREE)

    report = report_on(beside="reference")
    assert means(report) == {"mine": 8, "long [reference, fast]": 4}  # at 400 frames
    assert means(report, "env/u").keys() == means(report).keys()
    assert noted(report, "fewer frames than your runs") == "short on env/t (200)"
    at_200 = {"mine": 5, "short [reference, fast]": 2}
    assert means(report_on(beside="reference:short")) == at_200
    assert len(means(report_on(beside="reference", score="final"))) == 3


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"task.n_agents": 4}, {}, "No reference run fits.*task.n_agents is 3 there"),
        ({**THREE, "experiment.opponents": {"b": "random"}}, {}, "fixed opponents"),
        (THREE, {"metric": "speed"}, "do not hold 'speed'"),
        (THREE, {"beside": "reference:papr"}, "Did you mean 'paper'"),
        (THREE, {"beside": "references"}, "Did you mean 'reference'"),
    ],
)
def test_what_does_not_fit_is_named(kept, settings, options, message):
    kept("one", "paper", {"a": {"t": [1, 3]}})
    write_run(settings=settings, metrics=["return", "speed"])
    with pytest.raises(UsageError, match=message):
        report_on(**{"beside": "reference", **options})


def test_a_baseline_is_a_flat_line_that_moves_no_budget():
    write_scores({"a": {"t": [4, 6]}}, settings={})
    for seed, score in enumerate([1.0, 2.0]):
        unused = {"learns": False, "experiment.lr": seed}
        write_run("random", seed=seed, score=score, curve={}, settings=unused)
    for score in ("auto", "final"):
        report = report_on(score=score)
        assert means(report) == {"a": 5, "random": 1.5}
        assert noted(report, "no step_<k>") is None
    assert "absolute metric" in str(report_on(out="out"))
    assert "experiment.lr" not in rows("out/runs.csv")[0]
    flat = [row for row in rows("out/task_curves.csv") if row["algorithm"] == "random"]
    assert [(row["x"], row["mean"]) for row in flat] == [("100", "1.5"), ("200", "1.5")]
    assert means(report_on(exclude=["a"], score="final")) == {"random": 1.5}


def test_tuning_trials_are_never_read():
    write_run("a")
    trial = write_run("a", seed=100, score=9.0, folder="runs/tuning")
    (trial.parent / ".tuning").touch()
    for places in (["runs"], ["runs/run_0", trial], ["runs/run_0", trial.parent]):
        assert means(report_on(places)) == {"a": 1}
