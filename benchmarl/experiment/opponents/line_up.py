"""A run's opponents, built from its settings."""

from collections.abc import Mapping
from typing import Any

from tensordict import TensorDictBase
from tensordict.nn import TensorDictSequential

from benchmarl._core.randomness import RandomStream
from benchmarl.algorithms.losses.base import GroupLoss
from benchmarl.algorithms.parts.chain import Chain
from benchmarl.algorithms.parts.inputs import PreparedPolicy
from benchmarl.algorithms.parts.recorded_actions import LATEST, SNAPSHOT
from benchmarl.algorithms.parts.turns import takes_turns
from benchmarl.environments.custom import factories
from benchmarl.environments.specs import GroupSpec, as_key
from benchmarl.errors import UsageError
from benchmarl.experiment.config_coding import encode
from benchmarl.experiment.input_transforms import InputTransforms
from benchmarl.experiment.opponents import checks, setting
from benchmarl.experiment.opponents.other_run import RunPlayer
from benchmarl.experiment.opponents.pool import Mirror, Pool
from benchmarl.experiment.opponents.scripted import FunctionPlayer, RandomPlayer
from benchmarl.experiment.opponents.seat import Player, Seat
from benchmarl.experiment.opponents.setting import SECTION
from benchmarl.experiment.opponents.sides import Sides
from benchmarl.experiment.opponents.table import Table


class LineUp:
    """Each opponent has two seats: in the run's policy, which evaluations play, and at the table.

    Without opponents, it changes nothing. `checkpoint` is the one that the run is about to load.
    """

    def __init__(self, experiment: Any, checkpoint: Mapping[str, Any] | None) -> None:
        self._experiment, self._context = experiment, experiment.algorithm._context
        self._setting = setting.tidied(experiment.config.opponents)
        self._cannot_train = None
        self._saved: Mapping[str, Any] = {}
        if checkpoint is not None:
            then = checkpoint["run"]["settings"]["experiment"].get("opponents", {})
            self._cannot_train = checks.changed_role(then, self._setting)
            self._saved = checkpoint["collector"].get("opponents", {}).get("frozen", {})
        self._frozen: dict[str, RunPlayer] = {}
        self._in_training: dict[str, Seat] = {}
        self._in_evaluation: dict[str, Seat] = {}
        self._partners: dict[str, list[str]] = {}
        with RandomStream(0):  # such as a module that draws numbers when it is imported
            for name, choice in setting.choices_in(self._setting).items():
                self._seat(self._context.groups[name], choice, f"{SECTION}.{name}")

    def _seat(self, group: GroupSpec, choice: setting.Choice, key: str) -> None:
        experiment, name = self._experiment, group.name
        if isinstance(choice, setting.OwnPast):
            self._in_training[name] = Seat(group, Pool(experiment, name, choice))
        elif isinstance(choice, setting.SelfPlay):
            source = checks.mirrored_group(group, choice, self._context.learners)
            self._in_training[name] = Seat(group, Pool(experiment, source, choice), source)
            if choice.evaluation is None:
                self._in_evaluation[name] = Seat(group, Mirror(experiment, source), source)
            else:
                examiner = self._player(group, choice.evaluation, f"{key}.evaluation")
                self._in_evaluation[name] = Seat(group, examiner)
            if takes_turns(experiment.test_env, name):
                self._partners.setdefault(source, []).append(name)
        else:
            player = self._player(group, choice, key)
            self._in_training[name] = Seat(group, player)
            self._in_evaluation[name] = Seat(group, player)

    def _player(self, group: GroupSpec, choice: setting.Choice, key: str) -> Player:
        if isinstance(choice, setting.FromRun):
            player = RunPlayer(group, choice, key, self._experiment, self._saved.get(key))
            return self._frozen.setdefault(key, player)
        if isinstance(choice, setting.ByFunction):
            given = choice.player
            function = given if callable(given) else factories.load(given, key)
            return FunctionPlayer(group, function, key, batched=choice.batched)
        return RandomPlayer(group)

    def policy(self) -> TensorDictSequential:
        """The run's policy, with a module for each group."""
        algorithm = self._experiment.algorithm
        algorithm._policies_for_collection.update(self._in_evaluation)
        policy = self._experiment._preparation.around(algorithm.get_policy_for_collection())
        return Chain(*map(_unprepared, policy.module)) if self._in_evaluation else policy

    def described(self, *, evaluation: bool) -> dict[str, Any] | None:
        """Plain data that differs where training, or evaluation, faces other players."""
        faced = {}
        for name, choice in setting.choices_in(self._setting).items():
            sits_out = evaluation and isinstance(choice, setting.FromPool)
            player = getattr(choice, "evaluation", None) if sits_out else choice
            faced[name] = _without_classes(encode(player))
        return faced or None

    def origins(self) -> dict[str, str]:
        """Which weights each frozen policy has, by its setting's name."""
        return {key: player.identity for key, player in self._frozen.items()}

    @property
    def remembers(self) -> bool:
        """Whether an opponent in the run's policy must be told when an episode starts."""
        return any(not player.actor.state_spec.is_empty() for player in self._frozen.values())

    def table(self) -> Table | None:
        """For the collector. The losses must have been built."""
        if not self._in_training:
            return None
        read = []  # of other groups
        for name, loss in self._experiment.losses.items():
            self._check_loss(name, loss)
            keys = loss.in_keys if isinstance(loss, GroupLoss) else ()
            read += [key for key in keys if key[0] != name]
        return Table(
            self._in_training,
            learners=list(self._context.learners),
            sides=Sides(self._partners),
            foreseen=[name for name in self._in_training if (name, "action") in read],
            frozen=self._frozen,
            device=self._context.device,
        )

    def _check_loss(self, name: str, loss: Any) -> None:
        if self._leaves_out_snapshots(name) and not isinstance(loss, GroupLoss):
            raise UsageError(
                f"{SECTION}.{name} is past, but {type(loss).__name__} takes no validity mask, so "
                "it would train on its snapshots' actions as if they were its own."
            )
        state = self._context.state_spec
        if name in self._partners and state is not None:
            (key,) = state.keys(True, True)
            if not isinstance(loss, GroupLoss) or as_key(key) in loss.in_keys:
                raise UsageError(
                    f"In turn-based self-play '{name}' changes sides, which the global state does "
                    "not show. Set task.use_state=false, or use ippo or iql."
                )

    def rehearse(self, start: TensorDictBase) -> None:
        """Try each player in the finished environment, so that a bad one fails before the run."""
        for player in self._frozen.values():
            experiment = self._experiment
            player.check_transforms(InputTransforms(experiment.test_env, experiment.algorithm))
        for seat in self._in_evaluation.values():
            if isinstance(seat.player, FunctionPlayer):
                with RandomStream(0):
                    seat.consult(start.to(self._context.device))

    def check_can_train(self) -> None:
        if self._cannot_train is not None:
            raise self._cannot_train
        if setting.tidied(self._experiment.config.opponents) != self._setting:
            raise UsageError(f"{SECTION} must be set before the Experiment is built.")

    def seen_by_critics(self) -> list[str]:
        """The groups that do not learn, but whose observations a learner must standardise."""
        sees_them = self._experiment.algorithm._sees_other_groups
        return list(self._in_evaluation) if any(map(sees_them, self._context.learners)) else []

    def to_learn_from(self, batch: TensorDictBase, group: str) -> TensorDictBase:
        """The batch, with the group marked absent where it must not learn from a snapshot."""
        if not self._leaves_out_snapshots(group):
            return batch
        batch, its_own = batch.copy(), batch.get((group, SNAPSHOT)) == LATEST
        for key in ((group, "mask"), ("next", group, "mask")):
            batch.set(key, its_own & batch.get(key, True))
        return batch

    def _leaves_out_snapshots(self, group: str) -> bool:
        """One-step off-policy targets hold for anyone's actions, as they do for old ones."""
        if group not in self._in_training:
            return False
        config = self._experiment.algorithm_config._member(group)
        return config.on_policy() or getattr(config, "n_step", 1) > 1


def _without_classes(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    return {key: _without_classes(one) for key, one in node.items() if key != "$config"}


def _unprepared(module: Any) -> Any:
    """An opponent gets the task's own data. The statistics that critics keep of it are saved."""
    if not (isinstance(module, PreparedPolicy) and isinstance(module.policy, Seat)):
        return module
    module.policy.add_module("inputs", module.inputs)
    return module.policy
