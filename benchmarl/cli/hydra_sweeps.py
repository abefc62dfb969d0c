"""What a sweep needs beyond a single job: checks before it starts, and launchers' workers."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError

from benchmarl._core.names import search_working_folder
from benchmarl._core.settings import is_ours
from benchmarl.algorithms import algorithm_config_registry
from benchmarl.benchmark import preflight
from benchmarl.benchmark.cell import Cell
from benchmarl.cli import search_space
from benchmarl.cli.hydra_errors import check_root_keys
from benchmarl.environments import task_config_registry
from benchmarl.errors import UsageError
from benchmarl.experiment import checks
from benchmarl.hydra_config import _run_settings
from benchmarl.models import model_config_registry


class Extensions:
    """The outside algorithms, models and tasks that this process knows."""

    def __init__(self) -> None:
        self._algorithms = {
            k: one for k, one in algorithm_config_registry.items() if not is_ours(one)
        }
        self._models = {key: one for key, one in model_config_registry.items() if not is_ours(one)}
        self._tasks = {
            key: (one, one._defaults())
            for key, one in task_config_registry.items()
            if not is_ours(type(one))
        }

    def register(self) -> None:
        """Make them known in a launcher's worker, which never ran the script."""
        search_working_folder()
        for name, algorithm in self._algorithms.items():
            algorithm_config_registry.setdefault(name, algorithm)
        for name, model in self._models.items():
            model_config_registry.setdefault(name, model)
        for name, (member, defaults) in self._tasks.items():
            if name not in task_config_registry:
                member._declared = defaults  # a pickled enum member loses its attributes
                task_config_registry[name] = member


@contextmanager
def checking_every_job() -> Iterator[None]:
    """Hydra composes all of a sweep's jobs before it starts one. Check their values then too."""
    usual, make_sweeper = Sweeper.validate_batch_is_legal, Plugins.instantiate_sweeper

    def checked_sweeper(plugins: Plugins, **parts: Any) -> Sweeper:
        _check_sweep(parts["config"], parts["hydra_context"].config_loader)
        return make_sweeper(plugins, **parts)

    def validate(sweeper: Any, batch: Sequence[Sequence[str]]) -> None:
        for overrides in batch:
            loader = sweeper.hydra_context.config_loader
            _check_job(loader.load_sweep_config(sweeper.config, list(overrides)))

    Sweeper.validate_batch_is_legal = validate  # type: ignore[method-assign, assignment]
    Plugins.instantiate_sweeper = checked_sweeper  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Plugins.instantiate_sweeper = make_sweeper  # type: ignore[method-assign]
        Sweeper.validate_batch_is_legal = usual  # type: ignore[method-assign]


def _check_sweep(config: DictConfig, loader: ConfigLoader) -> None:
    """A search draws its jobs as it goes, and never shows them to the hook above."""
    sweeper = config.hydra.sweeper
    params = [f"{key!s}={value}" for key, value in (sweeper.get("params") or {}).items()]
    typed = cast(list[str], OmegaConf.to_container(config.hydra.overrides.task, resolve=False))
    parser = OverridesParser.create(config_loader=loader)
    overrides = parser.parse_overrides([*params, *typed])
    if sweeper._target_.endswith(".BasicSweeper"):
        search_space.check_number_of_jobs(overrides)
    elif sweeper._target_.endswith(".OptunaSweeper"):
        if sweeper.storage is not None:
            search_space.check_optuna_storage()
        search_space.check_search(
            overrides, lambda job: _check_job(loader.load_sweep_config(config, list(job)))
        )


def _check_job(cfg: Any) -> None:
    check_root_keys(cfg, cfg.hydra)
    try:
        settings = _run_settings(cfg, cfg.hydra.runtime.choices.get("task", ""))
    except (UsageError, InterpolationResolutionError) as error:
        if isinstance(error.__cause__ or error, InterpolationResolutionError):
            return  # such as the job's number, which exists only once it runs
        raise
    preflight.check_values(Cell(settings))
    checks.check_loggers_installed(settings.config)
    try:
        checks.uses_continuous_actions(settings.task, settings.algorithm_config, settings.config)
    except UsageError as error:  # no value is wrong, and a product of lists cannot leave it out
        warnings.warn(f"Some jobs will fail: {error}", stacklevel=1)
