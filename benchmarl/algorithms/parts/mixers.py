"""Mixers: from each agent's chosen value to the team's."""

import math

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.modules import VDNMixer

from benchmarl.algorithms.parts.context import Context
from benchmarl.algorithms.parts.critic_views import choose_view
from benchmarl.environments.specs import GroupSpec
from benchmarl.ops.mixing import monotonic_mix

CHOSEN = "chosen_action_value"


class _Mixer(TensorDictModule):
    """A `TensorDictModule`, as TorchRL's QMixerLoss demands, with less work around each call."""

    def forward(self, data: TensorDictBase) -> TensorDictBase:
        return data.set(CHOSEN, self.module(*(data.get(key) for key in self.in_keys)))


def sum_mixer(context: Context, group: GroupSpec) -> TensorDictModule:
    mixer = VDNMixer(n_agents=group.n_agents, device=context.device)
    return _Mixer(mixer, [(group.name, CHOSEN)], [CHOSEN])


class _MonotonicMixer(nn.Module):
    """The paper's four hypernetworks start with a linear layer each, so one layer serves all."""

    def __init__(self, state_width: int, n_agents: int, embed_dim: int) -> None:
        super().__init__()
        self.widths = [n_agents * embed_dim, embed_dim, embed_dim, embed_dim]
        self.hyper = nn.Linear(state_width, sum(self.widths))
        self.state_value = nn.Linear(embed_dim, 1)

    def forward(self, chosen: Tensor, *parts: Tensor) -> Tensor:
        """``[..., agents, 1]`` values, and the state in parts of any shape, to ``[..., 1]``."""
        # Bytes are pixels. Unscaled, they make weights so large that the gradient overflows.
        parts = tuple(part / 255 if part.dtype == torch.uint8 else part for part in parts)
        flat = [part.reshape(*chosen.shape[:-2], -1).to(chosen.dtype) for part in parts]
        state = flat[0] if len(flat) == 1 else torch.cat(flat, dim=-1)
        hidden_weight, hidden_bias, weight, features = self.hyper(state).split(self.widths, dim=-1)
        return monotonic_mix(
            chosen,
            hidden_weight=hidden_weight.unflatten(-1, (chosen.shape[-2], -1)),
            hidden_bias=hidden_bias,
            weight=weight,
            bias=self.state_value(features.relu()),
        )


def monotonic_mixer(context: Context, group: GroupSpec, embed_dim: int) -> TensorDictModule:
    """QMIX's mixer, conditioned on the global state, or else on all the group's observations."""
    view = choose_view(context, group, centralised=True, actions=False)
    width = sum(math.prod(spec.shape) for spec in view.spec.values(True, True))
    mixer = _MonotonicMixer(width, group.n_agents, embed_dim).to(context.device)
    return _Mixer(mixer, [(group.name, CHOSEN), *view.keys], [CHOSEN])
