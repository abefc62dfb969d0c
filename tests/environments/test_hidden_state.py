"""State that lies off the usual paths is restored, or a resume says that it is not."""

import collections
import functools
import itertools
import random

import numpy as np
import pytest
import torch
from gymnasium import spaces

from benchmarl.environments import task_from_env
from benchmarl.environments.hidden_state import fingerprints
from benchmarl.environments.snapshot import Snapshots
from tests.cards import CardsTask
from tests.environments.test_independent_vmas import Apart
from tests.support import train

DICE = np.random.default_rng(0)


class Holder:
    calls = 0

    def __init__(self, draw):
        self.draw = draw

    def count_in_class(self):
        Holder.calls += 1


class Slotted:
    __slots__ = ("calls",)

    def __call__(self):
        self.calls = getattr(self, "calls", 0) + 1


def counter():
    calls = 0

    def count():
        nonlocal calls
        calls += 1

    return count


def closed_over(dice):
    return lambda: dice.random()


GENERATORS = {
    "space": lambda: spaces.Box(0, 1, (), seed=0).sample,
    "closure": lambda: closed_over(np.random.default_rng(0)),
    "method": lambda: random.Random(0).random,
    "default": lambda: lambda dice=np.random.RandomState(0): dice.rand(),  # noqa: B008
    "partial": lambda: functools.partial(torch.rand, (), generator=torch.Generator()),
}
OTHERS = {
    "nonlocal": counter,
    "global": lambda: lambda: DICE.random(),
    "class": lambda: Holder(None).count_in_class,
    "slots": Slotted,
    "iterator": lambda: functools.partial(next, iter(range(9))),
    "generator function": lambda: (one for one in itertools.count()).__next__,
    "order": lambda: collections.deque([1, 2, 3]).rotate,
}


@pytest.mark.parametrize("kind", GENERATORS)
def test_a_generator_is_restored_wherever_the_simulator_holds_it(kind):
    saved, fresh = Holder(GENERATORS[kind]()), Holder(GENERATORS[kind]())
    source, target = Snapshots(saved), Snapshots(fresh)
    saved.draw()
    assert fingerprints(fresh) != fingerprints(saved)
    assert target.restore(source.take())
    assert fingerprints(fresh) == fingerprints(saved)
    assert fresh.draw() == saved.draw()


@pytest.mark.parametrize("kind", OTHERS)
def test_other_state_shows_in_the_fingerprints(kind):
    simulator = Holder(OTHERS[kind]())
    before = fingerprints(simulator)
    simulator.draw()
    assert fingerprints(simulator) != before


class Counting(Apart):
    def make_world(self, batch_dim, device, **kwargs):
        self.count = counter()
        return super().make_world(batch_dim, device)

    def post_step(self):
        self.count()


class Levels:
    """Pays more from its tenth episode on, which no earlier episode shows."""

    possible_agents = ("ann",)
    episodes = 0

    def __init__(self, counts=True):
        self.counts = counts

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.episodes = ["ann"], self.episodes + self.counts
        self.dice = np.random.default_rng(seed)
        return {"ann": self.dice.random(1, "f")}, {}

    def step(self, actions):
        rewards = {"ann": float(self.episodes > 9)}
        return {"ann": self.dice.random(1, "f")}, rewards, {"ann": False}, {"ann": False}, {}


def resume(task):
    folder = train(task=task, max_n_frames=12, evaluation=False).folder_name
    train(task=task, max_n_frames=24, evaluation=False, restore_file=str(folder))


@pytest.mark.parametrize(
    ("task", "name"),
    [
        (task_from_env(Counting, max_steps=3), "calls"),
        (task_from_env(Levels, max_steps=1), "episodes"),
        (CardsTask(), "total_steps"),
    ],
)
def test_a_resume_names_what_it_could_not_restore(task, name):
    with pytest.warns(UserWarning, match=f"not be exact: the environment's {name} could not be"):
        resume(task)


@pytest.mark.parametrize(
    "task",
    [
        task_from_env(Apart, max_steps=3),
        task_from_env(Levels, kwargs={"counts": False}, max_steps=3),
    ],
)
def test_an_exact_resume_raises_no_doubt(task, recwarn):
    resume(task)
    assert not [
        one for one in recwarn if "be exact" in str(one.message) or "fresh" in str(one.message)
    ]


def test_a_pettingzoo_game_that_is_not_built_in_is_watched_like_a_users():
    from pettingzoo.butterfly import knights_archers_zombies_v11

    game = knights_archers_zombies_v11.parallel_env()
    game.reset(seed=0)
    before = fingerprints(game)
    game.unwrapped.zombie_spawn_interval.increment()  # no reset clears it
    assert sum(before[name] != one for name, one in fingerprints(game).items()) == 1
