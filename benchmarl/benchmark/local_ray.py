"""The Ray that a grid starts for itself: on loopback, with a token, and asking nobody outside."""

import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ray
import torch
from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

from benchmarl.benchmark.variables import Variables, with_variables


@contextlib.contextmanager
def local_ray() -> Iterator[Variables]:
    """Yields the user's own values of the environment variables that Ray's processes lack."""
    ensure_token_if_auth_enabled()  # in the real home, since this process keeps it for good
    token = os.environ.get("RAY_AUTH_TOKEN_PATH", str(Path.home() / ".ray" / "auth_token"))
    with tempfile.TemporaryDirectory(prefix="ray_home_") as home, contextlib.ExitStack() as undo:
        # Without this file Ray asks three clouds' metadata servers, even with reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        confined = {
            **dict.fromkeys(("HOME", "USERPROFILE"), home),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_TOKEN_PATH": token,
            "RAY_USAGE_STATS_ENABLED": "0",
            ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",  # or it takes the public address
        }
        # Ray read that last variable when TorchRL imported it.
        undo.callback(
            setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER
        )
        ray_constants.ENABLE_RAY_CLUSTER = False
        with with_variables(confined) as users:
            ray.init(
                address="local",
                _node_ip_address="127.0.0.1",
                include_dashboard=False,
                num_gpus=torch.cuda.device_count(),
                resources={"TPU": 0},  # describing one asks Google's metadata server
            )
        undo.callback(ray.shutdown)
        yield users
