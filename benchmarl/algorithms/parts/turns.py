"""Turn-based play, where an agent's transition runs from one of its moves to its next."""

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase

from benchmarl.environments.specs import GroupSpec
from benchmarl.ops.returns import discounted_sum, next_flagged

_EPISODE = ("collector", "traj_ids")


def takes_turns(env: EnvBase, group: str) -> bool:
    return env.observation_spec.get((group, "turn"), None) is not None


def is_turn_based(batch: TensorDictBase, group: GroupSpec) -> bool:
    return batch.get((group.name, "turn"), None) is not None


def fold_turns(
    batch: TensorDictBase, group: GroupSpec, open_moves: TensorDictBase | None
) -> tuple[TensorDictBase, TensorDictBase]:
    """Give each move in ``[envs, T]`` steps all that happens until its agent moves again or ends.

    Returns ``[envs, agents + T]`` steps, in each of which only the mover is present, and the
    ``[envs, agents]`` moves whose outcome lies beyond the batch. Given back with the next batch,
    those are its first steps.
    """
    name, names = group.name, batch.names
    batch = batch.copy()
    batch.names = None
    batch = torch.cat([_reopened(open_moves, batch, group), batch], dim=1)
    after, (envs, length) = batch.get("next"), batch.shape
    made, present = batch.get((name, "turn")), group.present(batch)  # [envs, steps, agents]
    made = made if present is None else made & present
    closes = after.get((name, "turn")) | after.get((name, "done")).squeeze(-1) | after.get("done")
    closes[:, : group.n_agents] = False
    time = torch.arange(length, device=made.device).view(1, length, 1)
    closing_step = next_flagged(closes)
    moves, stays_open = made & (closing_step < length), made & (closing_step == length)
    earned = discounted_sum(after.get((name, "reward")).squeeze(-1), done=closes, discount=1.0)

    copies = torch.arange(envs, device=made.device).unsqueeze(-1)
    at = (time * stays_open).amax(1)  # [envs, agents]
    own = torch.eye(group.n_agents, dtype=torch.bool, device=made.device) & stays_open[copies, at]
    left_open = batch[copies, at].set((name, "turn"), own)
    left_open.set(("next", name, "reward"), (earned[copies, at] * own).unsqueeze(-1))

    outcome = after[copies, torch.where(moves, closing_step, time).amax(-1)]
    outcome.set((name, "reward"), (earned * moves).unsqueeze(-1))
    outcome.set((name, "mask"), moves & ~outcome.get((name, "terminated")).squeeze(-1))
    batch.set((name, "mask"), moves).set("next", outcome)
    batch.names = names
    return batch, left_open


def _reopened(
    open_moves: TensorDictBase | None, batch: TensorDictBase, group: GroupSpec
) -> TensorDictBase:
    """A step for each agent. It is nobody's turn there, unless the move's episode goes on."""
    steps = batch[:, :1].expand(len(batch), group.n_agents).clone()
    goes_on: Tensor | bool = False
    if open_moves is not None and open_moves.shape == steps.shape:
        open_moves = open_moves.to(batch.get(_EPISODE).device)
        goes_on = (open_moves.get(_EPISODE) == steps.get(_EPISODE)).unsqueeze(-1)
        steps.update(open_moves.select(*steps.keys(True, True), strict=False))
    turn, reward = steps.get((group.name, "turn")) & goes_on, ("next", group.name, "reward")
    steps.set(reward, steps.get(reward).masked_fill(~turn.unsqueeze(-1), 0.0))
    return steps.set((group.name, "turn"), turn)


def following_moves(batch: TensorDictBase, group: GroupSpec) -> Tensor:
    """For folded ``[envs, T]`` steps, that of the mover's next move in its episode, or else -1."""
    moves, after = batch.get((group.name, "mask")), batch.get("next")
    later = next_flagged(moves).roll(-1, 1)
    later[:, -1] = length = batch.shape[1]
    ends = after.get((group.name, "done")).squeeze(-1) | after.get("done")
    return torch.where(moves & ~ends & (later < length), later, -1).amax(-1)
