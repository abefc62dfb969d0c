"""Mixers: from each agent's chosen value to the team's."""

import math

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from torchrl.modules import QMixer, VDNMixer

from benchmarl.algorithms.parts.context import Context
from benchmarl.algorithms.parts.critic_views import choose_view
from benchmarl.environments.specs import GroupSpec

CHOSEN = "chosen_action_value"


def sum_mixer(context: Context, group: GroupSpec) -> TensorDictModule:
    mixer = VDNMixer(n_agents=group.n_agents, device=context.device)
    return TensorDictModule(mixer, [(group.name, CHOSEN)], [CHOSEN])


class MonotonicMixer(TensorDictModuleBase):
    """QMIX's mixer, conditioned on the global state, or else on all the group's observations."""

    def __init__(self, context: Context, group: GroupSpec, embed_dim: int) -> None:
        super().__init__()
        view = choose_view(context, group, centralised=True, actions=False)
        width = sum(math.prod(spec.shape) for spec in view.spec.values(True, True))
        self.mixer = QMixer((width,), embed_dim, group.n_agents, context.device)
        self.in_keys, self.out_keys = [(group.name, CHOSEN), *view.keys], [CHOSEN]

    def forward(self, data: TensorDictBase) -> TensorDictBase:
        chosen, *parts = (data.get(key) for key in self.in_keys)
        state = torch.cat([part.reshape(*data.batch_size, -1) for part in parts], dim=-1)
        return data.set(CHOSEN, self.mixer(chosen.contiguous(), state.to(chosen.dtype)))
