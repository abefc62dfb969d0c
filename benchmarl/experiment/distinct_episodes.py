"""Telling episodes apart by all that happened in them."""

import hashlib
from collections.abc import Iterable

from tensordict import TensorDictBase
from torch import Tensor


def count_distinct(episodes: Iterable[TensorDictBase]) -> int:
    """Episodes with equal returns may still be different games."""
    return len({_digest(episode) for episode in episodes})


def _digest(episode: TensorDictBase) -> bytes:
    digest = hashlib.sha256()
    for values in episode.values(True, True, sort=True):
        if isinstance(values, Tensor):
            digest.update(values.cpu().numpy().tobytes())
    return digest.digest()
