"""From an action space to flat branches, and from their arrays back to a simulator's actions."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from benchmarl.environments.batched.spaces import (
    Path,
    check_choices,
    field_name,
    is_nested,
    kind_of,
    parts_of,
)
from benchmarl.errors import UsageError

NO_BOUND = 1e30  # many simulators write float32's largest number for infinity


@dataclasses.dataclass(frozen=True)
class Choice:
    """One of `n` actions. `name` is empty where the branch is the whole action."""

    name: str
    n: int
    start: int

    def decode(self, arrays: Mapping[str, np.ndarray]) -> list[Any]:
        """Each agent's action, from the ``[agents, ...]`` array of every branch."""
        chosen = arrays[self.name]
        return (chosen + self.start if self.start else chosen).tolist()

    def read_masks(self, mask: Any) -> Iterator[tuple[str, np.ndarray]]:
        """The ``[n]`` legal actions of each branch that one agent's mask covers."""
        legal = np.asarray(mask, np.bool_)
        if legal.shape != (self.n,):
            raise ValueError(f"it has shape {legal.shape}, not {(self.n,)}")
        yield self.name, legal


@dataclasses.dataclass(frozen=True)
class Amounts:
    """A Box, flattened."""

    name: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...]
    dtype: Any

    def decode(self, arrays: Mapping[str, np.ndarray]) -> list[Any]:
        values = np.minimum(np.maximum(arrays[self.name], self.low), self.high)
        values = values if self.dtype.kind == "f" else values.round()
        return list(values.astype(self.dtype).reshape(-1, *self.shape))

    def read_masks(self, mask: Any) -> Iterator[tuple[str, np.ndarray]]:
        yield from ()


@dataclasses.dataclass(frozen=True)
class Several:
    """A Dict, a Tuple, or with a `shape` an array of choices."""

    kind: str
    parts: tuple[tuple[Any, "Action"], ...]
    shape: tuple[int, ...] = ()
    dtype: Any = None

    def decode(self, arrays: Mapping[str, np.ndarray]) -> list[Any]:
        rows = list(zip(*(part.decode(arrays) for _, part in self.parts), strict=True))
        if self.kind == "Dict":
            return [dict(zip(dict(self.parts), row, strict=True)) for row in rows]
        if self.kind == "Tuple":
            return rows
        return list(np.array(rows, self.dtype).reshape(-1, *self.shape))

    def read_masks(self, mask: Any) -> Iterator[tuple[str, np.ndarray]]:
        if not isinstance(mask, Mapping):
            if all(one is not None and np.isscalar(one) for one in mask):
                yield from self._split(np.asarray(mask, np.bool_))
                return
            if len(mask) != len(self.parts):
                raise ValueError(f"it has {len(mask)} parts, not {len(self.parts)}")
            mask = dict(zip(dict(self.parts), mask, strict=True))
        if unknown := mask.keys() - dict(self.parts).keys():
            raise ValueError(f"the action has no branch {unknown.pop()!r}")
        for name, part in self.parts:
            if mask.get(name) is not None:
                yield from part.read_masks(mask[name])

    def _split(self, flat: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """One array that holds the masks of all choices, end to end."""
        choices = [one for one in branches_of(self) if isinstance(one, Choice)]
        ends = np.cumsum([one.n for one in choices])
        if len(flat) != ends[-1]:
            raise ValueError(f"it has {len(flat)} entries, not {ends[-1]}")
        return zip((one.name for one in choices), np.split(flat, ends[:-1]), strict=True)


Action = Choice | Amounts | Several


def read_action(space: Any) -> Action:
    action = _read(space, ())
    names = [branch.name for branch in branches_of(action)]
    if not names or len(set(names)) < len(names):
        raise UsageError(f"The action space {space} needs branches with distinct names: {names}.")
    for branch in branches_of(action):
        size = branch.n if isinstance(branch, Choice) else len(branch.low)
        check_choices(f"The action {branch.name}".strip(), size)
    return action


def branches_of(action: Action) -> list[Choice | Amounts]:
    if isinstance(action, Several):
        return [branch for _, part in action.parts for branch in branches_of(part)]
    return [action]


def _read(space: Any, path: Path) -> Action:
    kind, name = kind_of(space), "_".join(map(str, path))
    if kind == "Discrete":
        return Choice(name, int(space.n), int(getattr(space, "start", 0)))
    if kind == "Box":
        low, high = (tuple(np.ravel(side).tolist()) for side in (space.low, space.high))
        return Amounts(name, low, high, tuple(space.shape), np.dtype(space.dtype))
    if is_nested(space):
        parts = parts_of(space).items()
        return Several(kind, tuple((key, _read(part, (*path, key))) for key, part in parts))
    if kind not in ("MultiDiscrete", "MultiBinary"):
        raise UsageError(
            f"{field_name('action', path)} is a {kind} space. "
            "Use Discrete, Box, MultiDiscrete, MultiBinary, Dict or Tuple."
        )
    sizes = np.ravel(space.nvec if kind == "MultiDiscrete" else np.full(space.shape, 2))
    starts = np.broadcast_to(np.ravel(getattr(space, "start", 0)), sizes.shape)
    choices = tuple(
        (index, Choice("_".join(map(str, (*path, index))), int(size), int(starts[index])))
        for index, size in enumerate(sizes)
    )
    return Several(kind, choices, tuple(space.shape), np.dtype(space.dtype))
