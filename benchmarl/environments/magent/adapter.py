"""MAgent2's parallel environment, with the right walls in its global state."""

import importlib
from typing import Any

from benchmarl.environments.refusal import refusing


class MAgentWorld:
    """Everything but `reset` is the simulator's own."""

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        build = importlib.import_module(f"magent2.environments.{name}").parallel_env
        with refusing(name, settings):
            self._world = build(**{"render_mode": "rgb_array", **settings})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._world, name)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        world = self._world
        outcome = world.reset(seed=seed)
        # Pursuit draws new walls for each episode, but its state would keep those of the first.
        walls = world.env._get_walls_info()
        world.base_state[..., 0] = 0
        world.base_state[walls[:, 0], walls[:, 1], 0] = 1
        return outcome
