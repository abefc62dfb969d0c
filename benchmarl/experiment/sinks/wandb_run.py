"""Weights & Biases."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import wandb
from torchrl.record.loggers.wandb import WandbLogger

from benchmarl.experiment.sinks.base import Sink


class WandbSink(Sink, WandbLogger):
    can_rewind = False

    def __init__(self, name: str, folder: Path, arguments: Mapping[str, Any]) -> None:
        defaults = {"id": name, "save_dir": str(folder), "log_env_packages": False}
        WandbLogger.__init__(self, name, **{**defaults, **arguments})

    def write(self, metrics: Mapping[str, Any], step: int | None) -> None:
        self.experiment.log(dict(metrics), commit=False)

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        self.log_hparams(dict(settings))

    def write_video(self, path: Path, frames: Sequence[np.ndarray], step: int) -> None:
        self.write({"eval/video": wandb.Video(str(path), format="mp4")}, step)

    def write_results(self, path: Path) -> None:
        self.experiment.save(str(path), base_path=str(path.parent), policy="now")

    def commit(self) -> None:
        self.experiment.log({}, commit=True)

    def finish(self) -> None:
        self.experiment.finish()
