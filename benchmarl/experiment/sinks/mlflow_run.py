"""MLflow, with its file store in the run folder."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
from torchrl.record.loggers.mlflow import MLFlowLogger

from benchmarl.experiment.sinks.base import Sink, flat_name

_NOT_IN_A_KEY = re.compile(r"[^\w.\- ]")


class MlflowSink(Sink, MLFlowLogger):
    can_rewind = False

    def __init__(self, name: str, folder: Path) -> None:
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        self._pending: defaultdict[int | None, dict[str, float]] = defaultdict(dict)
        MLFlowLogger.__init__(self, name, (folder / "mlruns").as_uri())

    def _create_experiment(self) -> Any:
        """Continue the folder's run if there is one."""
        self._client = mlflow.MlflowClient(self.log_dir)
        found = self._client.get_experiment_by_name(self.exp_name)
        self.id = found.experiment_id if found else self._client.create_experiment(self.exp_name)
        runs = self._client.search_runs([self.id])
        run = runs[0] if runs else self._client.create_run(self.id, run_name=self.exp_name)
        self._run_id, self._has_settings = run.info.run_id, bool(run.data.params)
        mlflow.end_run()  # one that an unclosed experiment left active
        mlflow.set_experiment(experiment_id=self.id)
        return mlflow.start_run(self._run_id)

    def write(self, metrics: Mapping[str, Any], step: int | None) -> None:
        for name, value in metrics.items():
            self._pending[step][_NOT_IN_A_KEY.sub("_", flat_name(name))] = float(value)

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        if not self._has_settings:  # MLflow refuses to change a parameter
            mlflow.log_params(dict(settings), run_id=self._run_id)

    def write_video(self, path: Path, frames: Sequence[np.ndarray], step: int) -> None:
        self._client.log_artifact(self._run_id, str(path), "videos")

    def commit(self) -> None:
        for step, metrics in self._pending.items():
            mlflow.log_metrics(metrics, step=step, run_id=self._run_id)
        self._pending.clear()

    def finish(self) -> None:
        active = mlflow.active_run()
        if active is not None and active.info.run_id == self._run_id:
            mlflow.end_run()
