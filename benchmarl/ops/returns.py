"""Targets and advantages."""

import torch
from torch import Tensor


def td_target(reward: Tensor, next_value: Tensor, *, terminated: Tensor, gamma: float) -> Tensor:
    """One-step target. All tensors share a shape; a truncated step still bootstraps."""
    return reward + gamma * next_value.masked_fill(terminated, 0.0)


def discounted_sum(
    terms: Tensor, *, done: Tensor, discount: float, waiting: Tensor | None = None
) -> Tensor:
    """Each step's sum of the terms from there to its episode's end. Tensors are [envs, T, ...].

    A `waiting` step, in which it is another agent's turn, passes the later sum on undiscounted.
    """
    factors = (~done).to(terms.dtype) * discount
    carried = (factors if waiting is None else factors.masked_fill(waiting, 1.0)).unbind(1)
    sums = list(terms.unbind(1))
    for step in reversed(range(len(sums) - 1)):
        sums[step] = torch.addcmul(sums[step], carried[step], sums[step + 1])
    return torch.stack(sums, dim=1)


def generalised_advantage(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    *,
    done: Tensor,
    terminated: Tensor,
    gamma: float,
    lmbda: float,
    waiting: Tensor | None = None,
) -> Tensor:
    """GAE (Schulman et al. 2016). All tensors are [envs, T, ...]."""
    error = td_target(reward, next_value, terminated=terminated, gamma=gamma) - value
    return discounted_sum(error, done=done | terminated, discount=gamma * lmbda, waiting=waiting)
