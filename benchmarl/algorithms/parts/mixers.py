"""Mixers: from each agent's chosen value to the team's."""

import math

import torch
from tensordict.nn import TensorDictModule
from torch import Tensor
from torchrl.modules import QMixer, VDNMixer

from benchmarl.algorithms.parts.context import Context
from benchmarl.algorithms.parts.critic_views import choose_view
from benchmarl.environments.specs import GroupSpec
from benchmarl.ops.mixing import monotonic_mix

CHOSEN = "chosen_action_value"


def sum_mixer(context: Context, group: GroupSpec) -> TensorDictModule:
    mixer = VDNMixer(n_agents=group.n_agents, device=context.device)
    return TensorDictModule(mixer, [(group.name, CHOSEN)], [CHOSEN])


class _MonotonicMixer(QMixer):
    """TorchRL's hypernetworks, with a quicker mix."""

    def forward(self, chosen: Tensor, *parts: Tensor) -> Tensor:
        """``[..., agents, 1]`` values, and the state in parts of any shape, to ``[..., 1]``."""
        state = torch.cat([part.reshape(*chosen.shape[:-2], -1) for part in parts], dim=-1)
        state = state.to(chosen.dtype)
        return monotonic_mix(
            chosen,
            hidden_weight=self.hyper_w_1(state).unflatten(-1, (self.n_agents, -1)),
            hidden_bias=self.hyper_b_1(state),
            weight=self.hyper_w_final(state),
            bias=self.V(state),
        )


def monotonic_mixer(context: Context, group: GroupSpec, embed_dim: int) -> TensorDictModule:
    """QMIX's mixer, conditioned on the global state, or else on all the group's observations."""
    view = choose_view(context, group, centralised=True, actions=False)
    width = sum(math.prod(spec.shape) for spec in view.spec.values(True, True))
    mixer = _MonotonicMixer((width,), embed_dim, group.n_agents, context.device)
    return TensorDictModule(mixer, [(group.name, CHOSEN), *view.keys], [CHOSEN])
