"""What a report makes of a grid's folder."""

from benchmarl.algorithms import IqlConfig, MappoConfig
from benchmarl.benchmark import Variant
from benchmarl.experiment import Callback
from benchmarl.models import MlpConfig
from tests.benchmark.grids import grid, states
from tests.results.studies import noted, report_on


def test_a_critic_splits_a_line_only_if_the_algorithm_has_one():
    for seed, width in enumerate((3, 4)):
        critic = MlpConfig([width])
        both = [Variant(one(), critic_model_config=critic) for one in (IqlConfig, MappoConfig)]
        grid(both, seeds=[seed], max_n_frames=12).run_sequential()
    split = [f"mappo (critic_model.num_cells=[{width}])" for width in (3, 4)]
    assert sorted(report_on("grid").summary) == ["iql", *split]


def test_seeds_with_other_callbacks_are_not_pooled():
    grid(seeds=[0, 1], callbacks=[Callback()], max_n_frames=12).run_sequential()
    assert [*report_on("grid").summary] == ["iql"]
    grid(seeds=[2], max_n_frames=12).run_sequential()
    report = report_on("grid")
    assert noted(report, "different callbacks") == "iql (callbacks)" and len(report.summary) == 2
    assert [*report_on("grid", accept_code=True).summary] == ["iql"]


def test_a_last_evaluation_long_before_the_end_is_named():
    grid(max_n_frames=24).run_sequential()
    grid(seeds=[1], max_n_frames=24, evaluation_interval=1200).run_sequential()
    (stale,) = noted(report_on("grid", score="final"), "trained on").splitlines()
    assert "seed_1" in stale and stale.endswith("12 of 24 frames")
    assert noted(report_on("grid"), "trained on") is None


def test_a_run_that_had_already_passed_its_larger_budget_stays_finished():
    grid(max_n_frames=13).run_sequential()
    assert states(grid(max_n_frames=24).run(extend=True)) == ["finished"]
    assert states(grid(max_n_frames=24).run(dry_run=True)) == ["skipped"]
