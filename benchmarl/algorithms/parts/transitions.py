"""Preparing collected steps for a loss."""

from collections.abc import Iterable

from tensordict import NestedKey, TensorDictBase

from benchmarl.algorithms.parts.context import Context
from benchmarl.environments.specs import GroupSpec, as_key
from benchmarl.ops.reductions import mean_over_agents, zero_absent

OUTCOMES = ("reward", "done", "terminated")
_BYPRODUCTS = (
    *(*OUTCOMES, "truncated", "episode_reward", "action_mask"),
    *("logits", "loc", "scale", "log_prob", "param", "action_value", "chosen_action_value"),
)


def with_agent_outcomes(batch: TensorDictBase, group: GroupSpec) -> TensorDictBase:
    """Where the task has only a shared reward or flag, give it to each agent: ``[..., n, 1]``."""
    after = batch.get("next")
    for name in OUTCOMES:
        if after.get((group.name, name), None) is None:
            shared = after.get(name).unsqueeze(-2)
            after.set((group.name, name), shared.expand(*batch.batch_size, group.n_agents, 1))
    return batch


def with_team_reward(batch: TensorDictBase, group: GroupSpec) -> TensorDictBase:
    """Where the task has no shared reward, use the mean over the agents that acted."""
    if batch.get(("next", "reward"), None) is None:
        rewards = batch.get(("next", group.name, "reward"))
        batch.set(("next", "reward"), mean_over_agents(rewards, group.present(batch)))
    return batch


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
    one_step = [*group.observation_keys, *state, *_BYPRODUCTS]
    one_step += [(group.name, name) for name in _BYPRODUCTS]
    known = [as_key(*when, key) for when in ((), ("next",)) for key in one_step]
    needed = {as_key(key) for key in used}
    return ["collector", *(key for key in known if key not in needed)]
