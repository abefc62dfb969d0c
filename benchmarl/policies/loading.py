"""From a stored run to a `Policy`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import torch

from benchmarl._core.names import unknown_name
from benchmarl.algorithms import AlgorithmConfig
from benchmarl.errors import UsageError
from benchmarl.experiment.stored_policy import StoredPolicy
from benchmarl.experiment.transform_fit import check_promise
from benchmarl.models import ModelConfig
from benchmarl.policies.clock import Cast
from benchmarl.policies.formats import Format
from benchmarl.policies.policy import Policy
from benchmarl.policies.space_format import SpaceFormat
from benchmarl.policies.team import Team
from benchmarl.policies.tensor_format import TensorFormat


def load_policy(
    run: str | os.PathLike[str],
    which: Literal["latest", "best"] = "latest",
    *,
    device: str | torch.device = "cpu",
    groups: str | Sequence[str] | Mapping[str, str] | None = None,
    seed: int | None = None,
    transforms: Literal["applied", "ignored"] | None = None,
    algorithm_config: AlgorithmConfig | None = None,
    model_config: ModelConfig | None = None,
) -> Policy:
    """A run's policy, without an experiment or any of the environment's code.

    Args:
        run: a run folder, or a checkpoint.
        which: the last saved policy, or the one with the best evaluation.
        device: where the networks run.
        groups: the groups to act for; by default those that the run trained. A mapping gives, for
            each, the trained group whose policy it plays.
        seed: of the actions that are sampled; by default a fresh one.
        transforms: needed if the run had transforms that may change observations or actions.
            "applied": you pass what comes out of them. "ignored": they change neither.
        algorithm_config: replaces the stored one, where that cannot be rebuilt from text.
        model_config: likewise.
    """
    stored = StoredPolicy.open(
        run, which, device, algorithm_config=algorithm_config, model_config=model_config
    )
    check_promise(stored, transforms, "transforms='{}'")
    simulator = None if transforms == "applied" else stored.record["simulator"]
    teams = []
    for name, source in _sources(stored, groups).items():
        group, extras = stored.groups[name], stored.extras[name]
        actor = stored.actor(source, as_group=None if source == name else group)
        own: Format = SpaceFormat(group, simulator) if simulator else TensorFormat(actor, extras)
        teams.append(Team(actor, own, extras))
    everyone = {name: group.agents for name, group in stored.groups.items()}
    names = [team.group.name for team in teams]
    remembering = [team.group.name for team in teams if team.steps_while_absent]
    cast = Cast(names, remembering, stored.record["late_groups"], len(names) == len(everyone))
    return Policy(teams, cast, everyone, stored.trained_groups, stored.path, stored.frames, seed)


def _sources(
    stored: StoredPolicy, groups: str | Sequence[str] | Mapping[str, str] | None
) -> Mapping[str, str]:
    """The trained group behind each group that is to act."""
    names = stored.trained_groups if groups is None else groups
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Iterable):
        raise UsageError(f"groups is {groups!r:.80}, but must be a name, a list or a mapping.")
    sources = names if isinstance(names, Mapping) else {name: name for name in names}
    if not sources:
        raise UsageError(f"groups is empty. The run trained {stored.trained_groups}.")
    for name in sources:
        if name not in stored.groups:
            raise unknown_name("group", name, stored.groups)
    return sources
