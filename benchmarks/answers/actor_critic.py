"""What the options of the off-policy actor-critics are for."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from benchmarks.answers.common import Check, Finding, rounded, train
from benchmarl.algorithms import Mad3pgConfig, algorithm_config_registry
from benchmarl.environments import ToyClass


class RivalsEnv(EnvBase):
    """Each agent sees its own random number. Its group earns the rival's number plus its action.

    So a group's reward depends on nothing that it sees or does. The rival is the other group's
    first agent. A discrete action, 0, 1 or 2, counts as -1, 0 or 1.
    """

    group_map = {"red": ["red_0", "red_1"], "blue": ["blue_0"]}  # noqa: RUF012

    def __init__(self, num_envs: int, continuous: bool, seed: int | None, max_steps: int) -> None:
        super().__init__(batch_size=(num_envs,))
        self.continuous, self.max_steps = continuous, max_steps
        self.generator = torch.Generator().manual_seed(seed or 0)
        action = Bounded(-1.0, 1.0, (1,)) if continuous else Categorical(3)
        self.full_observation_spec_unbatched = self._of_each_agent("observation", Unbounded((1,)))
        self.full_action_spec_unbatched = self._of_each_agent("action", action)
        self.full_reward_spec_unbatched = self._of_each_agent("reward", Unbounded((1,)))

    def _of_each_agent(self, name: str, spec: Any) -> Composite:
        sizes = {group: len(agents) for group, agents in self.group_map.items()}
        return Composite({group: Composite({name: spec}).expand(n) for group, n in sizes.items()})

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        self.steps = 0  # all copies end together
        return self._deal()

    def _deal(self) -> TensorDictBase:
        done = torch.full((*self.batch_size, 1), self.steps == self.max_steps)
        step = TensorDict(done=done, terminated=done.clone(), batch_size=self.batch_size)
        for group, agents in self.group_map.items():
            shape = (*self.batch_size, len(agents))
            numbers = 2 * torch.rand(*shape, 1, generator=self.generator) - 1
            step[group] = TensorDict(observation=numbers, batch_size=shape)
        return step

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        self.steps += 1
        step = self._deal()
        for group, rival in (("red", "blue"), ("blue", "red")):
            action = tensordict[rival, "action"][:, :1]
            action = action if self.continuous else action.unsqueeze(-1) - 1
            reward = tensordict[rival, "observation"][:, :1] + action
            step[group, "reward"] = reward.expand(*step[group].shape, 1).clone()
        return step

    def _set_seed(self, seed: int | None) -> None:
        self.generator.manual_seed(seed or 0)


class Rivals(ToyClass):
    def __init__(self, name: str = "RIVALS", config: dict[str, Any] | None = None) -> None:
        super().__init__(name, config or {"max_steps": 5})

    def get_env_fun(
        self, num_envs: int, continuous_actions: bool, seed: int | None, device: Any
    ) -> Callable[[], EnvBase]:
        return functools.partial(RivalsEnv, num_envs, continuous_actions, seed, **self.config)

    def supports_continuous_actions(self) -> bool:
        return True


def unexplained_share(name: str, continuous: bool, sees_all: bool, seed: int) -> float:
    """Of the variance of red's reward, which is its true Q as the episodes have one step."""
    experiment = train(
        Rivals(config={"max_steps": 1}),
        algorithm_config_registry[name](critic_sees_all_groups=sees_all),
        seed,
        max_n_frames=3000,
        off_policy_init_random_frames=4000,
        prefer_continuous_actions=continuous,
    )
    env, loss = experiment.test_env, experiment.losses["red"]
    steps = env.step(env.rand_action(env.reset()))
    with torch.no_grad():
        output = loss.critics(steps)[0]
    values = loss._expected(output) if name == "mad3pg" else output.mean(-1)
    reward = steps["next", "red", "reward"].squeeze(-1)
    return ((values - reward).square().mean() / reward.var()).item()


def rivals(name: str, continuous: bool, seed: int) -> Finding:
    on, off = (unexplained_share(name, continuous, sees_all, seed) for sees_all in (True, False))
    return f"{on:.1%} with, {off:.0%} without", on < 0.05 and off > 0.9


def return_distribution(seed: int) -> Finding:
    """Blue's number is uniform in [-1, 1] and its action in {-1, 0, 1}, and red sees neither."""
    experiment = train(
        Rivals(config={"max_steps": 1}),
        Mad3pgConfig(n_atoms=7, v_min=-3, v_max=3),
        seed,
        max_n_frames=5000,
        lr_schedule="linear",  # or the last minibatches' noise would stay in the answer
        off_policy_init_random_frames=5000,
        prefer_continuous_actions=False,
    )
    with torch.no_grad():
        logits = experiment.losses["red"].critics(experiment.replay_buffers["red"].sample(1000))
    found: Tensor = logits.softmax(-1).flatten(0, -2).mean(0)
    # The number projects to [1/4, 1/2, 1/4], and the action shifts that.
    expected = torch.tensor([0, 1, 3, 4, 3, 1, 0]) / 12
    return str(rounded(found)), torch.allclose(found, expected, atol=0.03)


def checks() -> Iterator[Check]:
    quick = {("maddpg", True), ("masac", False)}
    for name in ("maddpg", "matd3", "mad3pg", "masac"):
        for continuous in (True, False):
            yield Check(
                f"rivals/{name}/{'continuous' if continuous else 'discrete'}",
                "Q's unexplained variance under 5% with critic_sees_all_groups, over 90% without",
                functools.partial(rivals, name, continuous),
                quick=(name, continuous) in quick,
            )
    yield Check(
        "distribution/mad3pg", "[0, 1, 3, 4, 3, 1, 0] / 12 within 0.03", return_distribution
    )
