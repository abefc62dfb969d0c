"""Value-decomposition networks (Sunehag et al. 2018, arXiv 1706.05296)."""

import dataclasses

from tensordict.nn import TensorDictModuleBase

from benchmarl.algorithms.algorithm_config_registry import register_algorithm
from benchmarl.algorithms.common import Algorithm
from benchmarl.algorithms.families.base import distance_setting, target_network_setting
from benchmarl.algorithms.families.value_based import Mixed, ValueBasedConfig
from benchmarl.algorithms.parts.mixers import sum_mixer

__all__ = ["Vdn", "VdnConfig"]


@dataclasses.dataclass
class VdnConfig(ValueBasedConfig):
    """Value-decomposition networks."""

    delay_value: bool = target_network_setting()
    loss_function: str = distance_setting()

    @staticmethod
    def associated_class() -> type[Algorithm]:
        return Vdn


class Vdn(Mixed[VdnConfig]):
    """The team's value is the sum of the agents' utilities."""

    _config_class = VdnConfig

    def get_mixer(self, group: str) -> TensorDictModuleBase:
        return sum_mixer(self._context, self._group(group))


register_algorithm(VdnConfig)
