import collections
import errno
import io
import resource
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from benchmarl.errors import CheckpointError, UsageError
from benchmarl.experiment import Experiment
from benchmarl.models import MlpConfig
from tests.support import (
    assert_identical,
    assert_same_history,
    hooks,
    make,
    results,
    saved_frames,
    scalars,
    short_task,
    train,
    weights,
)

reload = Experiment.reload_from_file


def checkpoint(experiment, frames):
    return experiment.folder_name / "checkpoints" / f"checkpoint_{frames}.pt"


def edit_config(experiment, change):
    path = experiment.folder_name / "config.yaml"
    document = yaml.safe_load(path.read_text())
    change(document)
    path.write_text(yaml.safe_dump(document))


def test_the_newest_checkpoints_are_kept():
    settings = {"checkpoint_interval": 12, "max_n_frames": 120}
    assert saved_frames(train(**settings).folder_name) == [96, 108, 120]
    assert len(saved_frames(train(**settings, keep_checkpoints_num=None).folder_name)) == 10
    assert saved_frames(train(checkpoint_at_end=False).folder_name) == []


def test_a_run_saves_by_the_clock():
    assert make().config.checkpoint_minutes == 15
    experiment = train(checkpoint_minutes=1e-9, checkpoint_at_end=False)
    assert saved_frames(experiment.folder_name) == [24, 36, 48]


def test_a_checkpoint_holds_only_the_filled_part_of_the_buffer():
    sizes = {"off_policy_collected_frames_per_batch": 200, "off_policy_n_envs_per_worker": 20}
    experiment = train(
        "qmix", "vmas/balance", max_n_frames=200, off_policy_memory_size=10**6, **sizes
    )
    path = checkpoint(experiment, 200)
    assert torch.load(path)["buffer_agents"]["rows"]["agents"]["action"].shape == (200, 4)
    assert path.stat().st_size < 1_000_000


def test_the_config_records_versions_and_hardware():
    document = yaml.safe_load((make().folder_name / "config.yaml").read_text())
    assert document["format_version"] == 2
    assert document["versions"]["torch"] == torch.__version__
    assert document["hardware"]["torch_threads"] == torch.get_num_threads()


def test_evaluating_a_stored_run_keeps_its_history():
    experiment = train(checkpoint_interval=24)
    history = results(experiment.folder_name)
    for frames in (24, 48):
        reload(checkpoint(experiment, frames), {"evaluation_episodes": 5}).evaluate()
    assert results(experiment.folder_name) == history


def test_going_back_to_an_older_checkpoint_keeps_the_later_ones_aside():
    experiment = train(checkpoint_interval=12)
    with pytest.warns(UserWarning, match="superseded"):
        reload(checkpoint(experiment, 24), {"max_n_frames": 36, "lr": 0.1}).run()
    assert saved_frames(experiment.folder_name) == [24, 36]
    (aside,) = experiment.folder_name.glob("superseded/*")
    assert {path.name for path in aside.iterdir()} == {
        "checkpoint_36.pt",
        "checkpoint_48.pt",
        "logs.zip",
    }
    assert [step for step, _ in scalars(experiment.folder_name)["counters_iter"]] == [0, 1, 2]
    assert_identical(weights(reload(aside / "checkpoint_48.pt")), weights(experiment))


def test_a_full_disk_leaves_the_previous_checkpoint(monkeypatch):
    real_save = torch.save

    def save_until_full(state, file):
        if isinstance(file, io.BytesIO) or state["state"]["total_frames"] == 12:
            return real_save(state, file)
        file.write(b"half a checkpoint")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", save_until_full)
    experiment = make(checkpoint_interval=12, keep_checkpoints_num=1)
    going_on = pytest.warns(UserWarning, match="Training goes on")
    with going_on, pytest.raises(CheckpointError, match="No space left on device"):
        experiment.run()
    assert list(experiment.folder_name.glob("checkpoints/*")) == [checkpoint(experiment, 12)]
    assert reload(experiment.folder_name).total_frames == 12


@pytest.mark.parametrize("damage", ["truncated", "empty", "flipped"])
def test_a_damaged_checkpoint_is_named_and_skipped(damage):
    experiment, unbroken = train(checkpoint_interval=24), train()
    path = checkpoint(experiment, 48)
    content = path.read_bytes()
    flipped = content[:2000] + bytes([content[2000] ^ 1]) + content[2001:]
    path.write_bytes({"truncated": content[:-500], "empty": b"", "flipped": flipped}[damage])
    with pytest.raises(CheckpointError, match="checkpoint_48.pt is damaged"):
        reload(path)
    with pytest.warns(UserWarning, match="damaged checkpoint_48.pt; using checkpoint_24.pt"):
        resumed = reload(experiment.folder_name)
    resumed.run()
    assert_identical(weights(resumed), weights(unbroken))
    assert_same_history(resumed.folder_name, unbroken.folder_name)


def test_a_run_that_never_saved_starts_again_in_its_folder():
    crashing = make(callbacks=[hooks(on_train_end=lambda run, *_: 1 / (run.total_frames - 36))])
    with pytest.raises(ZeroDivisionError):
        crashing.run()
    with pytest.warns(UserWarning, match="never saved"):
        reload(crashing.folder_name).run()
    assert_same_history(crashing.folder_name, train().folder_name)


def test_a_moved_and_renamed_folder_resumes_where_it_lies(tmp_path):
    experiment = train(max_n_frames=24, save_folder="old")
    moved = Path(shutil.move(experiment.folder_name, tmp_path / "best run (é)"))
    shutil.rmtree("old")
    reload(moved, {"max_n_frames": 48}).run()
    assert not Path("old").exists()
    assert_same_history(moved, train().folder_name)


def test_another_save_folder_gets_the_whole_history_and_the_first_stays():
    experiment = train(max_n_frames=24)
    before = results(experiment.folder_name)
    resumed = train(restore_file=checkpoint(experiment, 24), save_folder="elsewhere")
    assert resumed.folder_name == Path("elsewhere", experiment.name).absolute()
    assert_same_history(resumed.folder_name, train().folder_name)
    assert results(experiment.folder_name) == before


@pytest.mark.skipif(torch.cuda.is_available(), reason="shows what happens without a GPU")
def test_a_run_made_on_a_gpu_resumes_on_the_cpu(monkeypatch):
    # Tag every tensor in the file as a GPU's, as a run on one does.
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        experiment = train("qmix", max_n_frames=24)
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load(checkpoint(experiment, 24))
    devices = dict.fromkeys(["sampling_device", "train_device", "buffer_device"], "cuda")
    edit_config(experiment, lambda document: document["experiment"].update(devices))
    with pytest.warns(UserWarning, match="no cuda here"):
        resumed = reload(experiment.folder_name, {"max_n_frames": 48})
    assert_identical(weights(resumed), weights(experiment))
    resumed.run()
    assert resumed.total_frames == 48


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"algorithm": "vdn"}, "algorithm is 'VdnConfig'"),
        ({"task": "vmas/transport"}, "task is 'TRANSPORT'"),
        ({"task": short_task("vmas/balance", n_agents=3)}, "task.n_agents was 4 and is now 3"),
        ({"model": MlpConfig([9])}, r"model.num_cells is \[9\]"),
        ({"model": MlpConfig([8], activation_class=torch.nn.ReLU)}, "model.activation_class"),
        ({"share_policy_params": False}, "experiment.share_policy_params is False"),
        ({"off_policy_memory_size": 20}, "experiment.off_policy_memory_size is 20"),
        ({"seed": 1}, "seed is 1"),
    ],
)
def test_a_change_that_does_not_fit_is_refused_by_name(change, named):
    settings = {"algorithm": "qmix", "task": "vmas/balance", "evaluation_episodes": 1}
    experiment = train(**settings, max_n_frames=24)
    before = {
        path: path.read_bytes() for path in experiment.folder_name.rglob("*.*") if path.is_file()
    }
    with pytest.raises(CheckpointError, match=named):
        train(**{**settings, **change}, restore_file=experiment.folder_name)
    assert before == {path: path.read_bytes() for path in before}


def test_changes_that_fit_take_effect():
    experiment = train("iql", max_n_frames=24, off_policy_memory_size=20)
    patch = {
        "max_n_frames": 48,
        "lr": 0.5,
        "off_policy_n_envs_per_worker": 2,
        "off_policy_memory_size": 99,
    }
    resumed = reload(experiment.folder_name, patch)
    assert resumed.group_policies["agents"][-1].eps == pytest.approx(0.01)
    with pytest.warns(UserWarning, match="the number of environments changed"):
        resumed.run()
    assert resumed.optimizers["agents"]["loss"].param_groups[0]["lr"] == 0.5
    assert len(resumed.replay_buffers["agents"]) == 20 + 24
    assert reload(experiment.folder_name).config.lr == 0.5
    with pytest.raises(ValueError, match="Did you mean 'max_n_frames'"):
        reload(experiment.folder_name, {"max_n_frame": 1})


def test_a_run_without_its_buffer_says_so():
    experiment = train("iql", max_n_frames=24, exclude_buffer_from_checkpoint=True)
    assert torch.load(checkpoint(experiment, 24))["buffer_agents"] is None
    with pytest.warns(UserWarning, match="no replay buffer"):
        reload(experiment.folder_name, {"max_n_frames": 36}).run()


def test_a_callbacks_state_returns_even_if_it_has_lambdas():
    own = {"array": np.arange(3), "recent": collections.deque([1.5], 4), (1, 2): {np.float32(2)}}
    saving = hooks(on_state_dict=lambda _, state: state.update(own=own, function=lambda: 0))
    with pytest.warns(UserWarning, match="'function'.*saved as None"):
        experiment = train(callbacks=[saving])
    loaded = {}
    reload(
        experiment.folder_name, callbacks=[hooks(on_load_state_dict=lambda _, s: loaded.update(s))]
    )
    assert repr(loaded["own"]) == repr(own)


def test_a_config_that_cannot_be_stored_still_saves_and_restores():
    model = MlpConfig([8], activation_class=lambda: torch.nn.ReLU())
    experiment = train(model=model, max_n_frames=24)
    with pytest.raises(
        CheckpointError, match="model.activation_class was a function.*restore_file"
    ):
        reload(experiment.folder_name)
    assert train(model=model, restore_file=experiment.folder_name).n_iters_performed == 4


def test_a_newer_format_is_refused():
    experiment = train()
    path = checkpoint(experiment, 48)
    torch.save({**torch.load(path), "format_version": 98}, path)
    with pytest.raises(CheckpointError, match="format version 98.*Upgrade"):
        reload(experiment.folder_name)
    edit_config(experiment, lambda document: document.update(format_version=99))
    with pytest.raises(CheckpointError, match="format version 99.*Upgrade"):
        reload(experiment.folder_name)


def test_benchmarls_own_checkpoints_are_refused_plainly(tmp_path):
    path = tmp_path / "old" / "checkpoints" / "checkpoint_100.pt"
    path.parent.mkdir(parents=True)
    torch.save({"state": {"total_frames": 100}}, path)
    (tmp_path / "old" / "config.pkl").write_bytes(b"never read")
    for attempt in (reload, lambda file: make(restore_file=file)):
        with pytest.raises(CheckpointError, match="BenchMARL 1.x"):
            attempt(path)


class LeavesAMark:
    def __init__(self, *args, **kwargs):
        Path("mark").touch()

    def __reduce__(self):
        return LeavesAMark, ()


def test_opening_a_checkpoint_unpickles_no_code():
    experiment = train()
    path = checkpoint(experiment, 48)
    torch.save({**torch.load(path), "extra": LeavesAMark.__new__(LeavesAMark)}, path)
    with pytest.raises(CheckpointError, match="could run code"):
        reload(experiment.folder_name)
    assert not Path("mark").exists()


MARKER = f"{__name__}.LeavesAMark"


@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("algorithm", {"$config": MARKER}),
        ("task", {"$task": MARKER}),
        ("model", {"activation_class": {"$class": MARKER}}),
        ("model", {"activation_class": MARKER}),
        ("model", {"activation_class": "os.getcwd"}),
        ("model", {"$config": "planted.Config"}),
        ("model", {"layer_class": "planted.Layer"}),
    ],
)
def test_a_stored_class_is_checked_before_it_is_called(section, change, monkeypatch):
    experiment = train(max_n_frames=12)
    (experiment.folder_name / "planted.py").write_text("open('mark', 'w').close()")
    monkeypatch.setattr(sys, "path", [*sys.path, str(experiment.folder_name)])
    edit_config(experiment, lambda document: document[section].update(change))
    with pytest.raises(UsageError, match="which is not a|never run"):
        reload(experiment.folder_name)
    assert not Path("mark").exists()


def test_a_stored_name_cannot_point_outside_the_folder():
    experiment = train(max_n_frames=12)
    edit_config(experiment, lambda document: document.update(name="../outside"))
    with pytest.raises(CheckpointError, match="not a file name"):
        reload(experiment.folder_name)


def test_a_run_that_continues_elsewhere_saves_there_before_it_trains():
    source = train(max_n_frames=24)
    with pytest.raises(CheckpointError, match="seed"):
        train(restore_file=source.folder_name, save_folder="elsewhere", seed=3)
    assert not list(Path("elsewhere").glob("*/config.yaml"))
    crash = hooks(on_train_end=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(restore_file=source.folder_name, save_folder="elsewhere", callbacks=[crash])
    reload(Path("elsewhere", source.name)).run()
    assert_same_history(Path("elsewhere", source.name), train().folder_name)


def test_settings_that_fall_back_on_a_restore_are_named_and_delete_nothing():
    source = train(keep_checkpoints_num=None, checkpoint_interval=12, gamma=0.5)
    with pytest.warns(UserWarning, match="experiment.gamma was 0.5 and is now 0.99"):
        train(restore_file=source.folder_name, max_n_frames=60)
    assert saved_frames(source.folder_name) == [12, 24, 36, 48, 60]


def test_evaluating_with_another_seed_or_an_old_object_keeps_the_result_file():
    folder = train(max_n_frames=36).folder_name
    (path,) = folder.glob("*.json")
    before, old = path.read_text(), reload(folder)
    reload(folder, {"seed": 5}).evaluate()
    assert path.read_text() == before
    reload(folder, {"max_n_frames": 96}).run()
    before = path.read_text()
    old.evaluate()
    assert path.read_text() == before


def test_training_goes_on_while_the_disk_is_full_for_logs():
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(experiment, _):
        limit = 30 if experiment.total_frames == 24 else usual[0]
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))

    with pytest.warns(UserWarning, match="Could not write a log"):
        experiment = train(callbacks=[hooks(on_batch_collected=fill_the_disk)])
    assert [step for step, _ in scalars(experiment.folder_name)["timers_total_time"]] == [0, 2, 3]
    assert results(experiment.folder_name) == results(train().folder_name)
