"""One launch of a grid: check, plan, run and report."""

import contextlib
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarl._core import ranks
from benchmarl._core.names import require_extra
from benchmarl._core.signals import StopRequest
from benchmarl.benchmark import preflight
from benchmarl.benchmark.cell import Cell
from benchmarl.benchmark.job import pack
from benchmarl.benchmark.options import LaunchOptions
from benchmarl.benchmark.plan import plan_for
from benchmarl.benchmark.processes import Processes
from benchmarl.benchmark.scheduler import LOGS, Scheduler
from benchmarl.benchmark.status import RunStatus, one_line, status_table
from benchmarl.benchmark.stored import Shelf
from benchmarl.errors import UsageError
from benchmarl.experiment import checks
from benchmarl.experiment.checkpoint import checkpoints_in
from benchmarl.experiment.config import DEVICE_KEYS


class ImpossiblePairs(UsageError):
    """Its message has a line for each."""


def launch(
    cells: Sequence[Cell], folder: Path, options: LaunchOptions, *, dry_run: bool = False
) -> list[RunStatus]:
    shelf = Shelf(folder.expanduser().absolute())
    _check(cells, options)
    statuses = _planned(cells, shelf, options)
    packed = {cell: pack(cell) for cell, one in statuses.items() if one.state != "impossible"}
    if dry_run:
        print(f"{status_table(list(statuses.values()))} Nothing was written to {shelf.folder}")
        return list(statuses.values())

    try:
        (shelf.folder / LOGS).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"Cannot write to {shelf.folder}: {error.strerror}. Set experiment.save_folder."
        raise UsageError(message) from None
    for cell, status in statuses.items():
        if status.detail and status.state != "impossible":
            print(f"{cell}: {status.detail}")
            status.detail = ""
    scheduler = Scheduler(statuses, shelf, options)
    stop = StopRequest("the runs save after their iterations")
    has_work = any(status.state == "pending" for status in statuses.values())
    with contextlib.closing(_backend(options, len(cells), has_work)) as backend:
        scheduler.arrange()
        with stop:
            scheduler.run(backend, packed, stop)
    with contextlib.suppress(OSError):
        for text, count in scheduler.warnings.items():
            print(f"Warning from {count} run(s): {one_line(text)}", file=sys.stderr)
        print(f"\n{status_table(list(statuses.values()))} The runs are in {shelf.folder}")
        if not all(status.ok for status in statuses.values()):
            print("Launch again into that folder to continue.")
    if stop.received:
        raise stop.exception()
    return list(statuses.values())


def _backend(options: LaunchOptions, n_runs: int, has_work: bool) -> Any:
    if not has_work:  # a finished grid needs neither a cluster nor its GPUs
        return Processes(LaunchOptions(), 1)
    if options.backend == "process":
        return Processes(options, n_runs)
    from benchmarl.benchmark.ray_cluster import RayCluster

    return RayCluster(options, n_runs)


def _check(cells: Sequence[Cell], options: LaunchOptions) -> None:
    ranks.refuse("a grid")
    options.check()
    if options.backend == "ray":
        require_extra("ray", "ray", "The ray backend")
    for gpu in options.gpus:
        if not checks.is_available(torch.device("cuda", gpu)):
            raise UsageError(f"gpus names {gpu}, but PyTorch finds no such device.")
    for cell in cells:
        config = cell.settings.config
        try:
            preflight.check_values(cell)
        except UsageError as error:
            raise UsageError(f"{cell.label} on {cell.task}: {error}") from None
        if config.restore_file is not None:
            raise UsageError("A grid finds its own checkpoints. Unset experiment.restore_file.")
        if options.backend == "process":
            checks.check_loggers_installed(config)
            for key in DEVICE_KEYS:
                checks.check_device(key, getattr(config, key))
        elif not options.resources.get("GPU"):
            for key in cell.gpu_settings:
                if str(device := getattr(config, key)).startswith("cuda"):
                    raise UsageError(
                        f"experiment.{key} is {device}, but Ray reserves no GPU, so all runs would "
                        "share a node's first. Set resources to {GPU: 1}, or to a part of one."
                    )
    preflight.check_distinct(cells)


def _planned(cells: Sequence[Cell], shelf: Shelf, options: LaunchOptions) -> dict[Cell, RunStatus]:
    statuses, saved = {}, set()
    for cell in cells:
        plan = plan_for(cell, shelf, extend=options.extend)
        if plan.run and checkpoints_in(plan.run.folder):
            saved.add(cell)
        statuses[cell] = RunStatus(
            **cell.place,
            state="pending" if plan.score is None else "skipped",
            score=plan.score,
            folder=plan.run.folder if plan.run else None,
            detail=plan.note,
        )
    pending = [cell for cell in cells if statuses[cell].state == "pending"]
    is_here = options.backend == "process"
    reasons = preflight.impossible_pairs(
        pending, shelf.folder, on_this_machine=is_here, saved=saved, minutes=options.hang_minutes
    )
    lines = [f"{label} on {task}: {reason}" for (label, task), reason in reasons.items()]
    if lines and not options.skip_impossible:
        head = f"{len(lines)} pair(s) cannot work. Mend them, or use the option skip_impossible."
        raise ImpossiblePairs("\n".join([head, *lines]))
    for line in lines:
        print(f"Left out: {line}", file=sys.stderr)
    for cell in pending:
        if reason := reasons.get((cell.label, cell.task)):
            statuses[cell] = dataclasses.replace(statuses[cell], state="impossible", detail=reason)
    return statuses
