"""Distributions of returns over evenly spaced atoms (Bellemare et al. 2017)."""

import torch
from torch import Tensor

from benchmarl.ops.returns import discounted_sum


def expectation(probabilities: Tensor, atoms: Tensor) -> Tensor:
    """[..., M] to [...]."""
    return (probabilities * atoms).sum(-1)


def project(values: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Split the mass at each of `values` [..., N] between its two nearest `atoms`: [..., M].

    Mass beyond an end goes to that end. Within the support, the mean is kept.
    """
    gaps = len(atoms) - 1
    position = ((values - atoms[0]) * (gaps / (atoms[-1] - atoms[0]))).clamp(0, gaps)
    # The upper atom is never the lower one, so a value that falls on an atom keeps its mass.
    # A NaN must reach the loss, which reports it, and not the index.
    lower = position.nan_to_num().floor().clamp(max=gaps - 1)
    upper_mass, index = probabilities * (position - lower), lower.long()
    projected = torch.zeros(*values.shape[:-1], len(atoms), dtype=values.dtype, device=atoms.device)
    projected = projected.scatter_add(-1, index, probabilities - upper_mass)
    return projected.scatter_add(-1, index + 1, upper_mass)


def cross_entropy(target: Tensor, log_probabilities: Tensor) -> Tensor:
    """[..., M] to [...]."""
    return -(target * log_probabilities).sum(-1)


def returns_so_far(
    reward: Tensor,
    *,
    acts: Tensor,
    terminated: Tensor,
    done: Tensor,
    waiting: Tensor | None,
    gamma: float,
) -> tuple[Tensor, Tensor]:
    """Of each of [envs, T, ...] steps' return: the part that the steps hold, and the discount of
    the value that follows them, which is 0 after a termination."""
    spent = (1 - gamma) + gamma * terminated.to(reward.dtype)
    earned, settled = (
        discounted_sum(terms.masked_fill(~acts, 0.0), done=done, discount=gamma, waiting=waiting)
        for terms in (reward, spent)
    )
    return earned, (1 - settled).clamp(min=0.0)
