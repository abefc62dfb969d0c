"""A critic of return distributions that learns with any model's activations."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from benchmarl.algorithms.parts.context import Context
from benchmarl.algorithms.parts.critic_views import View
from benchmarl.algorithms.parts.critics import Critic
from benchmarl.environments.specs import GroupSpec

_TRACKING = 0.05  # a minibatch's share in the mean target
_LEAST_CHANCE = 1e-4


class CategoricalCritic(Critic):
    """The model gives `width` features, and a head turns them into a logit for each atom.

    The logits start from the recent targets' mean distribution. A model that had to learn that
    itself would saturate its tanh layers on it, before it learned what the actions do.
    """

    usual: Tensor

    def __init__(
        self,
        context: Context,
        group: GroupSpec,
        view: View,
        *,
        name: str,
        width: int,
        n_atoms: int,
        share_params: bool,
    ) -> None:
        super().__init__(
            context, group, view, name=name, size=width, share_params=share_params, common=True
        )
        count = 1 if self.is_joint else group.n_agents
        self.heads = nn.ModuleList(
            nn.Linear(width, n_atoms, device=context.device) for _ in range(count)
        )
        self.register_buffer("usual", torch.zeros(count, n_atoms, device=context.device))

    def per_agent(self, values: Tensor) -> Tensor:
        features = layer_norm(values, (self.size,)).relu()
        rows = [features] if self.is_joint else features.unbind(-2)
        logits = torch.stack([head(row) for head, row in zip(self.heads, rows, strict=True)], -2)
        logits = logits + self.usual.clamp(min=_LEAST_CHANCE).log()
        return logits.expand(*logits.shape[:-2], self.n_agents, -1)

    def follow(self, targets: Tensor) -> None:
        """Take in a minibatch's ``[agents, atoms]`` sums of target distributions."""
        total = targets.view(-1, *self.usual.shape).sum(0)
        self.usual.lerp_(total / total.sum(-1, keepdim=True).clamp(min=1e-8), _TRACKING)
