"""Reading returns off steps, and telling episodes apart."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import torch
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor

from benchmarl.ops.reductions import zero_absent
from benchmarl.rollout.crashes import CRASHED


def leaves(data: TensorDictBase, *path: str) -> Iterator[tuple[tuple[str, ...], Tensor]]:
    """Its tensors by key, several times as fast as ``items(True, True)``."""
    for name, value in data.items():
        if isinstance(value, Tensor):
            yield (*path, name), value
        elif isinstance(value, TensorDictBase):
            yield from leaves(value, *path, name)


def group_values(steps: TensorDictBase, group: str, name: str) -> Tensor:
    """``("next", group, name)`` averaged over agents, or the shared entry; shaped like `steps`."""
    values = steps.get(("next", group, name), None)
    if values is None:
        return steps.get(("next", name)).squeeze(-1)
    if name == "reward":
        values = zero_absent(values, steps.get((group, "mask"), None))
    return values.reshape(*steps.shape, -1).mean(-1)


def pay_of(steps: TensorDictBase, group: str, name: str) -> np.ndarray:
    """``[steps, agents]`` values of ``("next", group, name)``, or one column of the shared entry.

    In NumPy, whose operations on so few numbers cost a fraction of torch's.
    """
    values, size = steps.get(("next", group, name), None), steps.shape.numel()
    if values is None:
        return steps.get(("next", name)).detach().cpu().numpy().reshape(size, 1)
    if name == "reward":
        values = zero_absent(values, steps.get((group, "mask"), None))
    own = values.detach().cpu().numpy().reshape(size, values.shape[steps.ndim], -1)
    return own[..., 0] if own.shape[-1] == 1 else own.mean(-1)


def team_means(values: np.ndarray) -> np.ndarray:
    """``[n]`` from ``[n, agents]``. A mean along so short an axis takes many times as long."""
    return values @ np.ones(values.shape[1]) / values.shape[1]


def ends_of(steps: TensorDictBase) -> np.ndarray:
    """``[steps]`` flags. An episode that a simulator's crash cut has no end."""
    return _unless_crashed(steps.get(("next", "done")), steps).detach().cpu().numpy().reshape(-1)


def _unless_crashed(done: Tensor, steps: TensorDictBase) -> Tensor:
    """The episode's or the agents' `done` flags, without those that a crash set."""
    crashed = steps.get(CRASHED, None)
    return done if crashed is None else done & ~expand_as_right(crashed, done)


def make_ends_terminal(steps: TensorDictBase, groups: Iterable[str]) -> None:
    """In ``[envs, T]`` steps, every truncation becomes a termination, unless a crash made it."""
    after = steps.get("next")
    for flags in (after, *(after.get(name) for name in groups if name in after)):
        if "done" in flags and "terminated" in flags:
            ends = _unless_crashed(flags.get("done"), steps)
            flags.set("terminated", flags.get("terminated") | ends)


def pays_absent_agents(steps: TensorDictBase, group: str) -> bool:
    present, rewards = steps.get((group, "mask"), None), steps.get(("next", group, "reward"), None)
    return present is not None and rewards is not None and bool(rewards[~present].any())


def summed(rewards: Tensor, dim: int) -> Tensor:
    """In float64, so that a return does not depend on how many steps of padding follow it."""
    return rewards.cpu().double().sum(dim).float()


def episode_returns(
    episodes: Sequence[TensorDictBase], groups: Collection[str]
) -> dict[str, Tensor]:
    """``[episodes]`` values of ``<group>_return``, and of ``return``, their mean."""
    returns = {
        f"{group}_return": torch.stack(
            [summed(group_values(episode, group, "reward"), 0) for episode in episodes]
        )
        for group in groups
    }
    return {**returns, "return": torch.stack([*returns.values()]).mean(0)}


def count_distinct(episodes: Iterable[TensorDictBase]) -> int:
    """Episodes with equal returns may still be different games."""
    return len({_digest(episode) for episode in episodes})


def _digest(episode: TensorDictBase) -> bytes:
    digest = hashlib.sha256()
    for values in episode.values(True, True, sort=True):
        if isinstance(values, Tensor):
            digest.update(values.cpu().numpy().tobytes())
    return digest.digest()
