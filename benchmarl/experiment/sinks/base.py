"""What the logger asks of a sink."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarl.experiment.sinks.names import FlatNames


class Sink:
    can_rewind = True  # if not, the logger skips the iterations that a resumed run repeats

    @abstractmethod
    def write(self, metrics: Mapping[str, Any], step: int | None) -> None: ...

    @abstractmethod
    def write_settings(self, settings: Mapping[str, Any]) -> None: ...

    def begin(self, iteration: int) -> None:
        """An iteration has collected its batch."""

    def write_video(self, path: Path, frames: Sequence[np.ndarray], step: int) -> None:
        """`path` is the finished mp4 of `frames`, in the run folder."""

    def write_results(self, path: Path) -> None:
        """The result file has changed."""

    def commit(self) -> None:
        """An iteration has ended."""

    def rewind(self, iteration: int) -> None:
        """Forget `iteration` and all after it."""

    def finish(self) -> None: ...


class TorchRlSink(Sink):
    """Any TorchRL logger that a script adds to ``Logger.loggers``."""

    def __init__(self, logger: Any, names: FlatNames) -> None:
        self._logger, self._names = logger, names

    def write(self, metrics: Mapping[str, Any], step: int | None) -> None:
        for name, value in metrics.items():
            self._logger.log_scalar(self._names(name), value, step=step)

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        self._logger.log_hparams(dict(settings))
