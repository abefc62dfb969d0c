"""A Melting Pot substrate as a PettingZoo parallel environment."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarl._core.randomness import RandomStream, keeping_generators

_WORLD = "WORLD."


def player_roles(name: str) -> dict[str, str]:
    from meltingpot import substrate

    roles = substrate.get_factory(name).default_player_roles()
    return {f"player_{index}": role for index, role in enumerate(roles)}


def frame_limit(name: str) -> int:
    """The step at which the substrate cuts off an episode that has not ended before."""
    from meltingpot import substrate

    config = substrate.get_config(name)
    with keeping_generators():  # some draw their map here
        settings = config.lab2d_settings_builder(roles=config.default_player_roles, config=config)
    return int(settings["maxEpisodeLengthFrames"])


class Substrate:
    """Every player sees its own entries. Images stay bytes; the rest become vectors of floats."""

    def __init__(self, name: str) -> None:
        from gymnasium.spaces import Dict, Discrete
        from meltingpot import substrate

        self._factory = substrate.get_factory(name)
        self._roles = self._factory.default_player_roles()
        self._build(seed=0)
        self._limit, self._steps = frame_limit(name), 0
        self.possible_agents = list(player_roles(name))
        self.agents = list(self.possible_agents)
        specs = self._game.observation_spec()[0]
        own = {key: _space(spec) for key, spec in specs.items() if not key.startswith(_WORLD)}
        self._observation_space = Dict(own)
        self._action_space = Discrete(self._game.action_spec()[0].num_values)
        self.state_space = _space(specs[f"{_WORLD}RGB"])
        self._world = np.zeros(self.state_space.shape, np.uint8)

    def observation_space(self, agent: str) -> Any:
        return self._observation_space

    def action_space(self, agent: str) -> Any:
        return self._action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], ...]:
        if seed is not None:
            self._game.close()
            self._build(seed)
        self.agents, self._steps = list(self.possible_agents), 0
        return self._observations(self._game.reset()), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        everyone = self.possible_agents
        step = self._game.step([int(actions[agent]) for agent in everyone])
        self._steps += 1
        timed_out = self._steps >= self._limit  # Melting Pot reports every end as a termination
        if step.last():
            self.agents = []
        return (
            self._observations(step),
            dict(zip(everyone, map(float, step.reward), strict=True)),
            dict.fromkeys(everyone, bool(step.last()) and not timed_out),
            dict.fromkeys(everyone, timed_out),
            {agent: {} for agent in everyone},
        )

    def state(self) -> np.ndarray:
        return self._world

    def render(self) -> np.ndarray:
        return self._world

    def close(self) -> None:
        self._game.close()

    def _build(self, seed: int) -> None:
        with RandomStream(seed):  # it takes no seed, but draws one from Python's generator
            self._game = self._factory.build(self._roles)

    def _observations(self, step: Any) -> dict[str, Any]:
        self._world = step.observation[0][f"{_WORLD}RGB"]
        return dict(zip(self.possible_agents, map(self._own, step.observation), strict=True))

    def _own(self, entries: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return {
            key: np.asarray(entries[key], space.dtype).reshape(space.shape)
            for key, space in self._observation_space.items()
        }


def _space(spec: Any) -> Any:
    from gymnasium.spaces import Box

    if spec.dtype == np.uint8 and len(spec.shape) == 3:
        return Box(0, 255, spec.shape, np.uint8)
    return Box(-np.inf, np.inf, (math.prod(spec.shape),), np.float32)
