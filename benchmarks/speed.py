"""Time iterations or updates at default settings beside BenchMARL 1.5.2, taking turns.

Run it on an idle machine. The first run installs BenchMARL in a virtual environment of its own.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from speed_worker import REPLY

WORKER = Path(__file__).resolve().with_name("speed_worker.py")
DEFAULT_YARDSTICK = Path.home() / ".cache" / "benchmarl" / "yardstick"


def yardstick_python(venv: Path) -> Path:
    python = venv.absolute() / "bin" / "python"
    if not any(venv.glob("lib/*/site-packages/benchmarl-1.5.2.dist-info")):
        torch = f"torch=={version('torch').partition('+')[0]}"
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([*install, torch], check=True)
        needs = ["torchrl>=0.10,<0.12", "hydra-core", "tqdm", f"vmas=={version('vmas')}"]
        subprocess.run([*install, torch, *needs], check=True)
        subprocess.run([*install, "--no-deps", "benchmarl==1.5.2"], check=True)
    return python


class Worker:
    """A training run that waits between iterations, so that only one side works at a time."""

    def __init__(self, python: Path, job: list[str], folder: Path) -> None:
        folder.mkdir()
        self._log = folder / "stderr.txt"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [python, WORKER, *job, folder],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._reply()  # start-up, up to the first pause, is not timed

    def iterate(self) -> float:
        print(file=self._process.stdin, flush=True)
        return self._reply()

    def stop(self) -> None:
        self._process.communicate()

    def _reply(self) -> float:
        for line in self._process.stdout or ():
            if line.startswith(REPLY):
                return float(line.removeprefix(REPLY))
        raise SystemExit(f"A worker failed:\n{self._log.read_text()}")


def compare(pythons: list[Path], job: list[str], repeats: int) -> list[list[float]]:
    """Each side's times."""
    with tempfile.TemporaryDirectory() as scratch:
        workers = [
            Worker(python, job, Path(scratch) / str(side)) for side, python in enumerate(pythons)
        ]
        rounds = [[worker.iterate() for worker in workers] for _ in range(repeats)]
        for worker in workers:
            worker.stop()
    return [list(times) for times in zip(*rounds, strict=True)]


def summary(times: list[float]) -> str:
    return f"{statistics.median(times):.3g} s ({min(times):.3g} to {max(times):.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", default=["mappo", "qmix", "maddpg", "masac"])
    parser.add_argument("--task", default="vmas/balance")
    parser.add_argument("--model", default="mlp", help="for both policy and critic")
    parser.add_argument("--unit", choices=["iteration", "update"], default="iteration")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--yardstick", type=Path, default=DEFAULT_YARDSTICK, metavar="VENV")
    arguments = parser.parse_args()
    pythons = [yardstick_python(arguments.yardstick), Path(sys.executable)]
    print("| Algorithm | BenchMARL 1.5.2 | This library | Speed-up |\n|---|---|---|---|")
    for algorithm in arguments.algorithms:
        job = [algorithm, arguments.task, arguments.model, arguments.unit]
        theirs, ours = compare(pythons, job, arguments.repeats)
        ratio = statistics.median(theirs) / statistics.median(ours)
        print(f"| {algorithm} | {summary(theirs)} | {summary(ours)} | {ratio:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
