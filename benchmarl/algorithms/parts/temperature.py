"""SAC's entropy temperature."""

import math

import torch
from torch import Tensor, nn


class Temperature(nn.Module):
    """Learned towards a target entropy (Haarnoja et al. 2018, "Algorithms and Applications")."""

    log_alpha: Tensor

    def __init__(
        self,
        initial: float,
        *,
        target_entropy: float,
        lowest: float | None = None,
        highest: float | None = None,
        fixed: bool = False,
    ) -> None:
        super().__init__()
        self.target_entropy = target_entropy
        self.lowest = math.log(lowest) if lowest else -math.inf
        self.highest = math.log(highest) if highest else math.inf
        self.log_alpha = nn.Parameter(torch.tensor(math.log(initial)), requires_grad=not fixed)

    def forward(self) -> Tensor:
        """The current alpha, without a gradient."""
        # Clamped in place, or the parameter would drift ever further past a limit.
        return self.log_alpha.data.clamp_(self.lowest, self.highest).exp()

    def loss(self, entropy: Tensor) -> Tensor:
        return self.log_alpha * (entropy.detach() - self.target_entropy)
