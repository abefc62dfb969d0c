"""BenchMARL 1.5.2 in a virtual environment of its own, run through its command line."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

DEFAULT_YARDSTICK = Path.home() / ".cache" / "benchmarl" / "yardstick"
_FINISHED = "finished"
_AS_IN_BENCHMARL = [("saturation_penalty", 0.0)]  # it has no such setting, and acts as with this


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


def train_study(study_file: Path, python: Path, folder: Path) -> None:
    """Train a study's runs one by one, except those that finished with the same settings."""
    study = yaml.safe_load(study_file.read_text())
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["OMP_NUM_THREADS"] = str(study["threads"])
    for seed, task, name in itertools.product(study["seeds"], study["tasks"], study["algorithms"]):
        own = study["algorithms"][name] or {}
        sections = {
            "experiment": {**study["experiment"], **own.get("experiment", {}), "loggers": ["csv"]},
            "algorithm": own.get("algorithm", {}),
            "model": study["model"],
            "critic_model": study["model"],
        }
        choices = [f"algorithm={name}", f"task={task}", f"seed={seed}", "hydra.run.dir=."]
        arguments = [*choices, *_overrides(sections)]
        run = folder.absolute() / f"{name}_{Path(task).name}_{seed}"
        finished = run / _FINISHED
        if finished.exists() and finished.read_text().splitlines() == arguments:
            continue
        shutil.rmtree(run, ignore_errors=True)
        run.mkdir(parents=True)
        print(f"BenchMARL 1.5.2: {name} on {task}, seed {seed}", flush=True)
        with (run / "output.txt").open("w") as log:
            command = [python, "-m", "benchmarl.run", *arguments]
            subprocess.run(command, cwd=run, env=environment, stdout=log, stderr=log, check=True)
        finished.write_text("\n".join(arguments))


def _overrides(sections: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return [
        f"{section}.{key}={json.dumps(value, separators=(',', ':'))}"
        for section, values in sections.items()
        for key, value in values.items()
        if (key, value) not in _AS_IN_BENCHMARL
    ]
