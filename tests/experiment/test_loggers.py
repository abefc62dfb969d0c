import json
import sys

import imageio_ffmpeg
import pytest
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


def test_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    experiment, expected = resumed_from_the_middle("tensorboard")
    events = EventAccumulator(str(experiment.folder_name / experiment.name)).Reload()
    assert [event.value for event in events.Scalars(RETURN.replace("/", "_"))] == expected
    assert events.Images("eval_video")[0].encoded_image_string.startswith(b"GIF")


def test_mlflow():
    import mlflow

    experiment, expected = resumed_from_the_middle("mlflow")
    client = mlflow.MlflowClient((experiment.folder_name / "mlruns").as_uri())
    (run,) = client.search_runs([client.get_experiment_by_name(experiment.name).experiment_id])
    history = client.get_metric_history(run.info.run_id, RETURN.replace("/", "_"))
    assert [metric.value for metric in history] == expected
    assert (run.info.status, run.data.params["task_name"]) == ("FINISHED", "identity")
    assert len(client.list_artifacts(run.info.run_id, "videos")) == 5


def wandb_history(path):
    """The rows in an offline run's file: 32 KiB blocks of records with 7-byte headers."""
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
            items = Record.FromString(payload).history.item
            yield {item.key or "/".join(item.nested_key): item.value_json for item in items}
            payload = b""


def test_wandb():
    experiment, expected = resumed_from_the_middle("wandb")
    files = sorted(experiment.folder_name.glob("wandb/offline-run-*/*.wandb"))
    assert {path.name for path in files} == {f"run-{experiment.name}.wandb"}
    rows = [row for path in files for row in wandb_history(path) if RETURN in row]
    assert [json.loads(row[RETURN]) for row in rows] == expected
    assert all("train/agents/loss_critic" in row for row in rows)
    assert list(experiment.folder_name.glob("wandb/offline-run-*/files/media/videos/eval/*.mp4"))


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
    ("broken", "advice"), [("renderer", "apt-get install"), ("encoder", "pip install")]
)
def test_training_goes_on_when_video_fails(broken, advice, monkeypatch, recwarn):
    if broken == "renderer":
        monkeypatch.setattr(DrawnToy, "render_callback", lambda *_: 1 / 0)
    else:
        monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert train(task=drawn_task(), render=True).total_frames == 48
    (warning,) = [one for one in recwarn if "video" in str(one.message)]
    assert advice in str(warning.message)
