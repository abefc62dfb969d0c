"""The actions that a deterministic policy's loss shows its critics.

Each method takes what the actor wrote, and gives ``[..., agents, A]`` or ``[..., agents, K]``.
"""

import dataclasses

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import one_hot, softshrink

from benchmarl.environments.specs import GroupSpec
from benchmarl.ops.discrete import greedy_action
from benchmarl.ops.perturbations import (
    gumbel_like,
    gumbel_softmax,
    smoothed_action,
    straight_through,
)

_FLAT_TANH = 2.5  # beyond it, the slope is under 0.03 and the action within 1.4% of its bound


@dataclasses.dataclass
class ContinuousRule:
    group: GroupSpec
    squashed: bool
    size_penalty: float
    saturation_penalty: float
    noise: float
    noise_clip: float

    def __post_init__(self) -> None:
        self.bounds = self.group.bounds()

    def penalty(self, output: TensorDictBase) -> Tensor | float:
        """``[..., agents]``. Where the action no longer moves, only this brings the actor back."""
        param, action = (output.get((self.group.name, name)) for name in ("param", "action"))
        penalty = _mean_square(param, self.size_penalty)
        if self.saturation_penalty and self.bounds is not None:
            excess = softshrink(param, _FLAT_TANH) if self.squashed else param - action.detach()
            penalty = penalty + _mean_square(excess, self.saturation_penalty)
        return penalty

    def differentiable(self, output: TensorDictBase) -> Tensor:
        return output.get((self.group.name, "action"))

    def for_target(self, output: TensorDictBase) -> Tensor:
        action = output.get((self.group.name, "action"))
        if not self.noise:
            return action
        noise = self.noise * torch.randn_like(action)
        return smoothed_action(action, noise, clip=self.noise_clip, bounds=self.bounds)


@dataclasses.dataclass
class GumbelRule:
    group: GroupSpec
    temperature: float
    hard: bool
    draws_targets: bool  # the discrete form of target noise
    size_penalty: float

    def penalty(self, output: TensorDictBase) -> Tensor | float:
        return _mean_square(self._logits(output), self.size_penalty)

    def _logits(self, output: TensorDictBase) -> Tensor:
        return output.get((self.group.name, "logits"))

    def differentiable(self, output: TensorDictBase) -> Tensor:
        logits, mask = self._logits(output), self.group.action_mask(output)
        relaxed = gumbel_softmax(logits, gumbel_like(logits), mask, temperature=self.temperature)
        return straight_through(relaxed) if self.hard else relaxed

    def for_target(self, output: TensorDictBase) -> Tensor:
        logits = self._logits(output)
        scores = logits + gumbel_like(logits) if self.draws_targets else logits
        best = greedy_action(scores, self.group.action_mask(output))
        return one_hot(best, self.group.action_size).to(logits.dtype)


def _mean_square(values: Tensor, weight: float) -> Tensor | float:
    return weight * values.square().mean(-1) if weight else 0.0
