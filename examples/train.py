"""Train from Python, with a callback. It takes a few seconds."""

from tensordict import TensorDictBase

from benchmarl.environments import ToyTask
from benchmarl.experiment import Callback, Experiment
from benchmarl.presets import get_preset


class PrintEvaluations(Callback):
    def on_evaluation_end(self, rollouts: list[TensorDictBase]) -> None:
        rewards = [episode["next", "agents", "reward"].mean() for episode in rollouts]
        print(f"Frame {self.experiment.total_frames}: {sum(rewards) / len(rewards):.0%} right")


if __name__ == "__main__":
    preset = get_preset("fast", "qmix")
    preset.config.max_n_frames = 25_600
    preset.config.evaluation_interval = 6_400
    preset.config.save_folder = "outputs"
    task = ToyTask.IDENTITY.get_from_yaml()
    Experiment(task=task, seed=0, callbacks=[PrintEvaluations()], **vars(preset)).run()
