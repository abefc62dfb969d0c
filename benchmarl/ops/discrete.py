"""Choosing among discrete actions. Scores are [..., K], and masks are true where legal."""

import torch
from torch import Tensor

# Finite, so that an illegal action's probability times its log-probability is 0 and not NaN.
_ILLEGAL = -1e30


def mask_scores(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Make illegal actions lose every comparison. A row with no legal action is left alone."""
    if mask is None:
        return scores
    return scores.masked_fill(~mask & mask.any(-1, keepdim=True), _ILLEGAL)


def greedy_action(values: Tensor, mask: Tensor | None) -> Tensor:
    """[..., K] to the index [...] of the best legal action."""
    return mask_scores(values, mask).argmax(-1)


def uniform_action(mask: Tensor) -> Tensor:
    """[..., K] to a uniformly drawn legal index [...]."""
    return greedy_action(torch.rand(mask.shape, device=mask.device), mask)


def value_of(values: Tensor, action: Tensor) -> Tensor:
    """The values [..., K] at the indices `action`, which broadcast to [...]."""
    return values.gather(-1, action.expand(values.shape[:-1]).unsqueeze(-1)).squeeze(-1)


def soft_value(values: Tensor, log_probs: Tensor, *, alpha: Tensor | float) -> Tensor:
    """E[Q - alpha log pi] over the actions (Christodoulou 2019, equation 10): [..., K] to [...]."""
    return (log_probs.exp() * (values - alpha * log_probs)).sum(-1)
