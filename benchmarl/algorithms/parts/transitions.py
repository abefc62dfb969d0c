"""Preparing collected steps for a loss."""

from collections.abc import Iterable

from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from benchmarl.algorithms.parts.context import Context
from benchmarl.environments.specs import GroupSpec, as_key
from benchmarl.ops.reductions import mean_over_agents, zero_absent

OUTCOMES = ("reward", "done", "terminated")
BYPRODUCTS = (
    *(*OUTCOMES, "truncated", "episode_reward", "action_mask", "neighbour_indices"),
    *("logits", "loc", "scale", "log_prob", "param", "action_value", "chosen_action_value"),
)


def with_agent_outcomes(batch: TensorDictBase, group: GroupSpec) -> TensorDictBase:
    """Where the task has only a shared reward or flag, give it to each agent."""
    for name in OUTCOMES:
        batch.set(("next", group.name, name), of_each_agent(batch, group, name))
    return with_last_observations(batch, group)


def of_each_agent(batch: TensorDictBase, group: GroupSpec, name: str) -> Tensor:
    """A reward or flag as ``[..., agents, 1]``."""
    own = batch.get(("next", group.name, name), None)
    if own is not None:
        return own
    return batch.get(("next", name)).unsqueeze(-2).expand(*batch.batch_size, group.n_agents, 1)


def truncated_agents(batch: TensorDictBase, group: GroupSpec) -> Tensor:
    """``[..., agents]``, true for those that act in a step and are cut off after it."""
    done, terminated = (of_each_agent(batch, group, name) for name in OUTCOMES[1:])
    return zero_absent((done & ~terminated).squeeze(-1), group.present(batch))


def with_last_observations(batch: TensorDictBase, group: GroupSpec) -> TensorDictBase:
    """A truncated agent is gone at the next step, but its last observation still has a value."""
    present, present_after = group.present(batch), group.present(batch.get("next"))
    if present is not None and present_after is not None:
        batch.set(("next", group.name, "mask"), present_after | truncated_agents(batch, group))
    return batch


def with_team_reward(batch: TensorDictBase, group: GroupSpec, *, alone: bool) -> TensorDictBase:
    """The mean over the group's agents, as in the logged return, or else the shared reward.

    That comes first only for a group that is `alone` in its task: otherwise it may span rivals.
    """
    rewards = batch.get(("next", group.name, "reward"), None)
    if rewards is not None and not (alone and batch.get(("next", "reward"), None) is not None):
        batch.set(("next", "reward"), mean_over_agents(rewards, group.present(batch)))
    return with_last_observations(batch, group)


def without_absent_agents(batch: TensorDictBase, group: GroupSpec) -> TensorDictBase:
    """A shallow copy with absent agents' slots zeroed, so that no central network sees them."""
    batch = batch.copy()
    present = group.present(batch)
    if present is None:
        return batch
    batch.set(group.name, batch.get(group.name).apply(lambda slots: zero_absent(slots, present)))
    after = batch.get(("next", group.name), None)
    if after is not None:
        # An agent's last reward and flags belong to the step it acted in, not to the next one.
        present_after = after.get("mask", present)
        for key, slots in list(after.items(True, True)):
            if key != "mask":
                after.set(key, zero_absent(slots, present if key in OUTCOMES else present_after))
    return batch


def unused_keys(context: Context, group: GroupSpec, used: Iterable[NestedKey]) -> list[NestedKey]:
    """What environments and policies write but `used` lacks. Callbacks' entries are not listed."""
    state = [] if context.state_spec is None else list(context.state_spec.keys(True, True))
    one_step = [*group.observation_keys, *state, *BYPRODUCTS]
    one_step += [(group.name, name) for name in BYPRODUCTS]
    known = [as_key(*when, key) for when in ((), ("next",)) for key in one_step]
    needed = {as_key(key) for key in used}
    # Sequences have a ("collector", "mask") of their own, so for them the nest stays.
    episode_ids = ("collector", "traj_ids") if context.chunking else "collector"
    return [episode_ids, *(key for key in known if key not in needed)]
