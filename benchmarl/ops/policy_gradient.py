"""Objectives of the policy-gradient family."""

import torch
from torch import Tensor

from benchmarl.ops.reductions import weighted_mean

# A saturated or very narrow Gaussian can give log-ratios whose exponential overflows.
_MAX_LOG_RATIO = 20.0


def probability_ratio(log_prob: Tensor, old_log_prob: Tensor) -> Tensor:
    return (log_prob - old_log_prob).clamp(max=_MAX_LOG_RATIO).exp()


def clipped_surrogate(ratio: Tensor, advantage: Tensor, *, epsilon: float) -> Tensor:
    """PPO's objective (Schulman et al. 2017, equation 7), elementwise, to be maximised."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)


def effective_sample_share(ratio: Tensor, weight: Tensor | None) -> Tensor:
    """Kish's effective sample size over the sample size: 1 when all ratios are equal."""
    second_moment = weighted_mean(ratio.square(), weight)
    return weighted_mean(ratio, weight).square() / second_moment.clamp_min(1e-30)
