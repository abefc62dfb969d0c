"""The numbers in a simulator's info."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from benchmarl.environments.batched.spaces import MASK

_NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)


def numbers_in(info: Any, prefix: str = "") -> dict[str, float]:
    """Its flags and scalars. Nested names are joined by an underscore."""
    found: dict[str, float] = {}
    for name, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if name == MASK:
            continue
        if isinstance(value, _NUMBERS):
            found[f"{prefix}{name}"] = float(value)
        elif isinstance(value, Mapping):
            found |= numbers_in(value, f"{prefix}{name}_")
    return found


def mean_by_name(infos: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each name's mean over the infos that have it."""
    values: dict[str, list[float]] = {}
    for info in infos:
        for name, value in info.items():
            values.setdefault(name, []).append(value)
    return {name: sum(many) / len(many) for name, many in values.items()}
