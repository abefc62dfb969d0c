"""Offering every registered algorithm, model and task to Hydra."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import MISSING, DictConfig, OmegaConf

from benchmarl._core.defaults_lists import schema_names
from benchmarl._core.interpolation import as_written
from benchmarl._core.names import dotted_path
from benchmarl._core.settings import Settings, default_values, field_names
from benchmarl.algorithms import AlgorithmConfig, algorithm_config_registry
from benchmarl.conf import CONF_FOLDER
from benchmarl.environments import Task, _task_class_registry, task_config_registry
from benchmarl.experiment import ExperimentConfig
from benchmarl.experiment.run_folder import runs_default_to
from benchmarl.models import ModelConfig, model_config_registry

ENSEMBLE = {"name": "ensemble", "preset": None}  # each further key of its node is a group


def register_schemas() -> None:
    """Keep Hydra's store in step with the registries, now and on every later registration."""
    store = ConfigStore.instance()

    def add_schema(group: str, name: str, node: object) -> None:
        store.store(name, node, group)
        schema_names.add(name)

    def offer(group: str, name: str, node: Any) -> None:
        """Make a choice that has no packaged file. Its author's own file is merged over it."""
        if not (CONF_FOLDER / group / f"{name}.yaml").exists():
            add_schema(group, name, node)
            notice = re.escape(f"'{group}/{name}' is validated against ConfigStore schema")
            warnings.filterwarnings("ignore", rf"\s*{notice}")

    def add_algorithm(name: str, config_class: type[AlgorithmConfig]) -> None:
        node = _node(config_class, _defaults(config_class, config_class._yaml_defaults()))
        add_schema("algorithm", f"{name}_config", node)
        offer("algorithm", name, node)

    def add_model(name: str, config_class: type[ModelConfig]) -> None:
        values = {"name": name, **_defaults(config_class, config_class._yaml_defaults())}
        offer("model/layers", name, values)

    def add_task(name: str, member: Task) -> None:
        key, (family, _, task) = name.replace("/", "_"), name.rpartition("/")
        node = _node(_task_class_registry.get(key), member._defaults())
        add_schema("task", f"{key}_config", node)
        offer(f"task/{family}", task, node)

    experiment = _node(ExperimentConfig, _defaults(ExperimentConfig, {}))
    experiment.opponents._set_flag("struct", False)  # open to any key, as the task names the groups
    add_schema("experiment", "experiment_config", experiment)
    for group in ("algorithm", "model"):  # open to any key, since the task names the groups
        offer(group, "ensemble", OmegaConf.create(ENSEMBLE, flags={"struct": False}))
    algorithm_config_registry.listen(add_algorithm)
    model_config_registry.listen(add_model)
    task_config_registry.listen(add_task)
    runs_default_to(_hydra_output_folder)


def _defaults(config_class: type[Settings], from_yaml: Mapping[str, Any]) -> dict[str, Any]:
    values = {**dict.fromkeys(field_names(config_class), MISSING), **default_values(config_class)}
    as_text = {key: dotted_path(one) for key, one in values.items() if isinstance(one, type)}
    return {**values, **as_text, **as_written(dict(from_yaml))}


def _node(schema: type | None, values: dict[str, Any]) -> DictConfig:
    """Hydra checks this node's keys, but not its values: those have one validation path, ours."""
    node = OmegaConf.create(as_written(values), flags={"allow_objects": True})
    if schema is not None:
        node._metadata.object_type = schema
    return node


def _hydra_output_folder() -> Path | None:
    return Path(HydraConfig.get().runtime.output_dir) if HydraConfig.initialized() else None
