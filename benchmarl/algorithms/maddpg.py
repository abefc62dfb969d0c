"""Multi-agent DDPG (Lowe et al. 2017, arXiv 1706.02275)."""

import dataclasses

from benchmarl.algorithms.algorithm_config_registry import register_algorithm
from benchmarl.algorithms.common import Algorithm
from benchmarl.algorithms.families.actor_critic import Ddpg, DdpgConfig

__all__ = ["Maddpg", "MaddpgConfig"]


class Maddpg(Ddpg):
    """DDPG whose critic sees the state, or else the group's observations, and all its actions."""

    _centralised = True


@register_algorithm
@dataclasses.dataclass
class MaddpgConfig(DdpgConfig):
    """Multi-agent DDPG."""

    @staticmethod
    def associated_class() -> type[Algorithm]:
        return Maddpg

    @staticmethod
    def has_centralized_critic() -> bool:
        return True
