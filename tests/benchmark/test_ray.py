"""The Ray backend, on real Ray and on loopback only."""

import os
import pickle
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from benchmarl._core.yaml_files import read_yaml
from benchmarl.errors import UsageError
from tests.benchmark.grids import assert_same_run, grid, states
from tests.support import run_python, saved_frames, train


@pytest.mark.skipif(sys.platform != "linux", reason="finds its processes through /proc")
def test_runs_that_lose_their_worker_resume_and_come_back(tmp_path):
    (tmp_path / "home").mkdir()
    # Nothing else stops Ray from asking for cloud metadata.
    (tmp_path / "home/ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with tempfile.TemporaryDirectory() as short:  # a socket's path must be short
        environment = {
            "HOME": str(tmp_path / "home"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_raylet_start_wait_time_s": "120",
            "RAY_worker_niceness": "0",  # or they starve beside the other tests
            "TMPDIR": short,
        }
        output = run_python(Path(__file__).with_name("on_ray.py"), env=environment)
        assert not list(Path(short).glob("benchmarl_*"))
    statuses = pickle.loads(Path("statuses").read_bytes())
    assert states(statuses) == ["finished"] * 3, output
    assert "seed 0 resumes. Ray lost its worker" in output
    assert "seed 2 resumes. The worker was killed by SIGKILL" in output

    # One run at a time, as the resources demand, and only the lost iteration is repeated.
    assert Path("iterations").read_text().splitlines() == [
        *(f"False 0 {frames}" for frames in (12, 24, 24, 36, 48)),
        *(f"False 1 {frames}" for frames in (12, 24, 36, 48)),
        *(f"True 2 {frames}" for frames in (12, 24, 36, 36, 48)),
    ]
    for status in statuses:
        assert_same_run(status.folder, train("iql", seed=status.seed).folder_name)
        assert saved_frames(status.folder) == [48]
        assert "Final return" in status.log.read_text()


def test_a_ray_of_our_own_is_confined_like_that_one_and_refuses_what_it_lacks(monkeypatch):
    import ray
    from ray._private import ray_constants, services

    calls = []

    def init(**arguments):
        switches = ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
        assert [os.environ[name] for name in switches] == ["0", "0"]
        assert services.resolve_ip_for_localhost("127.0.0.1") == "127.0.0.1"
        assert read_yaml(Path.home() / "ray_bootstrap_config.yaml")["provider"]["type"] == "local"
        calls.append(arguments)

    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda *_: "192.0.2.7")
    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": {"CPU": 8}}])
    monkeypatch.setattr(ray, "shutdown", lambda: calls.append("shutdown"))
    with pytest.raises(UsageError, match="No Ray node has what one run needs"):
        grid().run(backend="ray", resources={"GPU": 1})
    local = {"address": "local", "_node_ip_address": "127.0.0.1", "include_dashboard": False}
    devices = {"num_gpus": torch.cuda.device_count(), "resources": {"TPU": 0}}
    assert calls == [local | devices, "shutdown"]
    assert (Path.home(), os.environ["RAY_USAGE_STATS_ENABLED"]) == (Path.cwd(), "1")
    assert ray_constants.ENABLE_RAY_CLUSTER
