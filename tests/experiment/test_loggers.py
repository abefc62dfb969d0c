import json
import sys
from pathlib import Path

import imageio_ffmpeg
import pytest
import torch
from torchrl.record.loggers.common import Logger

from benchmarl.environments import ToyClass
from benchmarl.experiment import Experiment
from tests.support import hooks, make, results, scalars, short_task, train

RETURN = "eval/reward/episode_reward_mean"


class DrawnToy(ToyClass):
    def has_render(self, env):
        return True

    @staticmethod
    def render_callback(experiment, env, data):
        return (env.steps[0] * 50).byte().expand(16, 20, 3)


def drawn_task():
    return DrawnToy("IDENTITY", short_task("toy/identity").config)


def resumed_from_the_middle(logger):
    """A run that repeats its last two iterations, and the returns that it should have logged."""
    settings = {"loggers": [logger], "render": True, "checkpoint_interval": 24}
    first = train(task=drawn_task(), evaluation_interval=12, **settings)
    with pytest.warns(UserWarning, match="superseded"):
        middle = first.folder_name / "checkpoints" / "checkpoint_24.pt"
        second = Experiment.reload_from_file(middle, {"max_n_frames": 60})
        assert all(isinstance(one, Logger) for one in second.logger.loggers)
        second.run()
    run = results(second.folder_name)
    return second, pytest.approx([sum(run[f"step_{k}"]["return"]) / 2 for k in range(1, 6)])


def test_csv_holds_the_usual_names_with_the_right_values():
    batches = []
    callback = hooks(on_batch_collected=lambda _, batch: batches.append(batch.clone()))
    experiment = train(task="vmas/simple_adversary", callbacks=[callback])
    logged, run = scalars(experiment.folder_name), results(experiment.folder_name)
    groups, after = ("adversary", "agent"), batches[1]["next"]
    returns = [after[group, "episode_reward"][after["done"][..., 0]].mean() for group in groups]
    rewards = [after[group, "reward"].mean() for group in groups]
    for name, value in {
        "collection_adversary_reward_episode_reward_mean": returns[0],
        "collection_reward_episode_reward_mean": sum(returns) / 2,
        "collection_reward_reward_mean": sum(rewards) / 2,
        "eval_agent_reward_episode_reward_max": max(run["step_1"]["agent_return"]),
        "eval_reward_episode_reward_mean": sum(run["step_1"]["return"]) / 2,
        "eval_reward_episode_len_mean": 5,
        "counters_total_frames": 24,
        "counters_current_frames": 12,
        "counters_iter": 1,
    }.items():
        assert dict(logged[name])[1] == pytest.approx(float(value), abs=1e-5), name
    timers = {"collection", "training", "evaluation", "iteration", "total"}
    assert {f"timers_{name}_time" for name in timers} <= logged.keys()
    settings = (experiment.folder_name / experiment.name / "texts" / "hparams0.txt").read_text()
    assert "algorithm_name: mappo" in settings


def test_a_metric_name_cannot_leave_the_scalars_folder():
    experiment = make()
    experiment.logger.log({"../../escape": 1.0, "plain": 2})
    assert scalars(experiment.folder_name) == {".._.._escape": [(0, 1.0)], "plain": [(0, 2.0)]}


def tensorboard_events(experiment):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(experiment.folder_name / experiment.name)).Reload()


def mlflow_run(experiment):
    import mlflow

    client = mlflow.MlflowClient((experiment.folder_name / "mlruns").as_uri())
    (run,) = client.search_runs([client.get_experiment_by_name(experiment.name).experiment_id])
    return client, run


def test_tensorboard():
    experiment, expected = resumed_from_the_middle("tensorboard")
    events = tensorboard_events(experiment)
    assert [event.value for event in events.Scalars(RETURN.replace("/", "_"))] == expected
    assert events.Images("eval_video")[0].encoded_image_string.startswith(b"GIF")


def test_mlflow():
    experiment, expected = resumed_from_the_middle("mlflow")
    client, run = mlflow_run(experiment)
    history = client.get_metric_history(run.info.run_id, RETURN.replace("/", "_"))
    assert [metric.value for metric in history] == expected
    assert (run.info.status, run.data.params["task_name"]) == ("FINISHED", "identity")
    assert len(client.list_artifacts(run.info.run_id, "videos")) == 5


def test_a_moved_mlflow_run_writes_where_it_lies():
    first = train(loggers=["mlflow"], max_n_frames=12, save_folder="old")
    moved = Path("old").rename("new") / first.folder_name.name
    second = Experiment.reload_from_file(moved)
    second.logger.loggers[0].log_video("own", torch.zeros(2, 3, 16, 16, dtype=torch.uint8))
    second.close()
    assert len(list(moved.glob("mlruns/*/*/artifacts/videos/*.mp4"))) == 1
    assert not Path("old").exists()


def test_each_name_keeps_its_own_curve_in_each_sink_and_after_a_resume():
    long = "é" * 300
    names = ["a/b", "a_b", "A/b", "a:b", "..", f"{long}1", f"{long}2", "counters_total_frames"]

    def logging(order):
        def log(experiment, _):
            values = {name: 1000 + names.index(name) for name in order}
            experiment.logger.log(values, experiment.n_iters_performed)

        return [hooks(on_batch_collected=log)]

    settings = {"loggers": ["csv", "tensorboard", "mlflow"], "evaluation": False}
    first = train(callbacks=logging(names), max_n_frames=12, **settings)
    elsewhere = {"restore_file": str(first.folder_name), "save_folder": "elsewhere"}
    second = train(callbacks=logging(names[::-1]), max_n_frames=24, **settings, **elsewhere)
    logged, events = scalars(second.folder_name), tensorboard_events(second)
    client, run = mlflow_run(second)
    expected = [[1000 + index] * 2 for index in range(len(names))]
    in_csv = [[value for _, value in rows] for rows in logged.values()]
    in_events = [[one.value for one in events.Scalars(tag)] for tag in events.Tags()["scalars"]]
    for curves in (in_csv, in_events):
        assert sorted(curve for curve in curves if 1000 <= curve[0] < 1010) == expected
    assert {curve[0] for curve in expected} <= set(run.data.metrics.values())
    assert logged["a_b"] == [(0, 1000), (1, 1000)]
    assert logged["counters_total_frames"] == [(0, 12), (1, 24)]


def wandb_records(path):
    """The records in an offline run's file: 32 KiB blocks of records with 7-byte headers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, position, payload = path.read_bytes(), 7, b""
    while position + 7 <= len(data):
        if (left := -position % 32768) and left < 7:
            position += left
            continue
        length, kind = (
            int.from_bytes(data[position + 4 : position + 6], "little"),
            data[position + 6],
        )
        payload += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(payload)
            payload = b""


def wandb_rows(experiment):
    files = sorted(experiment.folder_name.glob("wandb/offline-run-*/*.wandb"))
    assert {path.name for path in files} == {f"run-{experiment.name}.wandb"}
    rows = [record.history.item for path in files for record in wandb_records(path)]
    return [
        {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in row}
        for row in rows
        if row
    ]


def test_wandb():
    experiment, expected = resumed_from_the_middle("wandb")
    rows = wandb_rows(experiment)
    assert [row[RETURN] for row in rows] == expected
    assert [row["_step"] for row in rows] == [0, 1, 2, 3, 4]
    assert all("train/agents/loss_critic" in row for row in rows)
    assert list(experiment.folder_name.glob("wandb/offline-run-*/files/media/videos/eval/*.mp4"))


def test_two_open_experiments_log_apart_and_without_secrets(monkeypatch):
    import mlflow
    import wandb

    secret = "hunter2hunter2"
    monkeypatch.setattr(sys, "argv", ["run.py", f"task.api_token={secret}"])
    own = {"on_batch_collected": lambda one, _: wandb.log({"seed": one.seed}, commit=False)}
    settings = {"loggers": ["wandb", "mlflow"], "max_n_frames": 12}
    both = [
        make(seed=seed, callbacks=[hooks(**own)], wandb_extra_kwargs={"settings": one}, **settings)
        for seed, one in enumerate([{"api_key": secret}, wandb.Settings(console="off")])
    ]
    assert [one.logger.loggers[0].experiment.config["seed"] for one in both] == [0, 1]
    both[0].evaluate()
    for experiment in reversed(both):
        experiment.run()
    assert [row["_step"] for row in wandb_rows(both[0])] == [0, 1]  # the evaluation took one
    for experiment in both:
        row, (_, run) = wandb_rows(experiment)[-1], mlflow_run(experiment)
        assert row["seed"] == int(run.data.params["seed"]) == experiment.seed
        assert row[RETURN] == run.data.metrics[RETURN.replace("/", "_")]
        files = [path for path in experiment.folder_name.rglob("*") if path.is_file()]
        assert not [path for path in files if secret.encode() in path.read_bytes()]
    assert wandb.run is None and mlflow.active_run() is None


def test_vmas_is_filmed_without_a_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    experiment = train(task="vmas/balance", max_n_frames=12, render=True)
    reader = imageio_ffmpeg.read_frames(
        str(experiment.folder_name / experiment.name / "videos" / "eval_video_0.mp4")
    )
    assert next(reader)["size"] == (700, 700)
    frames = list(reader)
    assert len(frames) == 5
    assert len(set(frames[0])) > 10


@pytest.mark.parametrize(
    ("broken", "advice"), [("renderer", "render=false"), ("encoder", "pip install")]
)
def test_training_goes_on_when_video_fails(broken, advice, monkeypatch, recwarn):
    if broken == "renderer":
        monkeypatch.setattr(DrawnToy, "render_callback", lambda *_: 1 / 0)
    else:
        monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert train(task=drawn_task(), render=True).total_frames == 48
    (warning,) = [one for one in recwarn if "video" in str(one.message)]
    assert advice in str(warning.message)
