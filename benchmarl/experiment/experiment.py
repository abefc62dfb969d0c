"""One training run."""

import copy
import dataclasses
import functools
import os
import shutil
import tempfile
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch import Tensor
from torchrl.envs import EnvBase

from benchmarl._core import ranks
from benchmarl._core.migrations import Plain
from benchmarl._core.randomness import RandomStream, derive_seed
from benchmarl._core.threads import using_threads
from benchmarl.algorithms import AlgorithmConfig
from benchmarl.algorithms.parts.inputs import with_agent_ids
from benchmarl.environments import Task, TaskClass
from benchmarl.errors import NonFiniteError, UsageError
from benchmarl.experiment import checks
from benchmarl.experiment.callback import Callback, CallbackNotifier
from benchmarl.experiment.code_digests import code_digests
from benchmarl.experiment.collection import ResumableCollector
from benchmarl.experiment.config import ExperimentConfig
from benchmarl.experiment.envs import EnvBuilder, EnvMemory, close_env, with_recurrent_state
from benchmarl.experiment.evaluation import EVALUATED_AGAINST, Evaluator
from benchmarl.experiment.learner import Learner
from benchmarl.experiment.logger import Logger
from benchmarl.experiment.loop import TrainingLoop
from benchmarl.experiment.opponents.checks import learning_groups
from benchmarl.experiment.opponents.line_up import LineUp
from benchmarl.experiment.optimizers import make_optimizers
from benchmarl.experiment.outputs import log_settings, open_logger
from benchmarl.experiment.overrides import check_overrides
from benchmarl.experiment.persistence import Persistence
from benchmarl.experiment.preparation import Preparation
from benchmarl.experiment.reloading import stored_settings
from benchmarl.experiment.rivalry import with_its_groups
from benchmarl.experiment.run_config import CONFIG_FILE, RunSettings, checked_label, encode
from benchmarl.experiment.run_folder import RunFolder
from benchmarl.experiment.side_evaluations import side_folder
from benchmarl.experiment.warm_start import WarmStart
from benchmarl.models import ModelConfig
from benchmarl.utils import seed_everything

__all__ = ["Experiment", "ExperimentConfig"]


class Experiment(CallbackNotifier):
    """Checks its settings, builds every part, and loads ``config.restore_file`` if it is set.

    `losses`, `optimizers`, `replay_buffers`, `target_updaters` and `train_group_map` are plain
    dicts by group. They are read at each use, so callbacks may replace their entries.
    A `label` takes the place of the algorithm's name in the run's name, logs and result file.
    """

    _evaluates_only: ClassVar[bool] = False  # true for a subclass that never writes to its folder
    logger: Logger

    def __init__(
        self,
        task: TaskClass | Task,
        algorithm_config: AlgorithmConfig,
        model_config: ModelConfig,
        seed: int,
        config: ExperimentConfig,
        critic_model_config: ModelConfig | None = None,
        callbacks: Sequence[Callback] | None = None,
        label: str | None = None,
    ) -> None:
        super().__init__(self, [] if callbacks is None else callbacks)
        check_overrides(self, self.callbacks)
        if isinstance(task, Task):
            warnings.warn(f"Using the defaults of {task}. Pass .get_from_yaml().", stacklevel=2)
            task = task.get_task()
        critic = model_config if critic_model_config is None else critic_model_config
        checks.check_settings(task, algorithm_config, model_config, critic, config)
        self.task, self.algorithm_config, self.config = task, algorithm_config, config
        self.model_config, self.critic_model_config = model_config, _as_critic(critic, model_config)
        self.seed = checks.checked_seed(seed)
        self.continuous_actions = checks.uses_continuous_actions(task, algorithm_config, config)
        if not self._evaluates_only:
            checks.check_loggers_installed(config)
        self.total_time, self.total_frames, self.n_iters_performed = 0.0, 0, 0
        self.mean_return = 0.0
        self.label = None if label is None else checked_label(label)
        self._final_return: float | None = None

        if not self._evaluates_only:
            ranks.join()
        self._persistence = Persistence(self)
        self._persistence.provenance.code = code_digests(self._settings(), self.callbacks)
        self._persistence.read_checkpoint()
        self.task = with_its_groups(task, self._persistence.pending, cooperative=config.cooperative)
        self._cleanup = ExitStack()
        seed_everything(self.seed)
        self._stream = RandomStream(derive_seed(ranks.own_seed(self.seed), "training"))
        try:
            self._name_the_run()
            self._read_task()
            self._build_learning_parts()
            self._build_playing_parts()
            warm_start = WarmStart(self)
            self._open_outputs()
            self._notify("on_setup")
            warm_start.apply()
            self._persistence.load_what_was_read()
        except BaseException:
            self._cleanup.close()
            raise

    @property
    def on_policy(self) -> bool:
        return self.algorithm_config.on_policy()

    def run(self) -> None:
        """Train until the budget is used, then close.

        Ctrl-C, SIGTERM and SIGUSR1 finish the iteration and save, then raise `KeyboardInterrupt`
        or `SystemExit`.
        """
        try:
            if self._cannot_write is not None:
                raise self._cannot_write
            check_overrides(self, self.callbacks)
            self.config.validate(self.on_policy)
            self._claim_folder()
            with using_threads(self.config.n_threads):
                TrainingLoop(self).run()
        except NonFiniteError as error:
            self._record_divergence(error)
            raise
        finally:
            self.close()

    def evaluate(self) -> None:
        """Play one evaluation and log it. Evaluations in the result file are never replaced.

        With another task, seed or opponent than in training, it is logged under ``evaluations/``.
        """
        if self._cannot_write is not None:
            warnings.warn(f"{self._cannot_write} This evaluation is not logged.", stacklevel=2)
        changes = self._persistence.provenance.changes_to_the_measure(self._settings())
        with self._logging_apart(changes) if changes and self._writes else nullcontext():
            self._evaluate()
            self.logger.commit()

    def close(self) -> None:
        """Shut down environments and loggers, remove on-disk buffers, and free the run folder."""
        self._cleanup.close()

    def state_dict(self) -> OrderedDict[str, Any]:
        state = self._persistence.state.capture()
        self._notify("on_state_dict", state)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._persistence.load_state_dict(state_dict)
        self._notify("on_load_state_dict", state_dict)

    @staticmethod
    def reload_from_file(
        restore_file: str | os.PathLike[str],
        experiment_patch: Mapping[str, Any] | None = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> "Experiment":
        """Rebuild a run from a checkpoint or its folder. The patch changes `ExperimentConfig`."""
        settings = stored_settings(restore_file, experiment_patch or {})
        return Experiment(**vars(settings), callbacks=callbacks)

    def _settings(self) -> RunSettings:
        fields = dataclasses.fields(RunSettings)
        return RunSettings(**{field.name: getattr(self, field.name) for field in fields})

    def _record_divergence(self, error: NonFiniteError) -> None:
        """Or a report would rank the method on the seeds that survived."""
        if self._writes:
            with suppress(OSError, UsageError):
                self._persistence.write_config(diverged=str(error))
                if self.logger.json_writer is not None:
                    self.logger.json_writer.write_unfinished()

    @contextmanager
    def _logging_apart(self, changes: Mapping[str, Plain]) -> Iterator[None]:
        own = self.logger
        config = copy.copy(self.config)
        config.loggers, config.create_json = ["csv"], False
        folder = side_folder(self.folder_name, self.total_frames, changes)
        names = (own.algorithm_name, own.environment_name, own.task_name, own.model_name)
        self.logger = Logger(
            folder.name, folder.parent, config, *names, self.group_map, self.seed, "", {}
        )
        try:
            yield
        finally:
            self.logger = own
        print(f"Its settings differ from the training's, so this evaluation is in {folder}")

    def _name_the_run(self) -> None:
        self.algorithm_name = _name_of(self.algorithm_config)
        self.model_name = _name_of(self.model_config)
        self.critic_model_name = _name_of(self.critic_model_config)
        self.environment_name, self.task_name = self.task.env_name().lower(), self.task.name.lower()
        parts = (self.label or self.algorithm_name, self.task_name, self.model_name)
        restored_from = self._persistence.restored_from
        self._folder = RunFolder(parts, self.config.save_folder, restored_from)
        self.label = self.label or self._folder.stored_label
        if not self._evaluates_only:
            self._folder.name, self._folder.path = ranks.of_first(
                (self._folder.name, self._folder.path)
            )
        self.name, self.folder_name = self._folder.name, self._folder.path
        self._cannot_write: UsageError | None = None
        if self._evaluates_only:
            self._cannot_write = UsageError("The run was opened to be evaluated only.")
        elif restored_from is not None:
            try:
                self._claim_folder()
            except UsageError as error:  # it can still be evaluated
                self._cannot_write = error

    def _claim_folder(self) -> None:
        if self._writes:
            self._folder.claim()
            self._cleanup.callback(self._folder.release)

    @property
    def _writes(self) -> bool:
        return self._cannot_write is None and ranks.own() == 0

    def _read_task(self) -> None:
        task, config = self.task, self.config
        self._envs = EnvBuilder(task, config, continuous=self.continuous_actions, seed=self.seed)
        with RandomStream(derive_seed(self.seed, "evaluation env")):
            env = self.test_env = self._envs.for_evaluation(config.evaluation_episodes)
        self._cleanup.callback(lambda: close_env(self.test_env))
        self.observation_spec, self.action_spec = task.observation_spec(env), task.action_spec(env)
        self.state_spec, self.info_spec = task.state_spec(env), task.info_spec(env)
        self.action_mask_spec, self.max_steps = task.action_mask_spec(env), task.max_steps(env)
        if config.agent_id:
            self.observation_spec = with_agent_ids(self.observation_spec)
        self.group_map = task.group_map(env)
        learners = learning_groups(config.opponents, self.group_map)
        self.train_group_map = {group: copy.copy(self.group_map[group]) for group in learners}

    def _build_learning_parts(self) -> None:
        groups = list(self.train_group_map)
        checks.check_actions(self.algorithm_config, self.action_spec, groups)
        algorithm = self.algorithm = self.algorithm_config.get_algorithm(self)
        checks.check_turns(algorithm._context, self.test_env, self.model_config)
        if not self._evaluates_only:
            checks.check_buffers_fit(algorithm._context, self.folder_name)
        skipped = self.model_config._unscaled_inputs()
        if self.algorithm_config.has_critic():
            skipped |= self.critic_model_config._unscaled_inputs()
        self._preparation = Preparation(algorithm._context, skipped)
        self._line_up = LineUp(self, self._persistence.pending)
        with RandomStream(derive_seed(self.seed, "weights")):
            built = {group: algorithm.get_loss_and_updater(group) for group in groups}
            self.policy = self._line_up.policy()
        self.losses = {group: loss for group, (loss, _) in built.items()}
        self.target_updaters = {group: updater for group, (_, updater) in built.items()}
        self.group_policies = dict(zip(self.group_map, self.policy.module, strict=True))
        self.optimizers = {
            group: make_optimizers(
                algorithm.get_parameters(group), self.config, algorithm._learning_rates(group)
            )
            for group in groups
        }
        self.replay_buffers = {
            group: algorithm.get_replay_buffer(
                group, self.task.get_replay_buffer_transforms(self.test_env, group)
            )
            for group in groups
        }
        self._learner = Learner(self)

    def _build_playing_parts(self) -> None:
        learners = dict(self.train_group_map)  # a callback may delete from that

        def wrap(
            make_env: Callable[[], EnvBase], flag_starts: bool = False
        ) -> Callable[[], EnvBase]:
            if self.algorithm.has_rnn or flag_starts:
                layout = (self.model_config, learners)
                make_env = functools.partial(with_recurrent_state, make_env, *layout)
            return self.algorithm.process_env_fun(make_env)

        config, line_up = self.config, self._line_up
        copies = config.n_envs_per_worker(self.on_policy)
        vectorised, unwrapped = bool(self.test_env.batch_size), self.test_env
        self.env_func = wrap(functools.partial(self._envs.for_training, copies, vectorised))
        self.test_env = wrap(lambda: unwrapped, line_up.remembers)()  # callbacks roll it out

        def wide_env(episodes: int) -> EnvBase:
            return wrap(functools.partial(self._envs.for_evaluation, episodes))()

        shared = {
            "seed": self.seed,
            "a task setting": encode(self.task.config),
            "experiment.sampling_device": config.sampling_device,
        }
        training = {**shared, "the number of environments": copies}
        evaluation = {**shared, "episodes": config.evaluation_episodes}
        evaluation["code"] = self._persistence.provenance.task_edited_at()
        if config.opponents:
            training["experiment.opponents"] = line_up.described(evaluation=False)
            evaluation[EVALUATED_AGAINST] = line_up.described(evaluation=True)
        context, table = self.algorithm._context, line_up.table()
        remember = functools.partial(EnvMemory, built_from=training, replicated=not vectorised)
        self.collector = ResumableCollector(self.env_func, self.policy, context, remember, table)
        self._cleanup.callback(lambda: self.collector.shutdown())
        line_up.rehearse(self.collector._current)
        self._evaluator = Evaluator(self, wide_env, evaluation)
        if config.collect_with_grad:
            self.rollout_env = self.collector.env

    def _open_outputs(self) -> None:
        self._claim_folder()
        is_new = self._writes and not (self.folder_name / CONFIG_FILE).exists()
        if is_new and self.config.restore_file is None:  # a restored run is one once it has saved
            self._persistence.write_config()
        self.logger = open_logger(self)
        self._cleanup.callback(lambda: self.logger.finish())
        if is_new:
            log_settings(self)

    def _buffer_folder(self, group: str) -> Path:
        """Where a disk buffer's files go. They are removed when the run closes."""
        folder = self._folder.buffer_folder(group)
        if self.config.buffer_device == "disk":
            if not self._writes:
                folder = Path(tempfile.mkdtemp())
            shutil.rmtree(folder, ignore_errors=True)  # a killed run leaves its files behind
            self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _evaluate(self) -> Tensor:
        """Play and log an evaluation. Returns the ``[episodes]`` returns."""
        evaluator, step, started = self._evaluator, self.n_iters_performed, time.perf_counter()
        video: list[np.ndarray] | None = [] if self.config.render and self.logger.loggers else None
        with evaluator.isolated(evaluator.periodic_purpose()) as seed:
            episodes = evaluator.play(seed, self.config.evaluation_episodes, video=video)
            self.logger.log({"timers/evaluation_time": time.perf_counter() - started}, step)
            self.logger.log_evaluation(episodes, self.total_frames, step, video)
            returns = evaluator.returns(episodes)["return"]
            self._notify("on_evaluation_end", episodes)
        return returns


def _name_of(config: AlgorithmConfig | ModelConfig) -> str:
    return config.associated_class().__name__.lower()


def _as_critic(critic: ModelConfig, actor: ModelConfig) -> ModelConfig:
    """Mark the critic's config, on a copy if it shares any part with the actor's."""
    actor.is_critic, critic.is_critic = False, True
    if actor.is_critic:
        critic = copy.deepcopy(critic)
        actor.is_critic = False
    return critic
