"""A policy over actions of several independent parts, as MultiDiscrete and Dict spaces have."""

from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import NormalParamExtractor, TensorDictModuleBase
from torch import Tensor
from torchrl.envs import ExplorationType, exploration_type

from benchmarl.algorithms.parts.context import Context
from benchmarl.algorithms.parts.distributions import (
    Gaussian,
    MaskedCategorical,
    squashed_gaussian_for,
)
from benchmarl.environments.specs import GroupSpec
from benchmarl.models.common import ModelConfig


class Branches:
    """The product of a distribution per branch. Densities and entropies are ``[..., agents]``."""

    def __init__(self, parts: dict[str, Gaussian | MaskedCategorical]) -> None:
        self.parts = parts

    def log_prob(self, action: Any) -> Tensor:
        return torch.stack([one.log_prob(action[name]) for name, one in self.parts.items()]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([one.entropy() for one in self.parts.values()]).sum(0)


class BranchedPolicy(TensorDictModuleBase):
    """One network writes ``logits`` for all branches; then ``action`` and ``log_prob`` follow."""

    def __init__(
        self,
        context: Context,
        group: GroupSpec,
        model: ModelConfig,
        *,
        scale_mapping: str,
        squashed: bool,
    ) -> None:
        super().__init__()
        self.group, self.branches = group, group.branches()
        self.sizes = [one.action_size * (1 + one.continuous) for one in self.branches.values()]
        self.network = context.build_actor(model, group, "logits", sum(self.sizes))
        self.extractor = NormalParamExtractor(scale_mapping)
        self.bounds = {name: one.bounds() for name, one in self.branches.items() if squashed}
        self._kinds = {
            name: squashed_gaussian_for(*one) for name, one in self.bounds.items() if one
        }
        self.in_keys = [*self.network.in_keys, *group.action_mask_keys]
        self.out_keys = [*self.network.out_keys, (group.name, "action"), (group.name, "log_prob")]

    def get_dist(self, data: TensorDictBase) -> Branches:
        logits = self.network(data).get((self.group.name, "logits")).split(self.sizes, dim=-1)
        masks: Any = self.group.action_mask(data)
        parts: dict[str, Gaussian | MaskedCategorical] = {}
        for (name, branch), own in zip(self.branches.items(), logits, strict=True):
            if not branch.continuous:
                parts[name] = MaskedCategorical(
                    own, None if masks is None else masks.get(name, None)
                )
            elif bounds := self.bounds.get(name):
                loc, scale = self.extractor(own)
                parts[name] = self._kinds[name](loc, scale, *bounds)
            else:
                parts[name] = Gaussian(*self.extractor(own))
        return Branches(parts)

    def forward(self, data: TensorDictBase) -> TensorDictBase:
        policy, explores = self.get_dist(data), exploration_type() == ExplorationType.RANDOM
        action = {
            name: one.sample() if explores else one.deterministic_sample
            for name, one in policy.parts.items()
        }
        data.get(self.group.name).set("action", action).set("log_prob", policy.log_prob(action))
        return data
