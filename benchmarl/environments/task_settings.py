"""A task's settings take their names and types from its defaults."""

from collections.abc import Mapping
from typing import Any

from benchmarl._core.settings import check_names
from benchmarl._core.values import Allowed, checked

_AT_LEAST_ONE = ("max_steps", "max_cycles", "n_agents")


def merge_task_settings(defaults: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Checked `values` over `defaults`. A task without defaults takes any setting."""
    if defaults:
        check_names("task", values, list(defaults))
    merged = dict(defaults)
    for name, value in values.items():
        default = defaults.get(name)
        if isinstance(default, dict) and isinstance(value, dict):
            merged[name] = {**default, **value}
        else:
            merged[name] = _checked(name, value, default)
    return merged


def check_task_settings(defaults: Mapping[str, Any], config: dict[str, Any]) -> None:
    """Convert a script's plain values in place. Other objects and names go to the simulator."""
    for name, value in config.items():
        if name in defaults and isinstance(value, bool | int | float | str):
            config[name] = _checked(name, value, defaults[name])


def _checked(name: str, value: Any, default: Any) -> Any:
    if type(default) not in (bool, int, float):
        return value
    is_count = name.startswith(("n_", "num_"))
    lowest = 1 if name in _AT_LEAST_ONE else 0 if is_count else None
    return checked(f"task.{name}", value, type(default), Allowed(at_least=lowest))
