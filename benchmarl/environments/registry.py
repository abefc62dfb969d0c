"""The tasks that the command line knows by name."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeVar

from benchmarl._core.registry import Registry
from benchmarl._core.settings import setting
from benchmarl.environments.common import Task, TaskClass

Family = TypeVar("Family", bound=type[Task])


class _Families(list[type[Task]]):
    """Adding a family registers its tasks."""

    def append(self, family: type[Task]) -> None:
        if family not in self:
            super().append(family)
        task_config_registry.update({member._full_name(): member for member in family})

    def extend(self, families: Iterable[type[Task]]) -> None:
        for family in families:
            self.append(family)


tasks = _Families()
task_config_registry: Registry[Task] = Registry("task")
_task_class_registry: dict[str, type] = {}


def register_task(family: Family) -> Family:
    """Class decorator for a `Task` enum: its members become ``task=<family>/<name>``."""
    tasks.append(family)
    return family


def full_name(task: TaskClass) -> str:
    return f"{task.env_name()}/{task.name}".lower()


def defaults_of(task: TaskClass) -> dict[str, Any]:
    """The defaults of a registered task; none for any other."""
    member = task_config_registry.get(full_name(task))
    return member._defaults() if member and member.associated_class() is type(task) else {}


def _derive_schema(name: str, member: Task) -> None:
    fields = [
        (key, Any if value is None else type(value), setting(value, ""))
        for key, value in member._defaults().items()
    ]
    if fields:
        _task_class_registry[name.replace("/", "_")] = dataclasses.make_dataclass(
            "TaskConfig", fields
        )


task_config_registry.listen(_derive_schema)
