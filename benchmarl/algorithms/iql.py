"""Independent Q-learning (Tan 1993; Tampuu et al. 2017, arXiv 1511.08779)."""

import dataclasses

from benchmarl.algorithms.algorithm_config_registry import register_algorithm
from benchmarl.algorithms.common import Algorithm
from benchmarl.algorithms.families.base import distance_setting, target_network_setting
from benchmarl.algorithms.families.value_based import ValueBased, ValueBasedConfig

__all__ = ["Iql", "IqlConfig"]


@dataclasses.dataclass
class IqlConfig(ValueBasedConfig):
    """Independent Q-learning."""

    delay_value: bool = target_network_setting()
    loss_function: str = distance_setting()

    @staticmethod
    def associated_class() -> type[Algorithm]:
        return Iql


class Iql(ValueBased[IqlConfig]):
    """Each agent runs DQN and treats the others as part of the environment."""

    _config_class = IqlConfig


register_algorithm(IqlConfig)
