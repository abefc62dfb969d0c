"""Moving target networks towards the ones being trained."""

from typing import Any

import torch
from torchrl.objectives import HardUpdate, LossModule, SoftUpdate
from torchrl.objectives.utils import TargetNetUpdater

from benchmarl.algorithms.losses.base import GroupLoss


class _ModuleTargets:
    """Follows a `GroupLoss`, whose targets are plain modules, with one fused call per step."""

    def _follow(self, loss: GroupLoss) -> None:
        self.loss_module, self.initialized = loss, True
        pairs = loss.target_pairs()
        self._averaged = [pair for pair in pairs if pair[0].is_floating_point()]
        self._counters = [pair for pair in pairs if not pair[0].is_floating_point()]

    @torch.no_grad()
    def _move(self, share: float) -> None:
        if self._averaged:
            sources, targets = zip(*self._averaged, strict=True)
            torch._foreach_lerp_(targets, sources, share)
        for source, target in self._counters:
            target.copy_(source)

    def init_(self) -> None:
        self._move(1.0)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({type(self.loss_module).__name__})"


class SoftTargets(_ModuleTargets, SoftUpdate):
    def __init__(self, loss: GroupLoss, tau: float) -> None:
        self._follow(loss)
        self.eps = 1 - tau

    def step(self) -> None:
        self._move(1 - self.eps)


class HardTargets(_ModuleTargets, HardUpdate):
    def __init__(self, loss: GroupLoss, interval: int) -> None:
        self._follow(loss)
        self.value_network_update_interval, self.counter = interval, 0

    def step(self) -> None:
        self.counter += 1
        if self.counter >= self.value_network_update_interval:
            self.counter = 0
            self._move(1.0)


def target_updater(loss: LossModule, config: Any) -> TargetNetUpdater:
    ours = isinstance(loss, GroupLoss)
    if config.soft_target_update:
        return (SoftTargets if ours else SoftUpdate)(loss, tau=config.polyak_tau)
    interval = config.hard_target_update_frequency
    if ours:
        return HardTargets(loss, interval)
    return HardUpdate(loss, value_network_update_interval=interval)
