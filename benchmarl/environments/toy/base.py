"""What the toy environments share: one group, fixed-length episodes, a generator of their own."""

from abc import abstractmethod
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Composite, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from benchmarl.utils import DEVICE_TYPING

GROUP = "agents"


class ToyEnv(EnvBase):
    """A batch of games. Subclasses call `_declare`, then give `_begin`, `_play` and `_observe`."""

    has_continuous_actions = False

    def __init__(
        self, num_envs: int, seed: int | None, device: DEVICE_TYPING, n_agents: int, max_steps: int
    ) -> None:
        super().__init__(device=device, batch_size=(num_envs,))
        self.n_agents, self.max_steps = n_agents, max_steps
        self.group_map = {GROUP: [f"agent_{index}" for index in range(n_agents)]}
        self.steps = torch.zeros(num_envs, dtype=torch.long, device=device)
        self.generator = torch.Generator(device).manual_seed(seed or 0)

    @abstractmethod
    def _begin(self, starting: Tensor) -> None:
        """Start a new episode in the environments flagged in ``[envs]``."""

    @abstractmethod
    def _play(self, action: Tensor) -> Tensor:
        """Apply ``[envs, agents, ...]`` actions. Rewards are ``[envs, agents]`` or ``[envs]``."""

    @abstractmethod
    def _observe(self) -> dict[str, Any]:
        """The group's observations by name, and optionally the global ``state``."""

    def _draw_symbols(self, count: int) -> Tensor:
        """``[envs, agents]`` uniform integers below `count`."""
        shape = (*self.batch_size, self.n_agents)
        return torch.randint(count, shape, generator=self.generator, device=self.device)

    def _declare(self, action: TensorSpec, *, shared_reward: bool = False) -> None:
        """Set the specs from one agent's action spec and from what `_observe` gives."""
        seen = {
            key: Unbounded(value.shape[1:], dtype=value.dtype)
            for key, value in self._observe().items()
        }
        state = {"state": seen.pop("state")} if "state" in seen else {}
        self.reward_key_of_game = "reward" if shared_reward else (GROUP, "reward")

        def per_agent(specs: dict[str, TensorSpec]) -> dict[str, Composite]:
            return {GROUP: Composite(specs, shape=(self.n_agents,))}

        def on_device(specs: dict[str, TensorSpec]) -> Composite:
            return Composite(specs).to(self.device)

        actions = {"action": action.expand(self.n_agents, *action.shape)}
        rewards = per_agent({"reward": Unbounded((self.n_agents, 1))})
        flag = Categorical(2, (1,), dtype=torch.bool)
        self.full_observation_spec_unbatched = on_device({**per_agent(seen), **state})
        self.full_action_spec_unbatched = on_device(per_agent(actions))
        self.full_reward_spec_unbatched = on_device(
            {"reward": Unbounded((1,))} if shared_reward else rewards
        )
        self.full_done_spec_unbatched = on_device({"done": flag, "terminated": flag.clone()})

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        flags = None if tensordict is None else tensordict.get("_reset", None)
        starting = torch.ones_like(self.steps, dtype=torch.bool) if flags is None else flags[:, 0]
        self.steps = self.steps.masked_fill(starting, 0)
        self._begin(starting)
        return self._situation()

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        reward = self._play(tensordict[GROUP, "action"])
        self.steps = self.steps + 1
        return self._situation().set(self.reward_key_of_game, reward.float().unsqueeze(-1))

    def _set_seed(self, seed: int | None) -> None:
        self.generator.manual_seed(seed or 0)

    def _situation(self) -> TensorDictBase:
        seen = self._observe()
        done = (self.steps >= self.max_steps).unsqueeze(-1)
        root = {"state": seen.pop("state")} if "state" in seen else {}
        group = TensorDict(seen, (*self.batch_size, self.n_agents), device=self.device)
        root |= {GROUP: group, "done": done, "terminated": done.clone()}
        return TensorDict(root, self.batch_size, device=self.device)
