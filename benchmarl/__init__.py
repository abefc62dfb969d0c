"""Benchmark multi-agent reinforcement learning."""

from benchmarl import algorithms, benchmark, environments, experiment, hydra_config, models, presets
from benchmarl._core.version import __version__

hydra_config._register_schemas()

__all__ = [
    "__version__",
    "algorithms",
    "benchmark",
    "environments",
    "experiment",
    "hydra_config",
    "models",
    "presets",
]
