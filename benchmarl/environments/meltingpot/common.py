"""The Melting Pot tasks."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

from torchrl.envs import EnvBase

from benchmarl._core.names import install_advice, require_extra
from benchmarl._core.settings import check_names
from benchmarl._core.values import Allowed, checked
from benchmarl.environments.common import Task, TaskClass
from benchmarl.environments.meltingpot.adapter import Substrate, frame_limit, player_roles
from benchmarl.environments.registry import full_name, register_task
from benchmarl.environments.simulator_task import SimulatorTask
from benchmarl.errors import UsageError

__all__ = ["MeltingPotClass", "MeltingPotTask"]


def _side(substrate: str, index: int, role: str) -> str:
    """A player's group. Where one side's gain is the other's loss, each side is a group."""
    if substrate.startswith("running_with_scissors"):
        return f"player_{index}"
    if substrate.startswith("paintball"):
        return ("red", "blue")[index % 2]
    return role if substrate.startswith(("predator_prey", "hidden_agenda")) else "agents"


class MeltingPotClass(SimulatorTask):
    """A substrate with its default roles. Its settings are optional."""

    def _simulator_factory(self, continuous_actions: bool) -> Callable[[], Any]:
        check_names("task", self.config, ["max_steps", "single_group"])
        if importlib.util.find_spec("meltingpot") is None:
            raise UsageError(
                f"{full_name(self)} needs Melting Pot, which brings TensorFlow and JAX "
                f"(docs/tasks.md). {install_advice('meltingpot')}"
            )
        require_extra("gymnasium", "meltingpot", full_name(self))
        return functools.partial(Substrate, self.name.lower())

    def _simulator_options(self) -> dict[str, Any]:
        name, groups = self.name.lower(), dict[str, list[str]]()
        single = checked(
            "task.single_group", self.config.get("single_group", False), bool, Allowed()
        )
        for index, (player, role) in enumerate(player_roles(name).items()):
            groups.setdefault("agents" if single else _side(name, index, role), []).append(player)
        return {"group_map": groups, "max_steps": self._step_limit(), "state_key": "RGB"}

    def _step_limit(self) -> int | None:
        limit = self.config.get("max_steps")
        return None if limit is None else checked("task.max_steps", limit, int, Allowed(at_least=1))

    def max_steps(self, env: EnvBase) -> int:
        return self._step_limit() or frame_limit(self.name.lower())

    @staticmethod
    def env_name() -> str:
        return "meltingpot"


@register_task
class MeltingPotTask(Task):
    PREDATOR_PREY__ALLEY_HUNT = None
    CLEAN_UP = None
    COLLABORATIVE_COOKING__CIRCUIT = None
    FRUIT_MARKET__CONCENTRIC_RIVERS = None
    COLLABORATIVE_COOKING__FIGURE_EIGHT = None
    PAINTBALL__KING_OF_THE_HILL = None
    FACTORY_COMMONS__EITHER_OR = None
    PURE_COORDINATION_IN_THE_MATRIX__ARENA = None
    RUNNING_WITH_SCISSORS_IN_THE_MATRIX__REPEATED = None
    COLLABORATIVE_COOKING__CRAMPED = None
    RUNNING_WITH_SCISSORS_IN_THE_MATRIX__ARENA = None
    PRISONERS_DILEMMA_IN_THE_MATRIX__REPEATED = None
    TERRITORY__OPEN = None
    STAG_HUNT_IN_THE_MATRIX__REPEATED = None
    CHICKEN_IN_THE_MATRIX__REPEATED = None
    GIFT_REFINEMENTS = None
    PURE_COORDINATION_IN_THE_MATRIX__REPEATED = None
    COLLABORATIVE_COOKING__FORCED = None
    RATIONALIZABLE_COORDINATION_IN_THE_MATRIX__ARENA = None
    BACH_OR_STRAVINSKY_IN_THE_MATRIX__ARENA = None
    CHEMISTRY__TWO_METABOLIC_CYCLES_WITH_DISTRACTORS = None
    COMMONS_HARVEST__PARTNERSHIP = None
    PREDATOR_PREY__OPEN = None
    TERRITORY__ROOMS = None
    HIDDEN_AGENDA = None
    COOP_MINING = None
    DAYCARE = None
    PRISONERS_DILEMMA_IN_THE_MATRIX__ARENA = None
    TERRITORY__INSIDE_OUT = None
    BACH_OR_STRAVINSKY_IN_THE_MATRIX__REPEATED = None
    COMMONS_HARVEST__CLOSED = None
    CHEMISTRY__THREE_METABOLIC_CYCLES_WITH_PLENTIFUL_DISTRACTORS = None
    STAG_HUNT_IN_THE_MATRIX__ARENA = None
    PAINTBALL__CAPTURE_THE_FLAG = None
    COLLABORATIVE_COOKING__CROWDED = None
    ALLELOPATHIC_HARVEST__OPEN = None
    COLLABORATIVE_COOKING__RING = None
    COMMONS_HARVEST__OPEN = None
    COINS = None
    PREDATOR_PREY__ORCHARD = None
    PREDATOR_PREY__RANDOM_FOREST = None
    COLLABORATIVE_COOKING__ASYMMETRIC = None
    RATIONALIZABLE_COORDINATION_IN_THE_MATRIX__REPEATED = None
    CHEMISTRY__THREE_METABOLIC_CYCLES = None
    RUNNING_WITH_SCISSORS_IN_THE_MATRIX__ONE_SHOT = None
    CHEMISTRY__TWO_METABOLIC_CYCLES = None
    CHICKEN_IN_THE_MATRIX__ARENA = None
    BOAT_RACE__EIGHT_RACES = None
    EXTERNALITY_MUSHROOMS__DENSE = None

    @staticmethod
    def associated_class() -> type[TaskClass]:
        return MeltingPotClass
