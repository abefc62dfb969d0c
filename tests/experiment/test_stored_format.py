"""Runs that a release stored must open whole for ever. Never regenerate them; add new ones."""

import json
import shutil

import pytest
import torch
from tensordict import TensorDict
from torchrl.envs import ExplorationType, set_exploration_type

from benchmarl.experiment import Experiment
from benchmarl.experiment.run_config import FORMAT_VERSION
from tests.support import ROOT, results, scalars

STORED = ROOT / "tests" / "stored_runs"


def test_the_current_format_has_a_stored_run():
    assert list(STORED.glob(f"format_{FORMAT_VERSION}/*/config.yaml"))


@pytest.mark.filterwarnings("error:Starting fresh episodes", "error:.*no replay buffer")
@pytest.mark.parametrize(
    "stored", sorted(STORED.glob("*/*/config.yaml")), ids=lambda p: p.parent.name
)
def test_a_stored_run_acts_as_it_did_and_trains_on(stored, tmp_path):
    folder = shutil.copytree(stored.parent, tmp_path / "run")
    history = {key: one for key, one in results(folder).items() if key.startswith("step")}
    expected = json.loads(stored.parent.with_suffix(".expected").read_text())
    experiment = Experiment.reload_from_file(folder, {"max_n_frames": 48})

    observation = torch.tensor(expected["observation"])
    data = TensorDict(agents=TensorDict(observation=observation, batch_size=observation.shape[:1]))
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        output = experiment.policy(data)["agents", expected["output"]]
    torch.testing.assert_close(output, torch.tensor(expected["values"]))
    assert len(experiment.replay_buffers["agents"]) == expected["buffer_length"]

    experiment.run()
    assert history.items() < results(folder).items()
    logged = scalars(folder)
    assert [step for step, _ in logged["counters_iter"]] == [0, 1, 2, 3]
    for name, value in expected["next_iteration"].items():
        assert dict(logged[name])[2] == pytest.approx(value, rel=1e-3, abs=1e-5), name
