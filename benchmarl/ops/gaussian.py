"""Diagonal Gaussians, plain and squashed. Inputs are [..., A]; densities are [...]."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# How near a bound an action may be before its preimage is capped, which keeps it finite.
_MARGIN = 1e-6


def gaussian_log_prob(value: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    return -(0.5 * ((value - loc) / scale).square() + scale.log() + _HALF_LOG_TWO_PI).sum(-1)


def gaussian_entropy(scale: Tensor) -> Tensor:
    return (scale.log() + (0.5 + _HALF_LOG_TWO_PI)).sum(-1)


def squash(preimage: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Map the real line onto [low, high] through tanh."""
    # The clamp only catches rounding past a bound.
    return torch.addcmul((high + low) / 2, preimage.tanh(), (high - low) / 2).clamp(low, high)


def unsquash(action: Tensor, low: Tensor, high: Tensor) -> Tensor:
    unit = (2 * action - (high + low)) / (high - low)
    return unit.clamp(_MARGIN - 1, 1 - _MARGIN).atanh()


def squashed_log_prob(
    preimage: Tensor, loc: Tensor, scale: Tensor, *, low: Tensor, high: Tensor
) -> Tensor:
    """Density of ``squash(preimage)`` (Haarnoja et al. 2018, appendix C)."""
    # log(1 - tanh(u)^2), in a form that does not underflow
    log_slope = 2 * (math.log(2) - preimage - functional.softplus(-2 * preimage))
    return gaussian_log_prob(preimage, loc, scale) - (log_slope + ((high - low) / 2).log()).sum(-1)
