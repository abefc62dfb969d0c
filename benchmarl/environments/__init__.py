"""Tasks: environments with their settings."""

from benchmarl.environments.common import Task, TaskClass
from benchmarl.environments.registry import (
    _task_class_registry,
    register_task,
    task_config_registry,
    tasks,
)
from benchmarl.environments.toy.common import ToyClass, ToyTask
from benchmarl.environments.vmas.common import VmasClass, VmasTask

__all__ = [
    "Task",
    "TaskClass",
    "ToyClass",
    "ToyTask",
    "VmasClass",
    "VmasTask",
    "_task_class_registry",
    "register_task",
    "task_config_registry",
    "tasks",
]
