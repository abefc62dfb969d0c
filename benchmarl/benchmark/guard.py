"""Ends a worker that outlives its launcher, and with it the worker's hold on its run folder.

It is a process of its own, since a simulator that hangs may hold the interpreter's lock.
It runs as a script, so that it imports neither the package nor torch.
"""

import contextlib
import sys

import psutil


def kill_family(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.Error):
        for one in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.Error):
                one.kill()


def _guard(worker: psutil.Process, suffix_while_saving: str) -> None:
    """Each line from the launcher is the seconds that the worker may take to save."""
    patience = 0.0
    for line in sys.stdin:
        patience = float(line)
    while True:
        try:
            worker.wait(patience)
            return
        except psutil.TimeoutExpired:
            if not any(file.path.endswith(suffix_while_saving) for file in worker.open_files()):
                kill_family(worker)
                return


if __name__ == "__main__":
    with contextlib.suppress(psutil.NoSuchProcess):
        _guard(psutil.Process(int(sys.argv[1])), sys.argv[2])
