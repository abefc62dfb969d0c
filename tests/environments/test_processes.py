"""Simulators that allow one environment in a process, and simulators that crash."""

import os
from pathlib import Path

import pytest

from benchmarl.cli import main
from benchmarl.diagnosis import diagnose, page
from benchmarl.environments import building, task_from_env
from benchmarl.environments.batched.workers import Workers
from benchmarl.environments.custom import isolation
from benchmarl.errors import SimulatorCrash, UsageError
from benchmarl.experiment import Experiment
from tests.environments import shapes
from tests.environments.shapes import MOVES, Fragile, Global, OneServer, Rllib
from tests.simulators import Drift
from tests.support import assert_identical, hooks, make, saved_frames, scalars, train, weights

TWO_ENVS = {"on_policy_n_envs_per_worker": 2, "absolute_episodes": 2}


@pytest.fixture(autouse=True)
def as_in_a_new_process():
    shapes.WORLD.clear()
    isolation.FOUND_TO_SHARE.clear()


@pytest.mark.parametrize(
    ("factory", "kwargs", "is_apart"),
    [
        (Global, {"refuses": True}, True),
        (Global, {"repeatable": False}, True),
        (Rllib, {}, False),
        (Drift, {"repeatable": False}, False),
    ],
)
def test_environments_that_share_state_are_found(factory, kwargs, is_apart):
    assert task_from_env(factory, kwargs=kwargs)._options().one_per_process == is_apart


def test_a_simulator_with_one_world_trains_as_its_twin_without_being_declared(capsys):
    apart = train("ippo", task_from_env(Global), **TWO_ENVS)
    assert capsys.readouterr().out.count("cannot share a process") == 1
    twin = train("ippo", task_from_env(Rllib), **TWO_ENVS)
    assert_identical(weights(apart), weights(twin))
    assert apart.final_return == twin.final_return


def test_a_declared_simulator_is_never_built_twice_in_a_process_nor_in_this_one():
    task = task_from_env(Global, kwargs={"note": "built"}, one_per_process=True)
    train("ippo", task, **TWO_ENVS)
    built = [line.split() for line in Path("built").read_text().splitlines()]
    processes = [process for process, _ in built]
    assert len({*processes, str(os.getpid())}) == len(processes) + 1
    assert len({number for _, number in built[-4:]}) == 4  # those of evaluation and of training


def test_check_sees_the_raw_data_of_an_environment_in_its_own_process(capsys):
    settings = ["task.env=tests.simulators:Overflowing", "task.one_per_process=true"]
    with pytest.raises(SystemExit):
        main(["check", "task=custom", *settings])
    assert "runner_1: observation holds 250, outside [-100, 100]" in capsys.readouterr().out


def test_diagnose_leaves_a_live_runs_servers_alone_and_needs_no_further_ones(monkeypatch):
    monkeypatch.setattr(page, "_figure", lambda *arguments: "")
    vouching, during = {"task.env": "tests.environments.shapes:Global"}, []

    def look(experiment, table, group):
        if experiment.n_iters_performed == 1:
            Path("built").unlink()
            during.append(diagnose(experiment.folder_name, changes=vouching))

    task = task_from_env(Global, kwargs={"note": "built"}, one_per_process=True)
    run = train("ippo", task, callbacks=[hooks(on_train_end=look)], max_n_frames=24, **TWO_ENVS)
    assert "could disturb those that are training" in during[0].notes[-1]
    assert not Path("built").exists()
    assert diagnose(run.folder_name, changes=vouching).random_return > 0
    assert max(int(line.split()[1]) for line in Path("built").read_text().splitlines()) < 4


def test_environments_that_share_a_server_are_refused():
    with pytest.raises(UsageError, match="disturb each other even in separate .*_INSTANCE"):
        make("ippo", task_from_env(OneServer))


def test_parallel_collection_also_evaluates_in_workers_with_the_same_scores(monkeypatch):
    monkeypatch.setattr(building, "usable_cores", lambda: 2)
    here, apart = (
        make("ippo", task_from_env(Drift), parallel_collection=on) for on in (False, True)
    )
    assert isinstance(apart.test_env.envs, Workers)
    assert apart.evaluate() == here.evaluate()
    apart.close()


def crashing(step):
    Path("crash").write_text(str(step))


@pytest.mark.parametrize(("exits", "bootstrap"), [(False, False), (True, False), (False, "never")])
def test_a_crash_cuts_its_episode_with_no_false_end_or_return(exits, bootstrap):
    run = make(
        "ippo",
        task_from_env(Fragile, kwargs={"exits": exits}, one_per_process=exits),
        bootstrap_time_limit=bootstrap,
        max_n_frames=8,
        on_policy_n_envs_per_worker=1,
        on_policy_collected_frames_per_batch=8,
        callbacks=[hooks(on_batch_collected=lambda _, batch: batches.append(batch.clone()[0]))],
    )
    batches = []
    crashing(2)
    with pytest.warns(UserWarning, match="crashed .*(code 11|has gone).* started again"):
        run.run()
    (batch,) = batches
    assert batch["unit", "mask"][:, 0].tolist() == [1, 1, 0, 1, 1, 1, 1, 1]
    for owner in ((), ("unit",)):
        truncated, terminated = (
            batch["next", *owner, flag].reshape(8, -1)[:, 0] for flag in ("truncated", "terminated")
        )
        assert truncated.tolist() == [0, 1, 1, 0, 0, 0, 0, 0]
        assert terminated.tolist() == [0, 0, 0, 0, 0, 0, 1, 0]
    assert scalars(run.folder_name)["collection_reward_episode_reward_min"] == [(0, MOVES)]


def test_an_evaluation_makes_up_for_an_episode_that_a_crash_cut():
    run = make("ippo", task_from_env(Fragile))
    crashing(1)
    with pytest.warns(UserWarning, match="crashed"):
        assert run.evaluate()["return"] == [MOVES] * 2


@pytest.mark.filterwarnings("ignore:The simulator crashed", "ignore:Starting fresh episodes")
@pytest.mark.parametrize("evaluation", [False, True])
def test_a_simulator_that_keeps_crashing_ends_the_run_with_a_checkpoint(evaluation):
    def break_it(*_):
        crashing(1)
        Path("always").touch()

    task = task_from_env(Fragile)
    run = make("iql", task, evaluation=evaluation, callbacks=[hooks(on_train_end=break_it)])
    with pytest.raises(SimulatorCrash, match=r"\A[^\n]*5 times[^\n]*has gone[^\n]*Resume with"):
        run.run()
    assert saved_frames(run.folder_name) == [run.total_frames] == [12 * run.n_iters_performed]
    Path("crash").unlink()
    resumed = Experiment.reload_from_file(run.folder_name, {"task.env": task.config["env"]})
    assert_identical(weights(resumed), weights(run))
    resumed.run()
    assert resumed.total_frames == 48
