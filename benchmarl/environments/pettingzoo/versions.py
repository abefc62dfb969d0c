"""Finding the installed module of a PettingZoo task, without importing it."""

import importlib.util
import pkgutil
import re
from pathlib import Path

from benchmarl._core.names import require_extra, unknown_name
from benchmarl.errors import UsageError

_VERSIONED = re.compile(r"(\w+)_v(\d+)")
_WATERWORLD_IS_GONE = (
    "PettingZoo removed waterworld after version 1.25.0. "
    "To use it, run: pip install 'pettingzoo==1.25.0' 'pymunk<7'"
)


def installed_module(task: str) -> str:
    """The dotted path of `task`, such as ``simple_tag_v3``, or of the version that replaced it."""
    match = _VERSIONED.fullmatch(str(task))
    if match is None:
        raise UsageError(f"task.task is {task!r}, but must be a name such as 'simple_spread_v3'.")
    name, wanted = match[1], int(match[2])
    package = "mpe2" if name.startswith("simple") else "pettingzoo.sisl"
    require_extra(package.partition(".")[0], "pettingzoo", f"The task {name}")
    if name == "multiwalker":
        require_extra("Box2D", "pettingzoo", f"The task {name}")

    offered = _tasks_in(package)
    versions = [int(one[2]) for one in offered if one[1] == name]
    if not versions:
        if name == "waterworld":
            raise UsageError(_WATERWORLD_IS_GONE)
        raise unknown_name("PettingZoo task", task, [one[0] for one in offered])
    if wanted > max(versions):  # an older version would quietly be another task than the one asked
        raise UsageError(
            f"task.task is {task}, but {package} has only {name}_v{max(versions)}. "
            "Upgrade it, or ask for that version."
        )
    return f"{package}.{name}_v{wanted if wanted in versions else max(versions)}"


def _tasks_in(package: str) -> list[re.Match[str]]:
    top, *inner = package.split(".")
    spec = importlib.util.find_spec(top)
    roots = (spec and spec.submodule_search_locations) or []
    modules = pkgutil.iter_modules([str(Path(root, *inner)) for root in roots])
    return [match for module in modules if (match := _VERSIONED.fullmatch(module.name))]
