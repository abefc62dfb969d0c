"""Reducing a set to one row, whatever the order of its members."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

# Each reduction, with the value that leaves its result as it is.
_REDUCTIONS: dict[str, tuple[Callable[[Tensor, int], Tensor], float]] = {
    "sum": (torch.sum, 0.0),
    "add": (torch.sum, 0.0),
    "mean": (torch.sum, 0.0),
    "max": (torch.amax, -math.inf),
    "min": (torch.amin, math.inf),
    "mul": (torch.prod, 1.0),
}
POOLING_NAMES = tuple(_REDUCTIONS)


def pool(values: Tensor, kind: str, dim: int, present: Tensor | None = None) -> Tensor:
    """Reduce `dim` over the members that are present, or give 0 if none is.

    `present` has the shape of `values` up to and including `dim`.
    """
    reduce, neutral = _REDUCTIONS[kind]
    if present is None:
        return values.mean(dim) if kind == "mean" else reduce(values, dim)
    present = present.reshape(*present.shape, *(1,) * (values.ndim - present.ndim))
    pooled, count = reduce(values.masked_fill(~present, neutral), dim), present.sum(dim)
    return pooled / count.clamp_min(1) if kind == "mean" else pooled.masked_fill(count == 0, 0.0)
