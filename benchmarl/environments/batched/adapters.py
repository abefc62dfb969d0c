"""One way to talk to the four kinds of simulator."""

import contextlib
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from benchmarl.environments.batched.spaces import MASK, kind_of, parts_of
from benchmarl.errors import UsageError

Agent = Hashable
_EVERYONE = "__all__"  # among the flags, it ends the episode
_PLACEHOLDERS = (
    *("ParallelEnv.render", "AECEnv.render", "Env.render"),
    *("ParallelEnv.state", "AECEnv.state"),
)


class Outcome(NamedTuple):
    """What a reset or a step gave, by agent."""

    living: set[Agent]
    observations: Mapping[Agent, Any]
    infos: Mapping[Agent, Any]
    rewards: Mapping[Agent, Any] = {}
    terminated: Mapping[Agent, Any] = {}
    truncated: Mapping[Agent, Any] = {}
    mover: Agent | None = None  # whose turn it is now, in a turn-based game


class Adapter(ABC):
    takes_turns = False
    agents: list[Agent]

    def __init__(self, simulator: Any) -> None:
        self.simulator = simulator
        _OPEN.add(self)

    @abstractmethod
    def spaces(self, agent: Agent) -> tuple[Any, Any]:
        """The agent's observation space and action space."""

    @abstractmethod
    def reset(self, seed: int) -> Outcome: ...

    @abstractmethod
    def step(self, actions: Mapping[Agent, Any]) -> Outcome:
        """`actions` has one for every possible agent."""

    def state_reader(self) -> Callable[[], Any] | None:
        for owner in (self.simulator, getattr(self.simulator, "unwrapped", None)):
            if callable(read := getattr(owner, "state", None)):
                return None if _is_placeholder(read) else read
        return None

    def can_render(self) -> bool:
        render = getattr(self.simulator, "render", None)
        is_real = callable(render) and not _is_placeholder(render)
        return is_real and getattr(self.simulator, "render_mode", "rgb_array") == "rgb_array"

    def close(self) -> None:
        _OPEN.discard(self)
        if callable(close := getattr(self.simulator, "close", None)):
            with _keeping_pygame() if _OPEN else contextlib.nullcontext():
                close()


_OPEN: weakref.WeakSet[Adapter] = weakref.WeakSet()


@contextlib.contextmanager
def _keeping_pygame() -> Iterator[None]:
    """A simulator's close() may quit pygame, which frees the fonts and screens of all others."""
    modules = [sys.modules.get(name) for name in ("pygame", "pygame.display")]
    with contextlib.ExitStack() as stack:
        for names in map(vars, filter(None, modules)):
            stack.callback(names.update, quit=names["quit"])
            names["quit"] = lambda: None
        yield


class _PettingZoo(Adapter):
    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        self.agents = list(simulator.possible_agents)

    def spaces(self, agent: Agent) -> tuple[Any, Any]:
        return self.simulator.observation_space(agent), self.simulator.action_space(agent)

    def _living(
        self, terminated: Mapping[Agent, Any], truncated: Mapping[Agent, Any]
    ) -> set[Agent]:
        agents = self.simulator.agents
        if any(terminated.values()) or any(truncated.values()):
            return {one for one in agents if not (terminated.get(one) or truncated.get(one))}
        return set(agents)


class _Parallel(_PettingZoo):
    def reset(self, seed: int) -> Outcome:
        observations, infos = _unpacked(self.simulator.reset(seed=seed), "reset")
        return Outcome(set(self.simulator.agents), observations, infos or {})

    def step(self, actions: Mapping[Agent, Any]) -> Outcome:
        if list(actions) != (agents := list(self.simulator.agents)):
            actions = {agent: actions[agent] for agent in agents}
        result = self.simulator.step(actions)
        observations, rewards, terminated, truncated, infos = _unpacked(result, "step")
        for name, values in zip(_RESULTS["step"][:4], result, strict=False):
            if not isinstance(values, Mapping):
                raise UsageError(
                    f"The environment's step() gives a {type(values).__name__} as its {name}, "
                    "but must give a dict by agent."
                )
        everyone = [*agents, *self.simulator.agents]
        terminated, truncated = _spelled_out(terminated, truncated, everyone)
        living = self._living(terminated, truncated)
        return Outcome(living, observations, infos or {}, rewards, terminated, truncated)


class _TurnBased(_PettingZoo):
    """A step is one agent's move. The empty moves that remove finished agents take no step."""

    takes_turns = True

    def reset(self, seed: int) -> Outcome:
        self.simulator.reset(seed=seed)
        return self._outcome({})

    def step(self, actions: Mapping[Agent, Any]) -> Outcome:
        self.simulator.step(actions[self.simulator.agent_selection])
        return self._outcome(dict(self.simulator.rewards))

    def _outcome(self, rewards: Mapping[Agent, Any]) -> Outcome:
        game = self.simulator
        flags = dict(game.terminations), dict(game.truncations)
        terminated, truncated = _spelled_out(*flags, game.agents)
        living, infos = self._living(terminated, truncated), dict(game.infos)
        observations = {one: game.observe(one) for one in game.agents if one not in living}
        for _ in range(len(game.agents) if living else 0):
            if game.agent_selection in living:
                break
            game.step(None)
        # Only now, because an action mask may depend on whose turn it is.
        observations |= {one: game.observe(one) for one in game.agents if one in living}
        mover = game.agent_selection if living else None
        return Outcome(
            living, observations, infos | game.infos, rewards, terminated, truncated, mover
        )


class _Gymnasium(Adapter):
    """Where both spaces are tuples of one length, each member is an agent. Else there is one."""

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        both = (simulator.observation_space, simulator.action_space)
        members = [list(parts_of(one).values()) for one in both if kind_of(one) == "Tuple"]
        self._is_team = len(members) == 2 and len(members[0]) == len(members[1])
        pairs = list(zip(*members, strict=True)) if self._is_team else [both]
        self.agents = [f"agent_{index}" for index in range(len(pairs))]
        self._spaces = dict(zip(self.agents, pairs, strict=True))
        self._living: set[Agent] = set()

    def spaces(self, agent: Agent) -> tuple[Any, Any]:
        return self._spaces[agent]

    def reset(self, seed: int) -> Outcome:
        observations, info = _unpacked(self.simulator.reset(seed=seed), "reset")
        self._living = set(self.agents)
        return Outcome(self._living, self._each(observations, "observation"), self._infos(info))

    def step(self, actions: Mapping[Agent, Any]) -> Outcome:
        chosen = tuple(actions[agent] for agent in self.agents)
        result = _unpacked(self.simulator.step(chosen if self._is_team else chosen[0]), "step")
        rewards, terminated, truncated = map(self._shared, result[1:4], _RESULTS["step"][1:4])
        if not _is_list(result[1]):
            rewards = {one: rewards[one] for one in self._living}
        self._living = {one for one in self._living if not (terminated[one] or truncated[one])}
        observations, infos = self._each(result[0], "observation"), self._infos(result[4])
        return Outcome(self._living, observations, infos, rewards, terminated, truncated)

    def _each(self, values: Any, what: str) -> dict[Agent, Any]:
        values = values if self._is_team else [values]
        if len(values) != len(self.agents):
            raise UsageError(
                f"The environment gave {len(values)} entries as its {what}, "
                f"but its spaces have {len(self.agents)} agents."
            )
        return dict(zip(self.agents, values, strict=True))

    def _shared(self, values: Any, what: str) -> dict[Agent, Any]:
        """One value for all agents, or one for each."""
        if isinstance(values, Mapping) and what != "info":
            raise UsageError(f"The environment's {what} is a dict, but must be a value or a list.")
        return self._each(values, what) if _is_list(values) else dict.fromkeys(self.agents, values)

    def _infos(self, info: Any) -> dict[Agent, Any]:
        if not isinstance(info, Mapping):
            return self._shared(info or {}, "info")
        if MASK not in info:
            return dict.fromkeys(self.agents, info)
        return {one: {**info, MASK: mask} for one, mask in self._each(info[MASK], MASK).items()}


def adapt(simulator: Any) -> Adapter:
    if hasattr(simulator, "possible_agents"):
        return (_TurnBased if hasattr(simulator, "agent_iter") else _Parallel)(simulator)
    spaces = [getattr(simulator, name, None) for name in ("observation_space", "action_space")]
    if all(space is not None and not callable(space) for space in spaces):
        return _Gymnasium(simulator)
    raise UsageError(
        f"The factory returned a {type(simulator).__name__}, but must return a PettingZoo "
        "environment with possible_agents, a Gymnasium environment or a VMAS scenario."
    )


def default_group(adapter: Adapter) -> str | None:
    """The name for all agents, where the simulator does not name them itself."""
    return "agents" if isinstance(adapter, _Gymnasium) else None


_RESULTS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}


def _unpacked(result: Any, method: str) -> Any:
    names = _RESULTS[method]
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise UsageError(f"The environment's {method}() must return ({', '.join(names)}).")
    return result


def _spelled_out(
    terminated: Mapping[Agent, bool], truncated: Mapping[Agent, bool], agents: Sequence[Agent]
) -> tuple[Mapping[Agent, bool], Mapping[Agent, bool]]:
    """With ``__all__`` given to each agent that has no flag of its own."""
    if _EVERYONE not in terminated and _EVERYONE not in truncated:
        return terminated, truncated
    ended, cut = dict(terminated), dict(truncated)
    all_ended, all_cut = ended.pop(_EVERYONE, False), cut.pop(_EVERYONE, False)
    for agent in agents:
        if not (ended.get(agent) or cut.get(agent)):
            ended[agent], cut[agent] = all_ended, all_cut
    return ended, cut


def _is_list(values: object) -> bool:
    return isinstance(values, list | tuple) or bool(getattr(values, "ndim", 0))


def _is_placeholder(method: Any) -> bool:
    """Whether it is a base class's, which only raises."""
    return getattr(method, "__qualname__", "") in _PLACEHOLDERS
