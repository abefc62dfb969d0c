"""Building a run's environments from its task, and finding what drives them."""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

import torch
from torchrl.envs import Compose, EnvBase, ParallelEnv, SerialEnv, TransformedEnv, VmasWrapper

from benchmarl._core import ranks
from benchmarl._core.cores import usable_cores
from benchmarl._core.randomness import derive_seed
from benchmarl.environments.batched.env import BatchedEnv
from benchmarl.environments.common import TaskClass
from benchmarl.environments.replayable import ReplayableEnv, Replayed
from benchmarl.environments.simulator import DrivenEnv, RestartableSimulator
from benchmarl.environments.snapshot import Snapshotted
from benchmarl.environments.vmas.env import take_over
from benchmarl.environments.vmas.groups import check_spaces_agree
from benchmarl.environments.vmas.independence import Independence
from benchmarl.errors import UsageError

if TYPE_CHECKING:
    from vmas.simulator.environment import Environment

_UNUSED_SETTINGS = r"(?s)Scenario kwargs: (.*) passed but not used"
_MOST_EVALUATION_SIMULATORS = 32  # further episodes are played in rounds


class EnvSettings(Protocol):
    """What environments need of an `ExperimentConfig`."""

    sampling_device: str
    parallel_collection: bool
    bootstrap_time_limit: bool | str
    collect_with_grad: bool
    compile_env: bool | str
    restore_file: str | None

    def get_max_n_frames(self, on_policy: bool) -> int: ...

    def n_envs_per_worker(self, on_policy: bool) -> int: ...


class EnvBuilder:
    def __init__(
        self,
        task: TaskClass,
        config: EnvSettings,
        *,
        continuous: bool,
        seed: int,
        flat_state: bool = False,
    ) -> None:
        self._flat_state = flat_state
        self._task, self._config, self._continuous, self._seed = task, config, continuous, seed
        self._independence = Independence(self._vmas_simulator)

    def for_evaluation(self, episodes: int) -> EnvBase:
        """`episodes` environments if the task is batched, else a single one."""
        seed = derive_seed(self._seed, "evaluation env")
        simulators = min(episodes, _MOST_EVALUATION_SIMULATORS)
        env = _build(self._factory(episodes, seed), num_envs=simulators, **self._for_batched())
        self._adapt_vmas(env, seed)
        return TransformedEnv(env, Compose(*self._task.get_env_transforms(env)), auto_unwrap=False)

    def for_training(self, n_envs: int, vectorised: bool) -> EnvBase:
        own = ranks.own_seed(self._seed)
        if vectorised:
            seed = derive_seed(own, "env")
            # A stored run goes on with whatever settings it has.
            with contextlib.nullcontext() if self._config.restore_file else _using_all_settings():
                env = _build(self._factory(n_envs, seed), **self._for_batched())
            self._adapt_vmas(env, seed)
        else:
            seeds = [derive_seed(own, "env", index) for index in range(n_envs)]
            factories = [
                functools.partial(ReplayableEnv, self._factory(1, seed), seed, index)
                for index, seed in enumerate(seeds)
            ]
            batched = ParallelEnv if self._config.parallel_collection else SerialEnv
            env = batched(n_envs, factories)
        if tuple(env.batch_size) != (n_envs,):
            raise UsageError(
                f"The task was asked for {n_envs} environments, "
                f"but built one of batch size {tuple(env.batch_size)}."
            )
        transforms = [*self._task.get_env_transforms(env), self._task.get_reward_sum_transform(env)]
        return TransformedEnv(env, Compose(*transforms), auto_unwrap=False)

    def _for_batched(self) -> dict[str, int]:
        return {
            "flat_state": self._flat_state,
            "workers": usable_cores() if self._config.parallel_collection else 0,
            "cores": min(torch.get_num_threads(), usable_cores()),  # the run's share of the machine
        }

    def _adapt_vmas(self, env: EnvBase, seed: int) -> None:
        *wrappers, core = layers_of(env)
        if not isinstance(core, VmasWrapper):
            return
        vmas = take_over(core)
        check_spaces_agree(core.group_map, core._env)
        self._independence.ensure(core, seed)
        truncates = self._config.bootstrap_time_limit is True
        if vmas is not None:
            vmas.settle(truncates=truncates)
        elif truncates:
            raise UsageError(
                "experiment.bootstrap_time_limit needs TorchRL's own VmasEnv or VmasWrapper, "
                f"but the task builds a {type(core).__name__}."
            )
        for wrapper in wrappers if truncates else ():
            wrapper.empty_cache()

    def _vmas_simulator(self, n_envs: int, seed: int) -> "Environment":
        return core_of(self._factory(n_envs, seed)())._env

    def _factory(self, n_envs: int, seed: int) -> Callable[[], EnvBase]:
        return self._task.get_env_fun(
            num_envs=n_envs,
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


def layers_of(env: EnvBase) -> list[EnvBase]:
    """The transformed environments from the outside in, and then what they wrap."""
    return [env, *layers_of(env.base_env)] if isinstance(env, TransformedEnv) else [env]


def core_of(env: EnvBase) -> EnvBase:
    return layers_of(env)[-1]


def driver_of(env: EnvBase) -> RestartableSimulator | None:
    """The simulator under the transforms, unless a plain TorchRL environment is there."""
    core = core_of(env)
    return core.driver if isinstance(core, DrivenEnv) else None


def episode_keeper(
    env: EnvBase, *, replicated: bool
) -> RestartableSimulator | Snapshotted | Replayed | None:
    """What saves and restores the open episodes. A `replicated` environment is one of our own."""
    core = core_of(env)
    if (driver := driver_of(core)) is not None:
        return driver
    if replicated and isinstance(core, SerialEnv | ParallelEnv):
        return Replayed(core)
    root = core._env if isinstance(core, VmasWrapper) else core
    return Snapshotted(root, core.device) if core.batch_size else None


def close_env(env: EnvBase) -> None:
    if not env.is_closed:
        env.close(raise_if_closed=False)
