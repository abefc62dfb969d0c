"""``benchmarl benchmark``."""

import argparse
import dataclasses
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarl._core.names import suggestion
from benchmarl.benchmark.cell import MOST_RUNS
from benchmarl.benchmark.launch import ImpossiblePairs, launch
from benchmarl.benchmark.options import LaunchOptions
from benchmarl.cli.arguments import parse_overrides
from benchmarl.cli.study import read_study
from benchmarl.errors import UsageError

_FLAGS = ("workers", "backend", "threads", "gpus", "skip_impossible", "extend", "drop_buffers")
_LISTS = ("algorithms", "tasks", "seeds", "gpus")


def benchmark(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="benchmarl benchmark",
        description="Run a study's grid. Finished runs are skipped, and partial ones resumed.",
    )
    parser.add_argument("study", type=Path, help="a YAML file, such as conf/studies/quick.yaml")
    parser.add_argument("changes", nargs="*", default=[], metavar="key=value", help="its changes")
    for field in dataclasses.fields(LaunchOptions):
        if field.name in _FLAGS:
            form: Any = {"action": "store_const", "const": "true"} if field.default is False else {}
            parser.add_argument(_flag(field.name), help=field.metadata["meaning"], **form)
    # No key of a study, where it would go on to accept every later edit.
    harmless = "Keep the runs, since the last edit of your code changes no result."
    parser.add_argument("--accept-code", action="store_true", help=harmless)
    parser.add_argument("--dry-run", action="store_true", help="Only check and show the plan.")
    parsed, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        hint = suggestion(unknown[0], map(_flag, (*_FLAGS, "accept_code", "dry_run")))
        raise UsageError(f"Unknown option {unknown[0]!r}. {hint}")
    flags = [f"{name}={value}" for name in _FLAGS if (value := getattr(parsed, name)) is not None]
    study = read_study(parsed.study, _overrides([*parsed.changes, *flags]))
    try:
        statuses = launch(
            study.cells,
            study.folder,
            study.options,
            accept_code=parsed.accept_code,
            dry_run=parsed.dry_run,
        )
    except ImpossiblePairs as error:
        print(f"Error: {error}".replace("\n", "\n  "), file=sys.stderr)
        raise SystemExit(1) from None
    if not (parsed.dry_run or all(status.ok for status in statuses)):
        raise SystemExit(1)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _overrides(arguments: Sequence[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for override in parse_overrides(arguments):
        key = override.key_or_group
        if key in _LISTS and override.is_discrete_sweep():  # seeds=0,1 or seeds=range(5)
            items = [*itertools.islice(override.sweep_iterator(), MOST_RUNS + 1)]
            if len(items) > MOST_RUNS:
                raise UsageError(
                    f"{override.input_line:.80} makes more than the {MOST_RUNS:,} runs that one "
                    "launch can hold. Launch them in parts."
                )
            values[key] = [getattr(one, "text", one) for one in items]
        elif override.is_sweep_override() or override.is_delete():
            raise UsageError(f"{override.input_line} must give one value. Labels compare several.")
        else:
            values[key] = override.value()
    return values
