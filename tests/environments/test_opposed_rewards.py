"""Which rewards make agents rivals, and the groups that an own environment then gets."""

import numpy as np
import pytest
from pettingzoo.classic import tictactoe_v3

from benchmarl.environments import task_from_env
from benchmarl.environments.opposed_rewards import RewardEvidence
from tests.simulators import Paid


def at_the_end(prize, steps=5, cost=0.0):
    return np.vstack([np.zeros((steps - 1, len(prize))), prize]) - cost


def zero_sum(draw):
    return draw.normal(size=(4, 1)) * [1, -1]


def rare_win(draw):
    return at_the_end(draw.choice([-1, 0, 1], p=[0.05, 0.9, 0.05]) * np.array([1, -1]))


def win_at_a_cost(draw):
    return at_the_end(draw.permutation([1, -1]), steps=draw.integers(3, 20), cost=0.02)


def winner_takes_all(draw):
    return at_the_end(draw.permutation([1, 0]))


def two_against_two(draw):
    return draw.normal(size=(4, 1)) * [1, -1, 1, -1]


def free_for_all(draw):
    return at_the_end(draw.permutation([3, -1, -1, -1]))


def tag(draw):
    return (draw.random((10, 1)) < 0.1) * [10, 10, -5] + draw.normal(0, 0.1, (10, 3))


def shared(draw):
    return draw.normal(size=(4, 1)) * [1, 1]


def individual(draw):
    return at_the_end(draw.choice([-1, 1], 2))


def easy_and_hard(draw):
    return at_the_end([1, -1])


def opposite_noise(draw):
    return shared(draw) + zero_sum(draw)


def food_that_is_always_eaten(draw):
    return draw.permutation(np.vstack([np.eye(2)[draw.integers(2, size=3)], np.zeros((4, 2))]))


def one_meal_on_most_steps(draw):
    return np.eye(2)[draw.integers(2, size=5)] * (draw.random((5, 1)) < 0.95)


def paid_in_turns(draw):
    return np.eye(2)[(np.arange(7) + draw.integers(2)) % 2] * (draw.random((7, 1)) < 0.9)


def a_rare_crash(draw):
    return shared(draw) + at_the_end(np.array([1, -1]) * 500 * (draw.random() < 0.002), steps=4)


RIVALS = {
    **dict.fromkeys([zero_sum, rare_win, win_at_a_cost, winner_takes_all], [0, 1]),
    two_against_two: [0, 1, 0, 1],
    free_for_all: [0, 1, 2, 3],
    tag: [0, 0, 2],
}
TEAMS = [
    *(shared, individual, easy_and_hard, opposite_noise, a_rare_crash),
    *(food_that_is_always_eaten, one_meal_on_most_steps, paid_in_turns),
]


def watched(pay, seed=0, **options):
    """The evidence after each of 50 batches of 10 episodes."""
    draw = np.random.default_rng(seed)
    evidence = RewardEvidence(pay(draw).shape[1], **options)
    for _ in range(50):
        episodes = [pay(draw) for _ in range(10)]
        is_last = np.concatenate([np.arange(len(one)) == len(one) - 1 for one in episodes])
        evidence.add(np.vstack(episodes), is_last, np.array([one.sum(0) for one in episodes]))
        yield evidence


@pytest.mark.parametrize("pay", RIVALS)
def test_rivals_are_found_with_their_sides(pay):
    assert next(one for one in watched(pay) if one.rivals()).sides() == RIVALS[pay]


@pytest.mark.parametrize("pay", TEAMS)
def test_team_mates_never_pass_for_rivals(pay):
    assert not any(one.rivals() for seed in range(3) for one in watched(pay, seed))


def test_a_constant_total_proves_nothing_about_a_trained_team():
    assert not any(one.rivals() for one in watched(winner_takes_all, from_the_start=False))


def groups_of(task):
    env = task.get_env_fun(1, False, 0, "cpu")()
    env.close()
    return env.group_map


@pytest.mark.parametrize(
    ("pay", "groups"),
    [
        (win_at_a_cost, {"p_0": ["p_0"], "p_1": ["p_1"]}),
        (winner_takes_all, {"p_0": ["p_0"], "p_1": ["p_1"]}),
        (two_against_two, {"p_0": ["p_0", "p_2"], "p_1": ["p_1", "p_3"]}),
        (individual, {"p": ["p_0", "p_1"]}),
        (food_that_is_always_eaten, {"p": ["p_0", "p_1"]}),
    ],
)
def test_rivals_of_one_name_get_a_group_for_each_side(pay, groups):
    names = sorted(name for agents in groups.values() for name in agents)
    assert groups_of(task_from_env(Paid, kwargs={"pay": pay, "names": names})) == groups


def test_the_players_of_tic_tac_toe_are_apart():
    task = task_from_env(tictactoe_v3.env, kwargs={"screen_height": 8})
    assert groups_of(task) == {"player_1": ["player_1"], "player_2": ["player_2"]}
