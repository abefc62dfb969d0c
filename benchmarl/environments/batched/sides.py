"""Playing at random to find the rivals among agents whose names are alike."""

import numpy as np

from benchmarl.environments.batched.adapters import Adapter, Agent
from benchmarl.environments.batched.layout import Arrays, Layout
from benchmarl.environments.batched.player import Player
from benchmarl.environments.batched.probe import legal_actions
from benchmarl.environments.opposed_rewards import RewardEvidence

_FIRST_STEPS, _MOST_STEPS = 500, 10_000  # play goes on only while a group is suspect
_LONGEST_EPISODE = 250


def find_sides(adapter: Adapter, layout: Layout) -> dict[Agent, int]:
    """A side for each member of the groups that prove to hold rivals."""
    undecided = {
        group.name: (group, RewardEvidence(len(group.agents)))
        for group in layout.groups
        if len(group.agents) > 1
    }
    player, generator = Player(adapter, layout), np.random.default_rng(0)
    sides: dict[Agent, int] = {}
    steps = 0
    while undecided and steps < _MOST_STEPS:
        rewards, is_last = _episode(player, generator)
        steps += len(is_last)
        for name, (group, evidence) in list(undecided.items()):
            own = rewards[group.name]
            evidence.add(own, is_last, own.sum(0, keepdims=True))
            if steps >= _FIRST_STEPS:
                if rivals := evidence.rivals():
                    sides.update(zip(group.agents, evidence.sides(), strict=True))
                if rivals or not evidence.is_suspect():
                    del undecided[name]
    return sides


def _episode(
    player: Player, generator: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each group's ``[steps, agents]`` rewards, and the ``[steps]`` flags of the episode's end."""
    layout = player.layout
    steps: list[Arrays] = []
    arrays = layout.zeros(1)
    player.reset(int(generator.integers(2**31)), arrays, 0)
    while len(steps) < _LONGEST_EPISODE and not arrays[("done",)].any():
        actions, arrays = legal_actions(layout, arrays, generator), layout.zeros(1)
        player.step(actions, arrays, 0)
        steps.append({key: one for key, one in arrays.items() if key[-1] in ("reward", "done")})
    rewards = {
        group.name: np.concatenate([step[group.name, "reward"][..., 0] for step in steps])
        for group in layout.groups
    }
    # Training names a reward that is not finite, with its agent and frame.
    finite = {name: np.where(np.isfinite(one), one, 0) for name, one in rewards.items()}
    return finite, np.array([step[("done",)].item() for step in steps])
