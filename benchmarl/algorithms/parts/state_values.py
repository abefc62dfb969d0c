"""A state-value critic's view of a collected batch."""

from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from benchmarl.models.unrolling import States, unrolling


def values_along(
    critic: TensorDictModuleBase,
    key: NestedKey,
    steps: TensorDictBase,
    carried: dict[str, Any],
    envs_at_once: int,
) -> tuple[Tensor, Tensor]:
    """The values of ``[envs, T]`` steps and of their next observations.

    A critic does not run while collecting, so a recurrent one gets its states here. It goes on from
    where the last batch left it, kept in `carried`, and its state at each step is put in `steps`.
    """
    earlier = carried.get("critic")
    if earlier is not None and len(earlier) == len(steps):  # else the copies are new, and reset
        steps.update(earlier.to(steps.device).unsqueeze(1).expand(steps.shape))
    values, next_values, before, last = [], [], [], []
    for part in steps.split(envs_at_once):
        recorded: dict[Any, States] = {}
        with unrolling(recorded=recorded):
            values.append(critic(part.copy()).get(key))
        with unrolling(recorded=recorded, branch="after"):
            next_values.append(critic(part.get("next").copy()).get(key))
        before.append(TensorDict({}, part.shape))
        last.append(TensorDict({}, part.shape[:1]))
        for layer, states in recorded.items():
            before[-1].update(layer.start_entries(states.before))
            last[-1].update(layer.start_entries(states.after[:, -1]))
    if not last[0].is_empty():
        steps.update(torch.cat(before))
        carried["critic"] = torch.cat(last)
    return torch.cat(values), torch.cat(next_values)
