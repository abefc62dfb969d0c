"""From the agents' values to the team's."""

from torch import Tensor
from torch.nn import functional


def monotonic_mix(
    values: Tensor, *, hidden_weight: Tensor, hidden_bias: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """QMIX's two layers (Rashid et al. 2018), made monotonic by absolute weights.

    `values` is [..., agents, 1], `hidden_weight` is [..., agents, H], `hidden_bias` and `weight`
    are [..., H], and `bias` and the result are [..., 1].
    """
    # Products and sums: a batched matrix product of such small matrices is far slower on a CPU.
    hidden = functional.elu((values * hidden_weight.abs()).sum(-2) + hidden_bias)
    return (hidden * weight.abs()).sum(-1, keepdim=True) + bias
