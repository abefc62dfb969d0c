"""Small helpers for scripts and extensions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch

from benchmarl._core.interpolation import as_written
from benchmarl._core.names import import_dotted
from benchmarl._core.randomness import keeping_generators, seed_generators
from benchmarl._core.yaml_files import read_settings

__all__ = ["DEVICE_TYPING", "local_seed", "seed_everything"]

DEVICE_TYPING: TypeAlias = torch.device | str | int


def seed_everything(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch."""
    seed_generators(seed)


@contextmanager
def local_seed() -> Iterator[None]:
    """Put the three global CPU generators back afterwards. Also works as a decorator."""
    with keeping_generators():
        yield


# Extensions written for BenchMARL import these two.
def _read_yaml_config(config_file: str) -> dict[str, Any]:
    return as_written(read_settings(config_file))


def _class_from_name(name: str) -> Any:
    return import_dotted(name)
