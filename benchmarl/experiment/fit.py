"""Whether a changed config still fits a checkpoint."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from benchmarl._core.secrets import masked
from benchmarl._core.settings import Settings
from benchmarl.errors import CheckpointError
from benchmarl.experiment.run_config import RunSettings

_MODEL_SECTIONS = ("model", "critic_model")
_BATCH_SHAPE = ("collected_frames_per_batch", "n_envs_per_worker")  # they set a sequence's length
_WHERE_IT_LIES = [
    f"experiment.{key}" for key in ("save_folder", "restore_file", "restore_map_location")
]


def check_settings_fit(saved: Mapping[str, Any], settings: RunSettings) -> None:
    """Refuse changes under which stored weights would load but mean something else."""
    fixed = {*_fixed_keys(settings.config, "experiment")}
    fixed |= {*_fixed_keys(settings.algorithm_config, "algorithm")}
    used_models = _MODEL_SECTIONS[: 1 + settings.algorithm_config.has_critic()]
    for key, then, now in changes(saved, settings.describe()):
        is_identity = key.rpartition(".")[2] in ("$config", "$name") and key != "experiment.$config"
        if key.startswith(_MODEL_SECTIONS):
            if key.startswith(used_models):
                raise _misfit(key, then, now)
        elif is_identity or key in fixed:
            raise _misfit(key, then, now)
        elif (
            key == "experiment.adam_extra_kwargs" and now.get("amsgrad") and not then.get("amsgrad")
        ):
            raise _misfit(f"{key}.amsgrad", False, True)  # Adam kept no running maximum
        elif key == "experiment.init_from" and now is not None:
            raise CheckpointError(f"{key} starts a new run, so it cannot be set on a resume.")


def check_weights_fit(
    saved_weights: Mapping[str, Any] | None,
    loss: torch.nn.Module,
    group: str,
    saved: Mapping[str, Any],
    settings: RunSettings,
) -> None:
    """Refuse weights of other shapes, naming the changed setting that explains them."""
    if saved_weights is not None and _shapes(saved_weights) == _shapes(loss.state_dict()):
        return
    _refuse_naming_the_cause(saved, settings, f"weights of group '{group}'")


def check_spaces_fit(
    saved_shapes: Mapping[str, Any],
    shapes: Mapping[str, Any],
    saved: Mapping[str, Any],
    settings: RunSettings,
) -> None:
    """Shared weights may suit another number of agents, but stored transitions do not."""
    if saved_shapes != shapes:
        _refuse_naming_the_cause(saved, settings, "stored transitions")


def changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key whose value differs. A setting that only one side has is no change."""
    before, after = (dict(_flatten(masked(side), "")) for side in (then, now))
    for key, value in after.items():
        if key in before and before[key] != value:
            yield key, before[key], value


def describe_changes(saved: Mapping[str, Any], settings: RunSettings) -> str:
    return "; ".join(
        _change(key, then, now)
        for key, then, now in changes(saved, settings.describe())
        if key not in _WHERE_IT_LIES
    )


def _refuse_naming_the_cause(saved: Mapping[str, Any], settings: RunSettings, what: str) -> None:
    suspects = [
        _change(key, then, now)
        for key, then, now in changes(saved, settings.describe())
        if key.startswith(("task", "algorithm", "experiment.rnn_")) or key.endswith(_BATCH_SHAPE)
    ]
    cause = "; ".join(suspects) or "the code or a callback builds them differently now"
    raise CheckpointError(f"The checkpoint's {what} do not fit this run: {cause}.")


def _flatten(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    is_config = isinstance(node, dict) and ("$config" in node or "$task" in node)
    if isinstance(node, Mapping) and (is_config or not key or key.endswith("_map")):
        for name, value in node.items():
            yield from _flatten(value, f"{key}.{name}" if key else str(name))
    elif isinstance(node, list) and key.endswith("model_configs"):
        yield key, len(node)
        for index, layer in enumerate(node):
            yield from _flatten(layer, f"{key}.{index}")
    elif key.endswith("$config"):
        yield key, node.rpartition(".")[2]  # moving a class to another module changes nothing
    else:
        yield key, node.get("$class", node) if isinstance(node, dict) else node


def _fixed_keys(config: Settings, prefix: str) -> Iterator[str]:
    for field in dataclasses.fields(config):
        value = getattr(config, field.name, None)
        if field.metadata.get("fixed"):
            yield f"{prefix}.{field.name}"
        elif isinstance(value, dict):
            for name, member in value.items():
                if isinstance(member, Settings):
                    yield from _fixed_keys(member, f"{prefix}.{field.name}.{name}")


def _shapes(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: None if torch.nn.parameter.is_lazy(value) else tuple(value.shape)
        for name, value in weights.items()
        if torch.is_tensor(value) and value.ndim
    }


def _shown(key: str) -> str:
    return key.removesuffix(".$config").removesuffix(".$name")


def _change(key: str, then: Any, now: Any) -> str:
    return f"{_shown(key)} was {then!r} and is now {now!r}"


def _misfit(key: str, then: Any, now: Any) -> CheckpointError:
    return CheckpointError(
        f"{_shown(key)} is {now!r}, but the checkpoint was trained with {then!r}. "
        "It cannot change within a run."
    )
