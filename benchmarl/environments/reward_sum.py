"""Each agent's return so far."""

import torch
from tensordict import TensorDictBase
from torchrl.envs import RewardSum


class PresentRewardSum(RewardSum):
    """Counts only the steps in which an agent was present, as losses and evaluation do."""

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        next_tensordict = super()._step(tensordict, next_tensordict)
        for key in self.out_keys:
            present = None if isinstance(key, str) else tensordict.get((*key[:-1], "mask"), None)
            if present is not None:
                now, before = next_tensordict.get(key), tensordict.get(key, 0.0)
                next_tensordict.set(key, torch.where(present.unsqueeze(-1), now, before))
        return next_tensordict
