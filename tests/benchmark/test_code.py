"""An edit of the user's code is a change, unless they declare it harmless."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest

from benchmarl.cli import main
from benchmarl.environments import task_from_env
from tests.benchmark.grids import grid, states
from tests.results.studies import report_on

GAME = """
import numpy as np
from gymnasium import spaces

class Game:
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.zeros(1, "f"), {}

    def step(self, action):
        return np.zeros(1, "f"), %s, True, False, {}
"""
STUDY = """
algorithms: [iql]
tasks: {custom/game: {env: "edited_game:Game"}}
seeds: [0]
model: {num_cells: [4]}
experiment: {max_n_frames: 4, off_policy_collected_frames_per_batch: 4, save_folder: grid,
  off_policy_n_envs_per_worker: 1, off_policy_n_optimizer_steps: 1, off_policy_memory_size: 200,
  evaluation_episodes: 1, render: false}
"""


@pytest.fixture
def pay(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(reward):
        Path("edited_game.py").write_text(GAME % reward)
        shutil.rmtree("__pycache__", ignore_errors=True)
        sys.modules.pop("edited_game", None)
        importlib.invalidate_caches()

    yield write
    sys.modules.pop("edited_game", None)


def games(*seeds):
    return grid(tasks=[task_from_env("edited_game:Game")], seeds=seeds, max_n_frames=12)


def test_a_fixed_reward_trains_again_and_only_the_last_edit_can_be_accepted(pay):
    pay("100.0")
    games(0, 1).run_sequential()
    pay("1.0")
    (planned,) = games(0).run(dry_run=True)
    assert "set_aside/: the code task.edited_game changed" in planned.detail
    assert "--accept-code" in planned.detail
    (fixed,) = games(0).run(threads=1)
    assert (fixed.state, fixed.score) == ("finished", 1)
    games(1).run_sequential()  # it leaves the run that paid 100 in sight

    pay("float(1)")
    accepted = games(0, 1).run(accept_code=True)
    assert [(one.state, one.score) for one in accepted] == [("skipped", 1)] * 2
    assert states(games(0, 1).run(dry_run=True)) == ["skipped"] * 2
    games(2).run_sequential()
    (scores,) = report_on("grid").per_task.values()
    assert [one.value for one in scores.values()] == [1]

    shutil.rmtree(fixed.folder)
    assert states(games(0).run(accept_code=True, dry_run=True)) == ["pending"]


def test_the_flag_brings_back_what_a_launch_without_it_set_aside(pay, capsys):
    Path("study.yaml").write_text(STUDY)
    pay("1.0")
    main(["benchmark", "study.yaml"])
    (first,) = Path("grid").glob("iql*")
    pay("float(1)")
    main(["benchmark", "study.yaml"])
    (second,) = Path("grid").glob("iql*")
    shutil.rmtree(second)  # as if it had been stopped at once
    assert "differs from the launcher's" not in capsys.readouterr().err
    main(["benchmark", "study.yaml", "--accept-code"])
    assert "1 skipped." in capsys.readouterr().out
    assert list(Path("grid").glob("iql*")) == [first]


def test_run_sequential_accepts_an_edit_too(pay):
    pay("1.0")
    games(0).run_sequential()
    pay("float(1)")
    games(0).run_sequential(accept_code=True)
    assert len(list(Path("grid").glob("*/*.json"))) == 1
    assert states(games(0).run(dry_run=True)) == ["skipped"]


def test_an_edit_during_a_launch_is_named(pay, capsys):
    pay("1.0")
    importlib.import_module("edited_game")
    Path("edited_game.py").write_text(GAME % "2.0")
    games(0).run(threads=1)
    assert "task.edited_game differs from the launcher's" in capsys.readouterr().err
