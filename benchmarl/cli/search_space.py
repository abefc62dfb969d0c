"""What a sweeper may try, read before it starts."""

import itertools
import math
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import cast

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from benchmarl.benchmark.cell import MOST_RUNS
from benchmarl.errors import UsageError

_JUST_INSIDE = 1e-9  # of an interval's width, since its very ends are never drawn


def check_number_of_jobs(overrides: Sequence[Override]) -> None:
    """Hydra lists every combination before it starts one."""
    sweeps = [one for one in overrides if one.is_range_sweep() or one.is_choice_sweep()]
    if math.prod(map(_size, sweeps)) > MOST_RUNS:
        raise UsageError(
            f"{max(sweeps, key=_size).input_line:.80} makes the sweep more than the "
            f"{MOST_RUNS:,} runs that one launch can hold. Launch them in parts."
        )


def check_search(overrides: Sequence[Override], check: Callable[[Sequence[str]], None]) -> None:
    """Refuse a value that fails both with the others' first values and with their last."""
    samples = list(
        {one.key_or_group + str(one.package): _samples(one) for one in overrides}.values()
    )
    first, last = ([values[end] for values in samples] for end in (0, -1))
    trials = [(at, value) for at, values in enumerate(samples) for value in values]
    passed: set[str] = set()
    for at, value in trials:
        errors = []
        for others in (first, last):
            job = [*others[:at], value, *others[at + 1 :]]
            try:
                if value not in passed:
                    check(job)
                    passed.update(job)
            except UsageError as error:
                errors.append(error)
        if value not in passed:
            raise errors[0]


def check_optuna_storage() -> None:
    optuna, sqlalchemy = metadata.version("optuna"), metadata.version("sqlalchemy")
    if optuna.startswith("2.") and not sqlalchemy.startswith("1."):
        raise UsageError(
            f"hydra.sweeper.storage: Optuna {optuna} cannot use SQLAlchemy {sqlalchemy}. "
            "Run: pip install 'sqlalchemy<2'"
        )


def _size(override: Override) -> int:
    sweep = override.value()
    if isinstance(sweep, RangeSweep):
        return len([*itertools.islice(sweep.range(), MOST_RUNS + 1)])
    return len([*override.sweep_iterator()])


def _samples(override: Override) -> list[str]:
    """Arguments for each choice, or for the ends of a range."""
    sweep = override.value()
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if isinstance(sweep, IntervalSweep):
        start, end = cast(tuple[float, float], (sweep.start, sweep.end))
        margin = 0 if isinstance(start, int) else (end - start) * _JUST_INSIDE
        values = [str(start + margin), str(end - margin)]
    elif isinstance(sweep, RangeSweep):  # Optuna also draws the stop
        start, stop = cast(tuple[float, float], (sweep.start, sweep.stop))
        values = [str(start), str(start + (stop - start) // sweep.step * sweep.step)]
    else:
        values = [*override.sweep_string_iterator()]
    return [f"{override.get_key_element()}={value}" for value in values]
