"""N-step returns for the off-policy families."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from benchmarl.algorithms.parts.chunks import TRAINED
from benchmarl.algorithms.parts.context import Context
from benchmarl.algorithms.parts.transitions import of_each_agent, truncated_agents
from benchmarl.algorithms.parts.turns import following_moves, is_turn_based
from benchmarl.environments.specs import GroupSpec
from benchmarl.ops.reductions import zero_absent
from benchmarl.ops.returns import n_step_horizon, n_step_reward

HORIZON = "return_horizon"  # [..., 1]: the steps that a transition's reward sums over


def with_n_step_returns(
    batch: TensorDictBase, context: Context, group: GroupSpec, n: int
) -> TensorDictBase:
    """Make each of the ``[envs, T]`` transitions span up to `n` steps.

    It spans fewer where an episode, the batch or a recurrent sequence ends, or where an agent is
    truncated, since that agent's last observation is needed.
    """
    if n == 1 or context.on_policy:  # an on-policy algorithm's n_step shapes its advantages
        return batch
    if is_turn_based(batch, group):
        return _over_own_moves(batch, group, n, context.config.gamma)
    after = batch.get("next").copy()
    after.names = None
    cut = after.get("done").squeeze(-1) | truncated_agents(batch, group).any(-1)
    time = torch.arange(batch.shape[1], device=cut.device)
    if context.chunking:
        cut = cut | ((time + 1) % context.chunking.length == 0)
    horizon = n_step_horizon(cut, n)
    if not context.chunking:  # a recurrent network must see every step; see `at_horizon`
        copies = torch.arange(len(batch), device=cut.device).unsqueeze(-1)
        after = after[copies, time + horizon - 1]

    endings = {
        (): batch.get(("next", "terminated")),
        (group.name,): of_each_agent(batch, group, "terminated"),
    }
    for owner, terminated in endings.items():
        if (reward := batch.get(("next", *owner, "reward"), None)) is not None:
            if owner:  # an agent may leave within the horizon, and its slot then holds anything
                reward = zero_absent(reward, group.present(batch))
            reward, terminated = n_step_reward(
                reward, terminated=terminated, horizon=horizon, gamma=context.config.gamma
            )
            after.set((*owner, "reward"), reward).set((*owner, "terminated"), terminated)
    return batch.set("next", after).set(HORIZON, horizon.unsqueeze(-1))


def _over_own_moves(
    batch: TensorDictBase, group: GroupSpec, n: int, gamma: float
) -> TensorDictBase:
    """In turn-based play, a transition spans up to `n` of its agent's moves."""
    after, following = batch.get("next").copy(), following_moves(batch, group)
    after.names = None
    copies = torch.arange(len(batch), device=following.device).unsqueeze(-1)
    last = torch.arange(batch.shape[1], device=following.device).expand_as(following)
    rewards = after.select("reward", (group.name, "reward"), strict=False)
    total, horizon = rewards.clone(), torch.ones_like(following)
    for ahead in range(1, n):
        goes_on = following[copies, last] >= 0
        last, horizon = torch.where(goes_on, following[copies, last], last), horizon + goes_on
        for key, reward in rewards.items(True, True):
            total.get(key).add_(zero_absent(reward[copies, last], goes_on), alpha=gamma**ahead)
    return batch.set("next", after[copies, last].update(total)).set(HORIZON, horizon.unsqueeze(-1))


def at_horizon(data: TensorDictBase, next_values: Tensor) -> Tensor:
    """From what networks make of ``data["next"]`` to the values that each step bootstraps from."""
    horizon = data.get(HORIZON, None)
    if horizon is None or data.get(TRAINED, None) is None:
        return next_values
    length = data.shape[1]  # the data are [chunks, T] sequences
    last = torch.arange(length, device=horizon.device) + horizon.squeeze(-1) - 1
    chunks = torch.arange(len(data), device=horizon.device).unsqueeze(-1)
    return next_values[chunks, last.clamp(max=length - 1)]


def discount_of(data: TensorDictBase, gamma: float) -> float | Tensor:
    """The discount over each step's horizon, ``[..., 1]`` where horizons vary."""
    horizon = data.get(HORIZON, None)
    return gamma if horizon is None else gamma**horizon
