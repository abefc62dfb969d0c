"""Playing evaluation episodes without disturbing training, and remembering the best policy."""

import copy
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type

from benchmarl._core.randomness import RandomStream, derive_seed
from benchmarl.environments.batched.infos import FinalInfo, Numbers, episode_figures
from benchmarl.environments.custom.common import CustomClass
from benchmarl.environments.replayable import reseed
from benchmarl.errors import UsageError
from benchmarl.experiment.compiling import choose_mode, mode_state, restore_mode
from benchmarl.experiment.envs import EnvMemory, batched_core, close_env, core_of
from benchmarl.experiment.episodes import episode_returns, until_first_end, with_final_info
from benchmarl.experiment.finite import check_steps
from benchmarl.experiment.opponents.seat import seats_in
from benchmarl.experiment.rivalry import Rivalry
from benchmarl.experiment.stepping import act, stack_steps, stepper_for

ABSOLUTE_EPISODES_FACTOR = 10
EVALUATED_AGAINST = "opponents"  # in `built_from`
_SCORED_ON = ("a task setting", "code", EVALUATED_AGAINST)
_LOOK_AHEAD, _MOST_STEPS_AHEAD = 50, 10_000  # in step limits and in steps
_OPENGL_ADVICE = (
    " Without a display, install EGL and Mesa "
    "(apt-get install libegl1 libgl1 libglu1-mesa libgl1-mesa-dri)."
)


class Evaluator:
    def __init__(
        self, experiment: Any, make_env: Callable[[int], EnvBase], built_from: dict[str, Any]
    ) -> None:
        self._experiment, self._make_env, self._built_from = experiment, make_env, built_from
        self._memory = EnvMemory(experiment.test_env, built_from, replays=False)
        self._core = core_of(experiment.test_env)
        choose_mode(self._core, experiment.config, experiment.on_policy, explain=False)
        self._can_render = True
        self._best: dict[str, Any] | None = None
        self._is_new = True  # neither played nor loaded, so a refusal loses nothing
        self.rivalry = Rivalry(experiment.group_map, experiment.config)

    @contextmanager
    def isolated(self, *purpose: object) -> Iterator[int]:
        """Randomness that depends on the run's seed and `purpose` alone. Yields a seed for envs."""
        seed = derive_seed(self._experiment.seed, "evaluation", *purpose)
        with RandomStream(derive_seed(seed, "actions")), torch.no_grad():
            yield seed

    def periodic_purpose(self) -> object:
        return "static" if self._experiment.config.evaluation_static else self._frames

    def play(
        self,
        seed: int,
        count: int,
        *,
        video: list[np.ndarray] | None = None,
        policy: TensorDictModuleBase | None = None,
    ) -> list[TensorDictBase]:
        """`count` episodes in the evaluation environment. The first is drawn into `video`.

        A `policy`, such as a chain with a `Seat` for each group, plays in place of the run's.
        """
        env, own = self._experiment.test_env, self._experiment.policy
        self._is_new &= policy is None
        images = policy is None and bool(self._experiment.callbacks)  # nothing else reads them
        played = self._episodes(env, own if policy is None else policy, seed, count, video, images)
        return list(played)

    def returns(self, episodes: Sequence[TensorDictBase]) -> dict[str, Tensor]:
        """``[episodes]`` values of each ``<group>_return``, and of ``return``, the learners'."""
        groups, config = self._experiment.group_map, self._experiment.config
        returns = episode_returns(episodes, groups, config._learners(groups))
        self.rivalry.compare({group: returns[f"{group}_return"] for group in groups})
        return returns

    def consider(self, returns: Tensor) -> None:
        """Keep the current policy if these are the best returns so far. A tie goes to the later.

        Between sides that both change, returns say nothing of skill, so the latest policy is kept.
        """
        score = returns.mean().item()
        if self._best is None or self.rivalry.sides or score >= self._best["return"]:
            weights = copy.deepcopy(self._experiment.policy.state_dict())
            self._best = {"return": score, "frames": self._frames, "weights": weights}

    def measure_current(self) -> dict[str, Tensor]:
        """The current policy's returns, as a periodic evaluation would find them, unlogged."""
        experiment = self._experiment
        with self.isolated(self.periodic_purpose()) as seed:
            episodes = self.play(seed, experiment.config.evaluation_episodes)
        return self.returns(episodes)

    def measure_best(self) -> dict[str, Tensor]:
        """The absolute metric (Colas et al. 2018): the best policy, on many fresh episodes."""
        experiment = self._experiment
        count = ABSOLUTE_EPISODES_FACTOR * experiment.config.evaluation_episodes
        # One wide environment is ten times faster, but would lack what transforms have learned.
        widen = bool(experiment.test_env.batch_size) and not self._memory.has_transforms
        widen &= batched_core(experiment.test_env) is None  # more simulators would gain nothing
        with self.isolated("absolute") as seed, self._best_weights():
            env = self._wide_env(count) if widen else experiment.test_env
            rewards = [
                episode.select(*self._reward_keys(), strict=False)
                for episode in self._episodes(env, experiment.policy, seed, count, None)
            ]
            if widen:
                close_env(env)
        return self.returns(rewards)

    @property
    def best_frames(self) -> int:
        return self._best["frames"] if self._best else self._frames

    def state_dict(self) -> dict[str, Any]:
        return {
            "best": self._best,
            "env": self._memory.state_dict(),
            "compiled": mode_state(self._core),
            "deterministic": self._experiment.config.evaluation_deterministic_actions,
            "rivalry": self.rivalry.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        then, now, config = state["env"]["built_from"], self._built_from, self._experiment.config
        same_task = all(then.get(key) == now.get(key) for key in _SCORED_ON)
        same_measure = state["deterministic"] == config.evaluation_deterministic_actions
        self._best = copy.deepcopy(state["best"]) if same_task and same_measure else None
        self.rivalry.load_state_dict(state["rivalry"], same_task=same_task)
        self._is_new = False
        self._memory.load_state_dict(state["env"])  # each evaluation resets it, so this may fail
        restore_mode(self._core, self._experiment.config, state.get("compiled"))

    def _wide_env(self, episodes: int) -> EnvBase:
        env = self._make_env(episodes)
        if (mode := mode_state(self._core)) and mode["refusal"] is None:
            core_of(env).compile_step()
        return env

    @property
    def _frames(self) -> int:
        return self._experiment.total_frames

    def _reward_keys(self) -> list[tuple[str, ...]]:
        groups = self._experiment.group_map
        own = [key for group in groups for key in (("next", group, "reward"), (group, "mask"))]
        return [("next", "reward"), *own]

    @contextmanager
    def _best_weights(self) -> Iterator[None]:
        policy = self._experiment.policy
        current = copy.deepcopy(policy.state_dict())
        try:
            policy.load_state_dict(self._best["weights"] if self._best else current)
            yield
        finally:
            policy.load_state_dict(current)

    def _episodes(
        self,
        env: EnvBase,
        policy: TensorDictModuleBase,
        seed: int,
        count: int,
        video: list[np.ndarray] | None,
        images: bool = False,
    ) -> Iterator[TensorDictBase]:
        at_once, cut_off = math.prod(env.batch_size), False
        for first in range(0, count, at_once):
            reseed(env, derive_seed(seed, first))
            with _evaluating(policy, self._experiment.config):
                steps, infos = self._rollout(env, policy, video if first == 0 else None, images)
            for copy_index, episode in enumerate(steps.unbind(0)[: count - first]):
                cut_off |= not episode.get(("next", "done")).any()
                yield with_final_info(until_first_end(episode), infos.get(copy_index, {}))
        self._is_new = False
        if cut_off:
            warnings.warn(
                f"Some evaluation episodes had not ended after {self._experiment.max_steps:,} "
                "steps, the task's max_steps. Their returns are those of these steps alone.",
                stacklevel=1,
            )

    def _rollout(
        self,
        env: EnvBase,
        policy: TensorDictModuleBase,
        video: list[np.ndarray] | None,
        images: bool,
    ) -> tuple[TensorDictBase, dict[int, Numbers]]:
        """``[envs, T]`` steps, until every copy has ended an episode or the step limit.

        With them comes the final info of each copy's first episode, where the copies report one.
        """
        experiment, core = self._experiment, batched_core(env)
        final_infos: dict[int, FinalInfo] = {}
        specs = () if images else env.full_observation_spec.items(True, True)
        heavy = [key for key, spec in specs if spec.dtype == torch.uint8]
        heavy += [("next", key) for key in heavy]
        steps: list[TensorDictBase] = []
        device = torch.device(experiment.config.train_device)
        current = env.reset()
        ended = torch.zeros_like(current.get("done")).reshape(-1)
        stepper = stepper_for(env)

        def advance(start: TensorDictBase) -> TensorDictBase:
            return stepper.step(act(policy, start, device))

        def following(step: TensorDictBase) -> TensorDictBase:
            start = stepper.step_mdp(step)
            return stepper.maybe_reset(start if core is None else core.cleared(start))

        for seat in seats_in(policy):  # once is enough, as only each copy's first episode counts
            seat.begin()
        try:
            while len(steps) < experiment.max_steps and not ended.all():
                if video is not None and not ended[0]:
                    self._draw(env, current, video)
                step = advance(current)
                kept = step.exclude(*heavy) if heavy else step
                steps.append(kept if env.batch_size else kept.unsqueeze(0))
                ended |= step.get(("next", "done")).reshape(-1)
                for copy_index, info in enumerate(() if core is None else core.final_infos):
                    if info is not None:
                        final_infos.setdefault(copy_index, info)
                if not ended.all():
                    current = following(step)
        finally:  # a NaN usually surfaces as an obscure error a step later
            if steps:
                stacked = stack_steps(steps)
                check_steps(stacked, experiment.group_map, self._frames, " in the evaluation")
        if self._is_new and not ended.all():
            self._check_limit(advance, following, current, ended)
        figures = (
            episode_figures([*final_infos.values()], core.layout.members)
            if core is not None
            else []
        )
        return stacked, dict(zip(final_infos, figures, strict=True))

    def _check_limit(
        self,
        advance: Callable[[TensorDictBase], TensorDictBase],
        following: Callable[[TensorDictBase], TensorDictBase],
        current: TensorDictBase,
        ended: Tensor,
    ) -> None:
        """Refuse a step limit that nobody chose, or that cuts off episodes which have an end."""
        task, limit = self._experiment.task, self._experiment.max_steps
        if isinstance(task, CustomClass):  # a limit that it states ends its episodes
            raise UsageError(
                f"An evaluation episode had not ended after {limit:,} steps, so it has no return. "
                "Set task.max_steps to the length that episodes may have."
            )
        for further in range(1, 1 + min(_LOOK_AHEAD * limit, _MOST_STEPS_AHEAD)):
            step = advance(current)
            ended = ended | step.get(("next", "done")).reshape(-1)
            if ended.all():
                raise UsageError(
                    f"The task's max_steps() is {limit:,}, but its episodes last up to "
                    f"{limit + further:,} steps, so evaluations would score a part of them. "
                    "Raise it, or end the environment's episodes there."
                )
            current = following(step)

    def _draw(self, env: EnvBase, data: TensorDictBase, video: list[np.ndarray]) -> None:
        experiment = self._experiment
        if not (self._can_render and experiment.task.has_render(env)):
            return
        try:
            with RandomStream(0):  # a renderer's random draws must not change the episode
                frame = type(experiment.task).render_callback(experiment, env, data)
            video.append(np.array(frame.cpu().numpy() if isinstance(frame, Tensor) else frame))
        except Exception as error:  # graphics stacks fail in many ways; none is worth a run
            self._can_render = False
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:160]
            advice = _OPENGL_ADVICE if "pyglet" in sys.modules else ""
            warnings.warn(
                f"No videos, because rendering failed ({reason}).{advice}"
                " To try none, set experiment.render=false.",
                stacklevel=1,
            )


@contextmanager
def _evaluating(policy: torch.nn.Module, config: Any) -> Iterator[None]:
    """Turn dropout and batch statistics off, then put each module back in the mode it had."""
    modes = [(module, module.training) for module in policy.modules()]
    deterministic = config.evaluation_deterministic_actions
    try:
        policy.eval()
        with set_exploration_type(
            ExplorationType.DETERMINISTIC if deterministic else ExplorationType.RANDOM
        ):
            yield
    finally:
        for module, training in modes:
            module.training = training
