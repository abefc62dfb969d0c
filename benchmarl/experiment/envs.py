"""Building a run's environments, and saving and restoring them in mid-episode."""

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from torch.nn import ModuleList
from torch.nn.parameter import is_lazy
from torchrl.data import Composite
from torchrl.envs import (
    Compose,
    EnvBase,
    InitTracker,
    ParallelEnv,
    SerialEnv,
    TensorDictPrimer,
    Transform,
    TransformedEnv,
    VmasWrapper,
)

from benchmarl._core import ranks
from benchmarl._core.cores import usable_cores
from benchmarl._core.randomness import derive_seed
from benchmarl._core.secrets import masked
from benchmarl.algorithms.parts.mean_field import MeanActionTracker
from benchmarl.environments import TaskClass
from benchmarl.environments.batched.env import BatchedEnv
from benchmarl.environments.hidden_state import fingerprints, merged_fingerprints
from benchmarl.environments.replayable import ReplayableEnv
from benchmarl.environments.snapshot import Snapshots
from benchmarl.environments.vmas.env import take_over
from benchmarl.environments.vmas.grouping import check_spaces_agree
from benchmarl.environments.vmas.independence import Independence
from benchmarl.errors import UsageError
from benchmarl.experiment.config import ExperimentConfig
from benchmarl.models import ModelConfig

if TYPE_CHECKING:
    from vmas.simulator.environment import Environment

_FORGETFUL = (Compose, ModuleList, InitTracker, TensorDictPrimer, MeanActionTracker)
_UNUSED_SETTINGS = r"(?s)Scenario kwargs: (.*) passed but not used"
_MOST_EVALUATION_SIMULATORS = 32  # further episodes are played in rounds


class EnvBuilder:
    def __init__(
        self, task: TaskClass, config: ExperimentConfig, *, continuous: bool, seed: int
    ) -> None:
        self._task, self._config, self._continuous, self._seed = task, config, continuous, seed
        self._independence = Independence(self._vmas_simulator)

    def for_evaluation(self, episodes: int) -> EnvBase:
        """`episodes` copies if the task is batched, else a single one."""
        seed = derive_seed(self._seed, "evaluation env")
        simulators = min(episodes, _MOST_EVALUATION_SIMULATORS)
        env = _build(self._factory(episodes, seed), num_envs=simulators)
        self._adapt_vmas(env, seed)
        return TransformedEnv(env, Compose(*self._task.get_env_transforms(env)), auto_unwrap=False)

    def for_training(self, copies: int, vectorised: bool) -> EnvBase:
        own = ranks.own_seed(self._seed)
        if vectorised:
            workers = usable_cores() if self._config.parallel_collection else 0
            seed = derive_seed(own, "env")
            # A stored run goes on with whatever settings it has.
            with contextlib.nullcontext() if self._config.restore_file else _using_all_settings():
                env = _build(self._factory(copies, seed), workers=workers)
            self._adapt_vmas(env, seed)
        else:
            seeds = [derive_seed(own, "env", index) for index in range(copies)]
            factories = [
                functools.partial(ReplayableEnv, self._factory(1, seed), seed, index)
                for index, seed in enumerate(seeds)
            ]
            batched = ParallelEnv if self._config.parallel_collection else SerialEnv
            env = batched(copies, factories)
        if tuple(env.batch_size) != (copies,):
            raise UsageError(
                f"The task was asked for {copies} environments, "
                f"but built one of batch size {tuple(env.batch_size)}."
            )
        transforms = [*self._task.get_env_transforms(env), self._task.get_reward_sum_transform(env)]
        return TransformedEnv(env, Compose(*transforms), auto_unwrap=False)

    def _adapt_vmas(self, env: EnvBase, seed: int) -> None:
        *wrappers, core = _layers(env)
        if not isinstance(core, VmasWrapper):
            return
        vmas = take_over(core)
        check_spaces_agree(core.group_map, core._env)
        self._independence.ensure(core, seed)
        if not self._config.bootstrap_time_limit:
            return
        if vmas is None:
            raise UsageError(
                "experiment.bootstrap_time_limit needs TorchRL's own VmasEnv or VmasWrapper, "
                f"but the task builds a {type(core).__name__}."
            )
        vmas.truncate_at_time_limit()
        for wrapper in wrappers:
            wrapper.empty_cache()

    def _vmas_simulator(self, copies: int, seed: int) -> "Environment":
        return core_of(self._factory(copies, seed)())._env

    def _factory(self, copies: int, seed: int) -> Callable[[], EnvBase]:
        return self._task.get_env_fun(
            num_envs=copies,
            continuous_actions=self._continuous,
            seed=seed,
            device=self._config.sampling_device,
        )


def _build(factory: Callable[..., EnvBase], **if_batched: int) -> EnvBase:
    """`if_batched` are further arguments for a `BatchedEnv`, which `get_env_fun` cannot take."""
    is_batched = isinstance(factory, functools.partial) and factory.func is BatchedEnv
    return factory(**if_batched) if is_batched else factory()


@contextlib.contextmanager
def _using_all_settings() -> Iterator[None]:
    """VMAS only warns of a setting that its scenario does not take."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", _UNUSED_SETTINGS, UserWarning)
        try:
            yield
        except UserWarning as warning:
            if not (unused := re.match(_UNUSED_SETTINGS, str(warning))):
                raise
            names = ", ".join(re.findall(r"[{ ]'(\w+)': ", unused[1]))  # values may be secrets
            raise UsageError(f"The task's scenario has no use for the setting {names}.") from None


def _layers(env: EnvBase) -> list[EnvBase]:
    """The transformed environments from the outside in, and then what they wrap."""
    return [env, *_layers(env.base_env)] if isinstance(env, TransformedEnv) else [env]


def core_of(env: EnvBase) -> EnvBase:
    return _layers(env)[-1]


def batched_core(env: EnvBase) -> BatchedEnv | None:
    """The copies of a simulator under the transforms, if that is what the environment is."""
    core = core_of(env)
    return core if isinstance(core, BatchedEnv) else None


def with_recurrent_state(
    make_env: Callable[[], EnvBase], model: ModelConfig, groups: Mapping[str, list[str]]
) -> EnvBase:
    """Flag each episode's first step as ``is_init``, and carry the policy's state between steps."""
    env, states = make_env(), Composite()
    for group, agents in groups.items():
        state = model._member(group).get_model_state_spec()
        if not state.is_empty():
            states[group] = state.expand(len(agents))
    transforms = [InitTracker()]
    if not states.is_empty():
        primers = states.expand(env.batch_size).to(env.device)
        transforms.append(TensorDictPrimer(primers, reset_key="_reset"))
    return TransformedEnv(env, Compose(*transforms), auto_unwrap=False)


class EnvMemory:
    """An environment's state: a snapshot of a vectorised one, or its copies' open episodes.

    `built_from` holds the settings that shaped the environment. A state saved under other
    settings is not restored, because it would bring those settings back.
    """

    def __init__(
        self,
        env: EnvBase,
        built_from: dict[str, Any],
        *,
        replicated: bool = False,
        replays: bool = True,
    ) -> None:
        self._built_from = built_from
        self._transforms = []
        while isinstance(env, TransformedEnv):
            self._transforms.append(env.transform)
            env = env.base_env
        self._core = env
        has_copies = isinstance(env, BatchedEnv) or (
            replicated and isinstance(env, SerialEnv | ParallelEnv)
        )
        self._replays = replays and has_copies
        self._snapshots = None
        if env.batch_size and not has_copies:
            snapshots = Snapshots(env._env if isinstance(env, VmasWrapper) else env, env.device)
            self._snapshots = snapshots if snapshots.sees_everything else None

    @property
    def has_transforms(self) -> bool:
        """Whether any transform might have learned something."""
        members = [one for many in self._transforms for one in many.modules()]
        return not all(type(one) in _FORGETFUL for one in members)

    def keep_workers_through_signals(self) -> None:
        if self._replays and isinstance(self._core, ParallelEnv):
            self._core.leave_signals_to(os.getpid())

    def state_dict(self) -> dict[str, Any]:
        return {
            "built_from": self._built_from,
            "transforms": [_transform_state(transform) for transform in self._transforms],
            "episodes": list(self._core.open_episode()) if self._replays else None,
            "snapshot": self._snapshots.take() if self._snapshots else None,
            "fingerprints": self._fingerprints(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        """Restore what can be restored. Returns why the open episodes could not be, if so."""
        then, now = masked(state["built_from"]), masked(self._built_from)
        changed = [key for key in {**now, **then} if then.get(key) != now.get(key)]
        try:
            for transform, saved in zip(self._transforms, state["transforms"], strict=True):
                _restore_transform(transform, saved)
        except (RuntimeError, ValueError):
            if not changed:  # otherwise their state is per copy, and the copies are new
                raise
        if changed:
            return f"{changed[0]} changed"
        if self._replays and state["episodes"] is not None:
            same = all(self._core.replay(state["episodes"]))
            return None if same else "replaying their actions led to other observations"
        snapshot = state["snapshot"]
        if snapshot and self._snapshots and self._snapshots.restore(snapshot) and snapshot["whole"]:
            return None
        return "the simulator's state cannot be saved whole"

    def not_restored(self, state: dict[str, dict[str, int]]) -> list[str]:
        """After a load, the names of what the simulator holds otherwise than when it was saved."""
        if not (then := state["fingerprints"]):
            return []
        now = self._fingerprints()
        return [name for name in {**then, **now} if then.get(name) != now.get(name)]

    def _fingerprints(self) -> dict[str, int]:
        if self._replays:
            copies = self._core.copies if isinstance(self._core, BatchedEnv) else self._core
            return merged_fingerprints(copies.fingerprints())
        if self._snapshots is None:
            return {}
        return fingerprints(self._core._env if isinstance(self._core, VmasWrapper) else self._core)


def _transform_state(transform: Transform) -> dict[str, Any]:
    """Without the buffers that take their shape at first use and have not been used yet."""
    state = transform.state_dict(keep_vars=True)
    return {name: value for name, value in state.items() if not is_lazy(value)}


def _restore_transform(transform: Transform, saved: dict[str, Any]) -> None:
    for name, buffer in transform.named_buffers():
        if is_lazy(buffer) and name in saved:
            buffer.materialize(saved[name].shape, dtype=saved[name].dtype)
    unused = [name for name, buffer in transform.named_buffers() if is_lazy(buffer)]
    transform.load_state_dict(saved, strict=not unused)


def close_env(env: EnvBase) -> None:
    if not env.is_closed:
        env.close(raise_if_closed=False)
