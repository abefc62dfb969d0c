"""Turning a request to stop into a flag that the training loop reads between iterations."""

import contextlib
import importlib
import signal
import sys
import threading
import time
from types import FrameType
from typing import Any, Self

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP")
STOP_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_SECONDS_TO_REPEAT = 1.0  # `timeout` and others signal a process and then its whole group
_entered: list["StopRequest"] = []


def ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def ask_to_stop() -> None:
    """From any thread. It never counts as a second signal."""
    if not any(request.received for request in _entered):
        signal.raise_signal(signal.SIGTERM)


class StopRequest:
    """While entered, the first stop signal is only noted. Ctrl-C or a second SIGTERM then quits."""

    def __init__(self, plan: str = "saving after this iteration") -> None:
        self._plan = plan
        self.received: signal.Signals | None = None
        self._previous: dict[int, Any] = {}
        self._noted: dict[int, float] = {}  # when each signal first came

    def __enter__(self) -> Self:
        _entered.append(self)
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
                if not under_nohup:
                    self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.remove(self)
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def exception(self) -> BaseException:
        """What ends the program as the signal would have, with the shell's usual exit code.

        Handlers that the program had installed hear of their signals first, now that the work is
        saved, and may raise instead. That is how submitit requeues a job.
        """
        for number in list(self._noted):
            del self._noted[number]
            handler = self._previous.get(number)
            if callable(handler) and handler is not signal.default_int_handler:
                handler(number, None)
        if self.received is None or self.received == signal.SIGINT:
            _keep_ray_from_changing_the_exit_code()
            return KeyboardInterrupt()
        return SystemExit(128 + self.received)

    def _note(self, number: int, frame: FrameType | None) -> None:
        # Slurm sends SIGTERM and then the signal that requeues, so each is noted.
        first = self._noted.setdefault(number, time.monotonic())
        if self.received is not None:
            if number == signal.SIGINT:
                raise KeyboardInterrupt
            if number == signal.SIGTERM and time.monotonic() > first + _SECONDS_TO_REPEAT:
                raise SystemExit(128 + number)
            return
        self.received = signal.Signals(number)
        notice = f"{self.received.name}: {self._plan}. Ctrl-C now quits unsaved."
        try:
            print(f"\n{notice}", file=sys.stderr, flush=True)
        except (RuntimeError, OSError):  # the signal arrived in mid-print, or the terminal is gone
            return


def _keep_ray_from_changing_the_exit_code() -> None:
    """TorchRL imports Ray if it is installed, and Ray imports this module as the program exits.

    Python then forgets the uncaught interrupt, and exits with 1.
    """
    if "ray" in sys.modules:
        with contextlib.suppress(ImportError):
            importlib.import_module("ray.dag.compiled_dag_node")
