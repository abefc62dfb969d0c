import pytest
import torch
from torchrl.envs import StepCounter, TransformedEnv, VmasEnv
from vmas.simulator.core import Agent, World
from vmas.simulator.scenario import BaseScenario

from benchmarl.algorithms import MappoConfig
from benchmarl.environments import VmasClass, task_from_env
from benchmarl.errors import UsageError
from benchmarl.presets import get_preset
from tests.support import make, short_task


class Clock(BaseScenario):
    """Pays 1 a step. The first environment ends after 2 steps, the next after 3, the last never."""

    def make_world(self, batch_dim, device, **kwargs):
        world = World(batch_dim, device)
        world.add_agent(Agent("agent_0"))
        self.time = torch.zeros(batch_dim)
        return world

    def reset_world_at(self, env_index=None):
        self.time[slice(None) if env_index is None else env_index] = 0

    def post_step(self):
        self.time += 1

    def observation(self, agent):
        return self.time.unsqueeze(-1)

    def reward(self, agent):
        return torch.ones_like(self.time)

    def done(self):
        return self.time >= torch.tensor([2, 3, 99])[: len(self.time)]


def own_task(env_class=VmasEnv, wrap=lambda env: env):
    class Own(VmasClass):
        def get_env_fun(self, num_envs, continuous_actions, seed, device):
            return lambda: wrap(env_class(Clock(), num_envs=num_envs, seed=seed, max_steps=3))

    return Own("CLOCK", {"max_steps": 3})


def flags(batch, name):
    return batch["next", name].squeeze(-1).int().tolist()


@torch.no_grad()
def make_every_state_worth(value, loss):
    *others, last_bias = loss.critic_network.parameters()
    for weights in others:
        weights.zero_()
    last_bias.fill_(value)


ENDS = [[0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 1, 0]]


@pytest.mark.parametrize(
    "task",
    [
        task_from_env(Clock, max_steps=3),
        own_task(),
        own_task(wrap=lambda env: TransformedEnv(env, StepCounter())),
    ],
)
def test_the_time_limit_truncates_and_the_scenarios_end_terminates(task):
    batch = make(task=task, bootstrap_time_limit=True).collector.collect()
    assert flags(batch, "done") == ENDS
    assert flags(batch, "terminated") == [*ENDS[:2], [0, 0, 0, 0]]
    assert flags(batch, "truncated") == [[0, 0, 0, 0], [0, 0, 0, 0], ENDS[2]]
    assert not batch["truncated"].any()

    batch = make(task=task).collector.collect()
    assert flags(batch, "done") == flags(batch, "terminated") == ENDS
    assert "truncated" not in batch["next"]


@pytest.mark.parametrize("bootstrap", [False, True])
def test_ppos_value_target_bootstraps_only_at_a_truncation(bootstrap):
    task = task_from_env(Clock, max_steps=3)
    experiment = make(MappoConfig(lmbda=1.0), task, gamma=0.5, bootstrap_time_limit=bootstrap)
    make_every_state_worth(8, experiment.losses["agents"])
    batch = experiment.algorithm.process_batch("agents", experiment.collector.collect())
    at_the_limit = [2.75, 3.5, 5.0] if bootstrap else [1.75, 1.5, 1.0]
    expected = [[1.5, 1.0, 1.5, 1.0], [1.75, 1.5, 1.0, 5.0], [*at_the_limit, 5.0]]
    assert batch["agents", "value_target"].reshape(3, 4).tolist() == expected


@pytest.mark.parametrize("task", ["lbf/foraging_10x10_3p_3f", "jaxmpe/simple_spread"])
@pytest.mark.parametrize(
    ("bootstrap", "expected"), [(False, [1, 2, 4, 4]), ("never", [0, 0, 0, 4])]
)
def test_never_makes_a_truncating_tasks_limit_terminal(task, bootstrap, expected):
    task = short_task(task, max_steps=3)
    experiment = make(MappoConfig(lmbda=1.0), task, gamma=0.5, bootstrap_time_limit=bootstrap)
    (group,) = experiment.group_map
    make_every_state_worth(8, experiment.losses[group])
    batch = experiment.collector.collect()
    batch["next", group, "reward"].zero_()
    targets = experiment.algorithm.process_batch(group, batch)[group, "value_target"]
    assert targets[..., 0, 0].tolist() == [expected] * 3


@pytest.mark.parametrize("algorithm", ["iql", "qmix"])
def test_the_published_q_learners_of_foraging_do_not_bootstrap_at_its_limit(algorithm):
    """With γ at 0.99 and hardly any other ends, overestimated values would stay high."""
    task = "lbf/foraging_10x10_3p_3f"
    rule = get_preset("paper", algorithm, task=task).config.bootstrap_time_limit
    experiment = make(algorithm, short_task(task, max_steps=3), bootstrap_time_limit=rule)
    batch = experiment.algorithm.process_batch("agents", experiment.collector.collect())
    assert flags(batch, "terminated") == [[0, 0, 1, 0]] * 3
    assert (batch["next", "agents", "terminated"] == batch["next", "done"].unsqueeze(-1)).all()


def test_a_subclass_that_may_step_differently_is_refused():
    class Mine(VmasEnv):
        pass

    with pytest.raises(UsageError, match="bootstrap_time_limit needs .* builds a Mine"):
        make(task=own_task(Mine), bootstrap_time_limit=True)
