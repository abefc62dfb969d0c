"""A model of your own: a network with a skip connection, as policy and as critic.

From Python:            python examples/custom_model.py
From the command line:  python examples/custom_model.py algorithm=mappo task=toy/identity \
                            model=layers/residual model.width=32
"""

import sys
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from benchmarl.cli import main
from benchmarl.environments import ToyTask
from benchmarl.experiment import Experiment
from benchmarl.models import AgentNetworks, Model, ModelConfig, register_model
from benchmarl.presets import get_preset


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.embed, self.refine = nn.Linear(inputs, width), nn.Linear(width, width)
        self.head = nn.Linear(width, outputs)

    def forward(self, rows: Tensor) -> Tensor:
        hidden = self.embed(rows).relu()
        return self.head(hidden + self.refine(hidden).relu())


class Residual(Model):
    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.joins_agents = self.centralised and self.input_has_agent_dim
        inputs = sum(spec.shape[-1] for spec in self.input_spec.values(True, True))
        inputs *= self.n_agents if self.joins_agents else 1
        outputs = self.output_leaf_spec.shape[-1]
        # This takes care of shared or per-agent weights, centralised or not.
        self.networks = AgentNetworks(lambda: Block(inputs, width, outputs), self)

    def _forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        features = torch.cat([tensordict[key] for key in self.in_keys], dim=-1)
        if self.joins_agents:
            features = features.flatten(-2)  # [..., agents, F] to [..., agents * F]
        return tensordict.set(self.out_key, self.networks(features))


@register_model
@dataclass
class ResidualConfig(ModelConfig):
    width: int = 64

    @staticmethod
    def associated_class() -> type[Model]:
        return Residual


if __name__ == "__main__" and sys.argv[1:]:
    main()
elif __name__ == "__main__":
    preset = get_preset("fast", "mappo", model="residual", critic_model="residual")
    preset.config.max_n_frames, preset.config.save_folder = 76_800, "outputs"
    Experiment(task=ToyTask.IDENTITY.get_from_yaml(), seed=0, **vars(preset)).run()
