"""TorchRL's VMAS environment, with a step that builds one tensordict instead of one per agent."""

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Composite, StackedComposite
from torchrl.envs import EnvBase, VmasEnv, VmasWrapper

from benchmarl._core.secrets import masked
from benchmarl.environments.vmas.action_table import remember_discrete_actions
from benchmarl.environments.vmas.apart import draw_apart, known_way
from benchmarl.environments.vmas.compiled.compiler import Compiler
from benchmarl.environments.vmas.dispatch import lean_dispatch
from benchmarl.environments.vmas.grouping import check_spaces_agree, split_by_spaces
from benchmarl.environments.vmas.resets import Resets
from benchmarl.environments.vmas.stacking import Stacker, end_flags, without_time_limit
from benchmarl.environments.vmas.stock import stock_name
from benchmarl.errors import UsageError

if TYPE_CHECKING:
    from vmas.simulator.environment import Environment


class StackedVmas(VmasWrapper):
    """Gives the same data as `VmasWrapper`, unless told to truncate or to compile."""

    compiler: Compiler | None = None
    full_done_spec: Composite
    _truncates = _compiles_scenario = False

    @functools.cached_property
    def is_dense(self) -> bool:
        """Whether each group's data stacks, and its actions are what VMAS takes."""
        specs = self.full_observation_spec.values(include_nested=True)
        is_ragged = self.het_specs or any(isinstance(one, StackedComposite) for one in specs)
        return self.categorical_actions and not is_ragged

    @functools.cached_property
    def resets(self) -> Resets:
        return Resets(self._env)

    @functools.cached_property
    def _stacker(self) -> Stacker:
        slots = self.agent_names_to_indices_map
        members = {
            group: [slots[one] for one in agents] for group, agents in self.group_map.items()
        }
        return Stacker(members, self.batch_size[0], self.device)

    def truncate_at_time_limit(self) -> None:
        """From now on ``max_steps`` truncates an episode. The scenario's own end terminates it."""
        spec = self.full_done_spec.clone()
        spec["truncated"] = spec["done"].clone()
        self.full_done_spec, self._truncates = spec, True

    def compile_step(self, wanted: bool = True) -> None:
        """From now on replay recordings: of a built-in task's step, or of any other's physics."""
        self.compiler = Compiler() if wanted else None
        self._compiles_scenario = wanted and stock_name(self._env.scenario) is not None

    def reset_where(self, ended: Tensor | None) -> TensorDictBase:
        """Reset these of the ``[envs]`` copies, or all. Gives the data of every copy."""
        self.resets.reset(ended, batched=self.compiler is not None and not torch.is_grad_enabled())
        stacker = self._stacker
        return self._call(stacker.observe_unseeded, stacker.observe)

    def _get_default_group_map(self, agent_names: list[str]) -> dict[str, list[str]]:
        return split_by_spaces(super()._get_default_group_map(agent_names), self._env)

    def _make_unbatched_group_specs(self, group: str) -> tuple[Composite | None, ...]:
        check_spaces_agree({group: self.group_map[group]}, self._env)
        return super()._make_unbatched_group_specs(group)

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        if not self.is_dense:
            return super()._reset(tensordict, **kwargs)
        ended = None if tensordict is None else tensordict.get("_reset", None)
        return self.reset_where(None if ended is None else ended.squeeze(-1))

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self.is_dense:
            stacker = self._stacker
            for agent in self._env.agents if self.compiler else ():
                # VMAS makes these in its first step, which would need a recording of its own.
                _ = agent.action.u_range_tensor, agent.action.u_multiplier_tensor
            actions = tuple(tensordict.get((group, "action")) for group in self.group_map)
            return self._call(stacker.step_unseeded, stacker.step, actions)
        if not self._truncates:
            return super()._step(tensordict)
        with without_time_limit(self._env):
            result = super()._step(tensordict)
        return result.update(end_flags(self._env, result["terminated"], truncates=True))

    def _call(self, unseeded: Any, plain: Any, *arguments: Any) -> TensorDictBase:
        def uncompiled(*arguments: Any) -> Any:
            with lean_dispatch(self.batch_size[0]):
                return plain(*arguments)

        arguments = (self._env, self._truncates, *arguments)
        if self.compiler is None or torch.is_grad_enabled():
            return self._stacker.as_tensordict(uncompiled(*arguments))
        if not self._compiles_scenario:
            lean = lean_dispatch(self.batch_size[0], may_record=True)
            with lean, _replaying_physics(self._env, self.compiler):
                return self._stacker.as_tensordict(plain(*arguments))
        return self._stacker.as_tensordict(self.compiler.call(unseeded, uncompiled, *arguments))


@contextlib.contextmanager
def _replaying_physics(env: "Environment", compiler: Compiler) -> Iterator[None]:
    """The scenario's own code runs as ever, so nothing that it reads can go stale."""
    fields = vars(env.world)

    def step() -> None:
        del fields["step"]
        compiler.call(_step_world, _step_world, env)

    fields.setdefault("step", step)  # a user's replacement stays
    try:
        yield
    finally:
        if fields.get("step") is step:
            del fields["step"]


def _step_world(env: "Environment") -> None:
    env.world.step()


class StackedVmasEnv(StackedVmas, VmasEnv):
    """The same for `VmasEnv`."""


def take_over(env: EnvBase) -> StackedVmas | None:
    """Turn TorchRL's VMAS environment into ours. A user's subclass stays as it is."""
    if ours := {VmasEnv: StackedVmasEnv, VmasWrapper: StackedVmas}.get(type(env)):
        env.__class__ = ours
    return env if isinstance(env, StackedVmas) else None


def make_vmas_env(scenario: str, settings: dict[str, Any], **options: Any) -> StackedVmasEnv:
    with contextlib.redirect_stderr(io.StringIO()):  # its Gym import prints an end-of-life notice
        import vmas  # noqa: F401
    try:
        env = StackedVmasEnv(
            scenario=scenario, categorical_actions=True, clamp_actions=True, **options, **settings
        )
    except AssertionError as error:  # how scenarios refuse their settings
        reason = " ".join(str(error).split()) or "one of them is out of its range"
        shown = masked(settings)
        raise UsageError(f"vmas/{scenario} refuses its settings {shown}: {reason}") from error
    remember_discrete_actions(env._env)
    draw_apart(env._env, known_way(env._env.scenario))
    return env
