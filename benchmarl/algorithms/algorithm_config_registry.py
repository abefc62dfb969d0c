"""The algorithms that the command line knows by name."""

from typing import TypeVar

from benchmarl._core.registry import Registry
from benchmarl.algorithms.common import AlgorithmConfig

Config = TypeVar("Config", bound=type[AlgorithmConfig])

algorithm_config_registry: Registry[type[AlgorithmConfig]] = Registry("algorithm")


def register_algorithm(config_class: Config) -> Config:
    """Class decorator: offer a config as ``algorithm=<its algorithm's name in lower case>``."""
    algorithm_config_registry[config_class.associated_class().__name__.lower()] = config_class
    return config_class
