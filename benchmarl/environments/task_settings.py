"""A task's settings take their names and types from its defaults."""

from collections.abc import Mapping
from typing import Any

from benchmarl._core.defaults_lists import merged
from benchmarl._core.interpolation import resolved
from benchmarl._core.settings import check_names, is_ours
from benchmarl._core.values import Allowed, checked

_AT_LEAST_ONE = ("max_steps", "max_cycles", "n_agents")


def merge_task_settings(
    defaults: Mapping[str, Any], values: Mapping[str, Any], owner: type
) -> dict[str, Any]:
    """Checked `values` over `defaults`. A task without defaults takes any setting."""
    if defaults:
        check_names("task", values, list(defaults))
    settings = resolved(merged(defaults, values), "task")
    for name in values:
        settings[name] = _checked(name, settings[name], defaults.get(name), owner)
    return settings


def check_task_settings(defaults: Mapping[str, Any], config: dict[str, Any], owner: type) -> None:
    """Convert a script's plain values in place. Other objects and names go to the simulator."""
    for name, value in config.items():
        if name in defaults and isinstance(value, bool | int | float | str):
            config[name] = _checked(name, value, defaults[name], owner)


def _checked(name: str, value: Any, default: Any, owner: type) -> Any:
    if type(default) not in (bool, int, float):
        return value
    is_count = name.startswith(("n_", "num_"))
    lowest = 1 if name in _AT_LEAST_ONE else 0 if is_count else None
    # An outside file may well write a real number's default as 1.
    may_be_real = type(default) is int and lowest is None and not is_ours(owner)
    kind = int | float if may_be_real else type(default)
    return checked(f"task.{name}", value, kind, Allowed(at_least=lowest))
