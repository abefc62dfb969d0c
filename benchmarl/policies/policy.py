"""A trained policy that speaks the environment's own format."""

import secrets
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch

from benchmarl._core.names import unknown_name
from benchmarl._core.randomness import RandomStream, derive_seed
from benchmarl._core.values import Allowed, checked
from benchmarl.environments.batched.spaces import MASK
from benchmarl.errors import UsageError
from benchmarl.policies.clock import Cast, Clock
from benchmarl.policies.formats import Seen
from benchmarl.policies.team import Team, other_batch

ByAgent = Mapping[Any, Any]
Steps = int | Sequence[int] | np.ndarray | torch.Tensor


class Policy:
    """What `load_policy` returns.

    Attributes:
        agents: the names of the agents that it acts for, as text.
        groups: those names by group.
        frames: how many frames it was trained on.
        checkpoint: the file that it came from.
    """

    def __init__(
        self,
        teams: Sequence[Team],
        cast: Cast,
        everyone: Mapping[str, Sequence[str]],
        trained: Collection[str],
        checkpoint: Path,
        frames: int,
        seed: int | None,
    ) -> None:
        self._teams, self._trained = {team.group.name: team for team in teams}, trained
        self._cast = cast
        self._clock: Clock | None = None
        self._places = {
            agent: (group, slot)
            for group, agents in everyone.items()
            for slot, agent in enumerate(agents)
        }
        self.groups = {name: list(everyone[name]) for name in self._teams}
        self.agents = [agent for agents in self.groups.values() for agent in agents]
        self.checkpoint, self.frames = checkpoint, frames
        self._stream = _stream(secrets.randbits(63) if seed is None else seed)

    def __repr__(self) -> str:
        return f"Policy(groups={list(self.groups)}, frames={self.frames})"

    def reset(self, rows: Any = None, *, seed: int | None = None) -> None:
        """Begin new episodes: all, or the `rows` of a batch, given as indices or as flags.

        A `seed` restarts the actions that are sampled.
        """
        stream = self._stream if seed is None else _stream(seed)
        remembering = [(team, team.rows) for team in self._teams.values() if team.rows is not None]
        flags = [None if rows is None else _flags(rows, count) for _, count in remembering]
        if rows is None or self._clock is None:
            self._clock = None
        else:
            self._clock = self._clock.restarted(_flags(rows, len(self._clock.step)).numpy())
        for (team, _), own in zip(remembering, flags, strict=True):
            team.reset(own)
        self._stream = stream

    @overload
    def act(
        self,
        observations: ByAgent,
        infos: ByAgent | None = None,
        *,
        deterministic: bool = True,
        step: Steps | None = None,
    ) -> dict[Any, Any]: ...

    @overload
    def act(
        self,
        observations: Sequence[ByAgent],
        infos: Sequence[ByAgent] | None = None,
        *,
        deterministic: bool = True,
        step: Steps | None = None,
    ) -> list[dict[Any, Any]]: ...

    def act(
        self,
        observations: Any,
        infos: Any = None,
        *,
        deterministic: bool = True,
        step: Steps | None = None,
    ) -> Any:
        """An action for each agent in `observations`. One call is one step of each group in it.

        A batch is a first dimension on every array, or a list of such dicts. `infos` are needed
        where the task gives its action masks there. With `deterministic` off, a stochastic policy
        samples. `step` counts the episode's steps from 0, for all rows or for each; it is asked
        for where a group with memory joins at a step that the calls do not reveal. Input that is
        refused changes nothing.
        """
        is_list = isinstance(observations, list | tuple)
        given = list(observations) if is_list else [observations]
        placed = list(map(self._placed, given, _infos_of_each(infos, len(given), is_list)))
        batch = None if is_list else self._batch_size(placed[0])
        alone = [len(one) == 1 for one in given]
        calls = [
            (team, [one.get(name, {}) for one in placed])
            for name, team in self._teams.items()
            if any(name in one for one in placed)
        ]
        steps = [team.read(call, batch, alone) for team, call in calls]
        self._clock = self._advanced(placed, batch, step)
        actions = [dict.fromkeys(one) for one in given]  # in the caller's order
        with nullcontext() if deterministic else self._stream:
            for (team, call), seen in zip(calls, steps, strict=True):
                if self._clock is not None and team.steps_while_absent:
                    team.catch_up(seen, self._clock.step)
                team.actor.deterministic = deterministic
                for chosen, own in zip(actions, team.act(seen, call, batch), strict=True):
                    chosen.update(own)
        return actions if is_list else actions[0]

    def _advanced(
        self, placed: Sequence[Collection[str]], batch: int | None, step: Steps | None
    ) -> Clock | None:
        """The clock after a call that has the groups of `placed`. None if no group needs one."""
        if not (self._cast.remembering and placed):
            return self._clock
        present = np.repeat([self._cast.flags(groups) for groups in placed], batch or 1, axis=0)
        clock = self._clock or Clock.started(self._cast, len(present))
        if len(clock.step) != len(present):
            if present.any():
                raise other_batch(len(clock.step), len(present))
            present = np.zeros_like(clock.acted)  # an empty dict has no batch size
        return clock.advanced(present, None if step is None else _steps(step, len(present)))

    def _placed(self, observations: Any, infos: Any) -> dict[str, dict[int, Seen]]:
        """By group and slot."""
        if not isinstance(observations, Mapping):
            raise UsageError(
                "act() takes a dict from agent to observation, or a list of such dicts, "
                f"but got a {type(observations).__name__}."
            )
        if infos is not None and (not isinstance(infos, Mapping) or MASK in infos):
            raise UsageError("infos must be a dict from each agent to its own info.")
        placed: dict[str, dict[int, Seen]] = {}
        for agent, observation in observations.items():
            group, slot = self._place_of(agent)
            info = None if infos is None else infos.get(agent)
            info = info if infos is None or isinstance(info, Mapping) else {}
            if slot in placed.setdefault(group, {}):
                raise UsageError(f"{agent!r} and {placed[group][slot].agent!r} are the same agent.")
            placed[group][slot] = Seen(agent, observation, info)
        return placed

    def _place_of(self, agent: Hashable) -> tuple[str, int]:
        if str(agent) not in self._places:
            raise unknown_name("agent", agent, self.agents)
        group, slot = self._places[str(agent)]
        if group not in self._teams:
            reason = "was not loaded" if group in self._trained else "the run did not train"
            raise UsageError(
                f"{agent!r} is in group '{group}', which {reason}. "
                "Pass only the observations of policy.agents."
            )
        return group, slot

    def _batch_size(self, placed: Mapping[str, Mapping[int, Seen]]) -> int | None:
        """That of the first observation, which the others must share."""
        for group, seen in placed.items():
            first = next(iter(seen.values()))
            if (size := self._teams[group].format.batch_size(first.observation)) == 0:
                raise UsageError(f"The observation of {first.agent!r} is an empty batch.")
            return size
        return None


def _stream(seed: int) -> RandomStream:
    return RandomStream(derive_seed(checked("seed", seed, int, Allowed()), "policy"))


def _infos_of_each(infos: Any, count: int, is_list: bool) -> list[Any]:
    if infos is None or not is_list:
        return [infos] * count
    if not isinstance(infos, list | tuple) or len(infos) != count:
        raise UsageError(f"infos must be a list of {count}, as the observations are.")
    return list(infos)


def _steps(step: Steps, count: int) -> np.ndarray:
    """``[count]``."""
    steps = np.ravel(step.cpu() if isinstance(step, torch.Tensor) else step)
    if steps.dtype.kind not in "iu" or len(steps) not in (1, count) or steps.min() < 0:
        raise UsageError(f"step must be a whole number from 0, or {count} of them.")
    return np.broadcast_to(steps, count).astype(np.int64)


def _flags(rows: Any, count: int) -> torch.Tensor:
    """``[count]``, from flags or indices."""
    chosen = np.ravel(rows.cpu() if isinstance(rows, torch.Tensor) else rows)
    if chosen.dtype == np.bool_ and len(chosen) == count:
        return torch.tensor(chosen)
    if len(chosen) and (chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= count):
        raise UsageError(f"reset() takes {count} flags, or indices from 0 to {count - 1}.")
    return torch.from_numpy(np.isin(np.arange(count), chosen))
