"""The copies of a simulator that live in one process."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarl._core.randomness import keeping_generators
from benchmarl.environments.batched.adapters import Adapter, adapt
from benchmarl.environments.batched.infos import FinalInfo
from benchmarl.environments.batched.layout import Arrays, Layout, Options
from benchmarl.environments.batched.player import Player, seed_globals
from benchmarl.environments.batched.probe import find_layout
from benchmarl.environments.hidden_state import fingerprints
from benchmarl.errors import UsageError

FinalInfos = list[FinalInfo | None]  # for each copy; None while its episode goes on
Recording = tuple[int, list[Arrays]]  # an episode's seed, and its ``[1, agents, ...]`` actions


class Copies:
    """Each call returns new ``[copies, ...]`` arrays, and leaves the global generators as found."""

    def __init__(
        self, factory: Callable[[], Any], seeds: Sequence[int], plan: Options | Layout
    ) -> None:
        adapters: list[Adapter] = []
        with keeping_generators(), contextlib.ExitStack() as on_failure:
            for seed in seeds:
                seed_globals(seed)
                adapters.append(adapt(factory()))
                on_failure.callback(adapters[-1].close)
            if len({id(adapter.simulator) for adapter in adapters}) < len(adapters):
                raise UsageError("The factory must build a new environment each time it is called.")
            self.layout = plan if isinstance(plan, Layout) else find_layout(adapters[0], plan)
            on_failure.pop_all()
        self.players = [Player(adapter, self.layout) for adapter in adapters]

    def reset(self, seeds: Sequence[int | None]) -> Arrays:
        """Start an episode in each copy that has a seed. The other rows are zeros."""
        arrays = self.layout.zeros(len(self.players))
        with keeping_generators():
            for row, seed in enumerate(seeds):
                if seed is not None:
                    self.players[row].reset(seed, arrays, row)
        return arrays

    def step(self, actions: Arrays) -> tuple[Arrays, FinalInfos]:
        arrays = self.layout.zeros(len(self.players))
        with keeping_generators():
            return arrays, [one.step(actions, arrays, row) for row, one in enumerate(self.players)]

    def replay(self, recordings: Sequence[Recording]) -> Arrays | None:
        """The last step of each recorded episode, or None if one no longer goes that far."""
        rows = []
        with keeping_generators():
            for player, (seed, steps) in zip(self.players, recordings, strict=True):
                arrays = self.layout.zeros(1)
                player.reset(seed, arrays, 0)
                for actions in steps:
                    arrays = self.layout.zeros(1)
                    try:
                        if player.step(actions, arrays, 0) is not None:
                            return None
                    except Exception:  # in another episode, these actions may well be illegal
                        return None
                rows.append(arrays)
        return joined(rows)

    def fingerprints(self) -> list[dict[str, int]]:
        return [fingerprints([player.adapter.simulator for player in self.players])]

    def render(self) -> Any:
        return self.players[0].adapter.simulator.render()

    def close(self) -> None:
        for player in self.players:
            player.adapter.close()


def joined(parts: Sequence[Arrays]) -> Arrays:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
