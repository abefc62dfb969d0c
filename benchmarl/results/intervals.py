"""Uncertainty over the episodes of one policy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    mean: float
    low: float | None
    high: float | None

    def interval(self) -> str:
        return "needs 2 episodes" if self.low is None else f"{self.low:.4g} to {self.high:.4g}"


def estimate_mean(values: Sequence[float]) -> Estimate:
    """The mean and its 95% Student-t interval, which one value does not have."""
    from scipy.special import stdtrit  # slow to import, and a training run needs it only at its end

    mean, count = float(np.mean(values)), len(values)
    if count < 2:
        return Estimate(mean, None, None)
    margin = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count))
    return Estimate(mean, mean - margin, mean + margin)
