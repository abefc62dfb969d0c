"""Small simulators of each kind that `task_from_env` takes, with known answers."""

import os
import random

import gymnasium
import numpy as np
from gymnasium import spaces

VECTOR = spaces.Box(-100, 100, (2,))


class Relay:
    """Duck-typed. Runner k sees (k, step), earns k + 1 a step, and finishes at its own step.

    The first two terminate and the last is truncated. With `joiner`, a fourth runs steps 3 and 4.
    If `sloppy`, the absent ones are paid too, and only a full team has a state.
    """

    render_mode = "rgb_array"

    def __init__(self, ends=(3, 5, 9), joiner=False, last_terminates=False, sloppy=False):
        self.ends = {f"runner_{k}": end for k, end in enumerate([*ends, *[4] * joiner])}
        self.possible_agents = list(self.ends)
        self.last_terminates, self.sloppy = last_terminates, sloppy

    def observation_space(self, agent):
        return VECTOR

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None):
        self.agents, self.now = self.possible_agents[:3], 0
        return self.observe(self.agents), {}

    def observe(self, agents):
        return {one: np.array([int(one[-1]), self.now], np.float32) for one in agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.now += 1
        over = {one: self.now == self.ends[one] for one in actions}
        cut = {one: over[one] and one == "runner_2" and not self.last_terminates for one in actions}
        joining = self.possible_agents[3:] if self.now == 2 else []
        self.agents = [one for one in self.agents if not over[one]] + joining
        paid = self.possible_agents if self.sloppy else actions
        rewards = {one: int(one[-1]) + 1 for one in paid}
        infos = {one: {"success": one != "runner_2"} for one in actions if over[one]}
        ended = {one: over[one] and not cut[one] for one in actions}
        return self.observe([*actions, *joining]), rewards, ended, cut, infos

    def state(self):
        if self.sloppy and len(self.agents) < 3:
            raise AttributeError("only a full team has a state")
        return np.array([self.now])

    def render(self):
        return np.full((16, 16, 3), self.now, np.uint8)


class Drift(gymnasium.Env):
    """Two agents with tuple spaces. It draws from its own generator and from both global ones."""

    observation_space = spaces.Tuple([VECTOR] * 2)
    action_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    def __init__(self, shared_reward=False, repeatable=True):
        self.shared_reward, self.repeatable = shared_reward, repeatable

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = self.np_random.normal(size=(2, 2)), self.np_random.integers(5, 9)
        self.place += 0 if self.repeatable else int.from_bytes(os.urandom(3)) / 2**24
        return tuple(self.place), self.info()

    def info(self):
        self.legal = [np.arange(3) != random.randrange(3) for _ in range(2)]
        return {"action_mask": self.legal}

    def step(self, actions):
        for legal, action in zip(self.legal, actions, strict=True):
            assert legal[action], "an illegal action"
        self.place = self.place + np.array(actions)[:, None] - 1 + np.random.normal(size=(2, 2))
        self.left -= 1
        reward = 7.0 if self.shared_reward else list(-np.abs(self.place[:, 0]))
        return tuple(self.place), reward, self.left == 0, False, self.info()


class Scripted(gymnasium.Env):
    """One agent that always sees `value`, and keeps the last action that it got."""

    def __init__(self, observation_space=VECTOR, value=(0, 0), action_space=None, info=None):
        self.observation_space, self.value, self.info = observation_space, value, info or {}
        self.action_space = spaces.Discrete(2) if action_space is None else action_space

    def reset(self, seed=None, options=None):
        return self.value, self.info

    def step(self, action):
        self.action = action
        return self.value, 1.0, True, False, self.info


class Lock(gymnasium.Env):
    """It opens only if every branch of the action matches its part of the observed code."""

    observation_space = spaces.MultiDiscrete([3, 2, 2])

    def __init__(self, kind):
        turn = spaces.Dict(side=spaces.Discrete(2), push=spaces.Box(-1, 1, (1,)))
        self.action_space = {
            "multi": spaces.MultiDiscrete([3, 2, 2]),
            "dict": spaces.Dict(key=spaces.Discrete(3), turn=turn),
        }[kind]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.code = self.np_random.integers([3, 2, 2])
        return self.code, {}

    def step(self, action):
        assert self.action_space.contains(action)
        if isinstance(action, dict):
            action = [action["key"], action["turn"]["side"], action["turn"]["push"][0] > 0]
        opened = bool((self.code == action).all())
        return self.code, float(opened), True, False, {"opened": True} if opened else {}


class Named(Relay):
    def __init__(self, sizes):
        self.possible_agents, self.sizes = list(sizes), sizes

    def action_space(self, agent):
        return spaces.Discrete(self.sizes[agent])

    def reset(self, seed=None):
        self.agents = self.possible_agents
        return dict.fromkeys(self.agents, np.zeros(2)), {}

    def step(self, actions):
        return self.reset()[0], {}, {}, {}, {}

    state = None


class Overflowing(Relay):
    """The second runner's observation leaves its space at step 2."""

    def observe(self, agents):
        seen = super().observe(agents)
        if self.now == 2:
            seen["runner_1"][0] = 250
        return seen


class Paid:
    """Each episode's ``[steps, agents]`` rewards are `pay(generator)`, whatever the agents do."""

    def __init__(self, pay, names=("player_0", "player_1")):
        self.pay, self.possible_agents = pay, list(names)

    def observation_space(self, agent):
        return VECTOR

    def action_space(self, agent):
        return spaces.Discrete(2)

    def each(self, value):
        return dict.fromkeys(self.agents, value)

    def reset(self, seed=None):
        self.agents, self.left = self.possible_agents, list(self.pay(np.random.default_rng(seed)))
        return self.each(np.zeros(2)), {}

    def step(self, actions):
        rewards = dict(zip(self.agents, self.left.pop(0), strict=True))
        return self.each(np.zeros(2)), rewards, self.each(not self.left), {}, {}


class Recorded(Paid):
    """Its steps are lists of the agents that go on, and then what `step` returns beside sights."""

    def __init__(self, steps, first=("a_0", "a_1"), names=("a_0", "a_1")):
        self.steps, self.first, self.possible_agents = steps, first, list(names)

    def reset(self, seed=None):
        self.agents, self.left = list(self.first), list(self.steps)
        return self.each(np.zeros(2)), {}

    def step(self, actions):
        self.agents, *rest = self.left.pop(0)
        return dict.fromkeys(self.possible_agents, np.zeros(2)), *rest
