"""The driver of `test_ray.py`: a launch on its Ray, one on the grid's own, each losing a worker."""

import functools
import os
import pickle
import shutil
from pathlib import Path

import psutil
import ray

from tests.benchmark.grids import Mishaps, dies_of, grid, wait_for
from tests.support import hooks

HERE = Path.cwd()


def lose_the_node():
    """Ray's worker, the training process and the node's disk all go at once."""
    wait_for(lambda: list(HERE.glob("apart/*/grid.yaml")))
    scratch = Path("/proc/self/fd/1").readlink().parents[1]
    assert scratch.name.startswith("benchmarl_")
    actor = psutil.Process().parent().parent()  # beyond the fork server
    assert "ray::Node" in actor.cmdline()[0]
    shutil.rmtree(scratch)
    actor.kill()
    dies_of("SIGKILL")()


def note(experiment, batch):
    is_ours = experiment.folder_name.is_relative_to(HERE / "together")
    assert os.environ["HOME"] == str(HERE / "home")
    with (HERE / "iterations").open("a") as file:
        file.write(f"{is_ours} {experiment.seed} {experiment.total_frames}\n")


def launch(folder, seeds, mishaps, **options):
    callbacks = [hooks(on_batch_collected=note), Mishaps(mishaps)]
    benchmark = grid(
        seeds=seeds,
        callbacks=callbacks,
        save_folder=folder,
        checkpoint_interval=12,
        keep_checkpoints_num=1,
    )
    return benchmark.run(backend="ray", resources={"CPU": 1, "licence": 1}, **options)


if __name__ == "__main__":
    ray.init(
        address="local",
        _node_ip_address="127.0.0.1",
        include_dashboard=False,
        num_gpus=0,
        resources={"TPU": 0, "licence": 1},
        num_cpus=1,
        object_store_memory=100 * 2**20,
    )
    try:
        statuses = launch("apart", [0, 1], {0: (24, lose_the_node)}, shared_disk=False)
        assert ray.is_initialized()
    finally:
        ray.shutdown()
    os.environ["RAY_OVERRIDE_RESOURCES"] = '{"licence": 1}'
    ray.init = functools.partial(ray.init, num_cpus=1, object_store_memory=100 * 2**20)
    statuses += launch("together", [2], {2: (36, dies_of("SIGKILL"))})
    assert not ray.is_initialized()
    Path("statuses").write_bytes(pickle.dumps(statuses))
