"""Tasks: environments with their settings."""

from benchmarl.environments.common import Task, TaskClass
from benchmarl.environments.custom.common import CustomClass, task_from_env
from benchmarl.environments.lbf.common import LbfClass, LbfTask
from benchmarl.environments.magent.common import MAgentClass, MAgentTask
from benchmarl.environments.meltingpot.common import MeltingPotClass, MeltingPotTask
from benchmarl.environments.pettingzoo.common import PettingZooClass, PettingZooTask
from benchmarl.environments.registry import (
    _task_class_registry,
    register_task,
    task_config_registry,
    tasks,
)
from benchmarl.environments.rware.common import RwareClass, RwareTask
from benchmarl.environments.smacv2.common import Smacv2Class, Smacv2Task
from benchmarl.environments.toy.common import ToyClass, ToyTask
from benchmarl.environments.vmas.common import VmasClass, VmasTask

__all__ = [
    "CustomClass",
    "LbfClass",
    "LbfTask",
    "MAgentClass",
    "MAgentTask",
    "MeltingPotClass",
    "MeltingPotTask",
    "PettingZooClass",
    "PettingZooTask",
    "RwareClass",
    "RwareTask",
    "Smacv2Class",
    "Smacv2Task",
    "Task",
    "TaskClass",
    "ToyClass",
    "ToyTask",
    "VmasClass",
    "VmasTask",
    "_task_class_registry",
    "register_task",
    "task_config_registry",
    "task_from_env",
    "tasks",
]
