"""From an observation space to the arrays that hold its values."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchmarl.environments.batched.spaces import (
    MASK,
    Key,
    Path,
    check_choices,
    field_name,
    follow,
    kind_of,
    leaves_of,
    members_of,
    parts_of,
)
from benchmarl.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Leaf:
    """An array of one agent's, found at `path` in its observation and stored under `key`."""

    key: Key
    path: Path
    shape: tuple[int, ...]
    dtype: Any = np.float32

    def encode(self, observations: Sequence[Any]) -> np.ndarray:
        """``[observations, *shape]``."""
        if self.path:
            observations = [follow(one, self.path) for one in observations]
        return self._encode(observations)

    def write(self, observations: Sequence[Any], out: np.ndarray, slots: Any) -> None:
        """Encode into these slots of the ``[agents, *shape]`` array."""
        if type(self) is Leaf and isinstance(slots, slice):
            values = [follow(one, self.path) for one in observations] if self.path else observations
            if getattr(values[0], "shape", None) == self.shape:  # a whole group, with one copy
                np.concatenate(values, out=out.reshape(-1, *self.shape[1:]), casting="unsafe")
                return
        out[slots] = self.encode(observations)

    def _encode(self, values: Sequence[Any]) -> np.ndarray:
        array = np.asarray(values, self.dtype)
        if array.shape[1:] != self.shape and (array.ndim, self.shape) != (1, (1,)):
            raise ValueError(f"it has shape {array.shape[1:]}, not {self.shape}")
        return array.reshape(-1, *self.shape)


@dataclasses.dataclass(frozen=True)
class _OneHot(Leaf):
    """Discrete and MultiDiscrete values, as one-hot vectors side by side."""

    starts: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()

    def _encode(self, values: Sequence[Any]) -> np.ndarray:
        index = np.asarray(values, np.int64).reshape(len(values), len(self.sizes)) - self.starts
        if ((index < 0) | (index >= self.sizes)).any():
            raise ValueError(f"{values[0]} is out of range")
        encoded = np.zeros((len(values), *self.shape), self.dtype)
        np.put_along_axis(encoded, index + np.cumsum((0, *self.sizes[:-1])), 1, axis=1)
        return encoded


@dataclasses.dataclass(frozen=True)
class _Padded(Leaf):
    """A list as ``[S, F]``, or without `features` as the ``[S]`` flags of its filled rows."""

    features: tuple[Leaf, ...] = ()
    space: Any = dataclasses.field(default=None, compare=False)

    def _encode(self, values: Sequence[Any]) -> np.ndarray:
        padded = np.zeros((len(values), *self.shape), self.dtype)
        for rows, value in zip(padded, values, strict=True):
            members = members_of(self.space, value)
            if (count := len(members)) > len(rows):
                raise ValueError(f"it has {count} members, but task.list_length is {len(rows)}")
            if not self.features:
                rows[:count] = True
            elif count:
                parts = [leaf.encode(members).reshape(count, -1) for leaf in self.features]
                rows[:count] = np.concatenate(parts, axis=1)
        return padded


def has_mask(space: Any) -> bool:
    return kind_of(space) == "Dict" and MASK in parts_of(space)


def observation_leaves(space: Any, list_length: int | Mapping[str, int] | None) -> tuple[Leaf, ...]:
    """The leaves of a space, without its action mask. Keys are relative to the group."""
    names = set(parts_of(space)) - {MASK} if kind_of(space) == "Dict" else None
    is_root = names == {"observation"}
    leaves: list[Leaf] = []
    for path, part in leaves_of(space):
        if path[:1] != (MASK,):
            key = (*(() if is_root else ("observation",)), *map(str, path))
            key = key[-1:] if path == ("neighbour_indices",) else key  # for MFQ, not for the model
            is_list = kind_of(part) == "Sequence"
            leaves += _list(key, path, part, list_length) if is_list else [_leaf(key, path, part)]
    if not any(math.prod(leaf.shape) for leaf in leaves):
        raise UsageError(f"The observation space {space} holds nothing to observe.")
    if len({leaf.key for leaf in leaves}) < len(leaves):
        keys = ["/".join(leaf.key) for leaf in leaves]
        raise UsageError(f"Two parts of the observation are named {max(keys, key=keys.count)}.")
    return tuple(leaves)


def _leaf(key: Key, path: Path, space: Any) -> Leaf:
    kind = kind_of(space)
    if kind in ("Discrete", "MultiDiscrete"):
        sizes = np.ravel(space.n if kind == "Discrete" else space.nvec)
        starts = np.broadcast_to(np.ravel(getattr(space, "start", 0)), sizes.shape)
        shape = (int(sizes.sum()),)
        check_choices(field_name("observation", path), shape[0])
        return _OneHot(key, path, shape, starts=tuple(starts.tolist()), sizes=tuple(sizes.tolist()))
    if kind not in ("Box", "MultiBinary"):
        raise UsageError(
            f"{field_name('observation', path)} is a {kind} space. Use Box, Discrete, "
            "MultiDiscrete, MultiBinary, Dict, Tuple, or a Sequence of those."
        )
    is_image = space.dtype == np.uint8 and len(space.shape) > 1
    return Leaf(
        key, path, tuple(map(int, space.shape)) or (1,), np.uint8 if is_image else np.float32
    )


def _list(key: Key, path: Path, space: Any, stated: int | Mapping[str, int] | None) -> list[Leaf]:
    length = stated.get(key[-1]) if isinstance(stated, Mapping) else stated
    if length is None:
        raise UsageError(
            f"{field_name('observation', path)} is a list of varying length. "
            "Set task.list_length to the length that it is padded to."
        )
    features = tuple(_leaf(key, inner, part) for inner, part in leaves_of(space.feature_space))
    width = sum(math.prod(leaf.shape) for leaf in features)
    return [
        _Padded(key, path, (length, width), features=features, space=space),
        _Padded((*key[:-1], f"{key[-1]}_mask"), path, (length,), np.bool_, space=space),
    ]
