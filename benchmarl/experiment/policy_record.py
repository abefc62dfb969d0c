"""What a checkpoint keeps so that its policy can be rebuilt without the environment."""

import functools
from typing import Any

from torchrl.data import Composite
from torchrl.envs import EnvBase

from benchmarl._core.randomness import RandomStream
from benchmarl.algorithms.parts.inputs import AGENT_ID
from benchmarl.algorithms.parts.mean_field import NEIGHBOURS
from benchmarl.environments.batched.env import BatchedEnv
from benchmarl.experiment.envs import core_of
from benchmarl.experiment.input_transforms import InputTransforms
from benchmarl.experiment.opponents.pool import freeze
from benchmarl.experiment.policy_probe import Probe, has_outside_code, take_probe
from benchmarl.experiment.stored_specs import describe_space, describe_spec

CLOSING_BEST = "closing_best"  # the best policy, if it was found after the last save
_BESIDE_OBSERVATIONS = ("mask", "turn", NEIGHBOURS)


def policy_record(experiment: Any) -> dict[str, Any]:
    """Plain data. What cannot be described leaves its reason, and never costs a checkpoint."""
    try:
        with RandomStream(0):  # a simulator may draw numbers when it is asked for its spaces
            return _record(experiment)
    except Exception as error:
        return {"unstored": " ".join(str(error).split()) or type(error).__name__}


def policy_probes(experiment: Any) -> dict[str, Probe]:
    """Of the latest weights, by group. Unlike the record, they change as the run trains."""
    probes = {
        name: take_probe(functools.partial(freeze, experiment, name), experiment.collector._current)
        for name in experiment.losses
        if has_outside_code(
            experiment.group_policies[name],
            experiment.algorithm_config._member(name).associated_class(),
        )
    }
    return {name: probe for name, probe in probes.items() if probe}


def _record(experiment: Any) -> dict[str, Any]:
    core = core_of(experiment.test_env)
    transforms = InputTransforms(experiment.test_env, experiment.algorithm)
    state, unscaled = experiment.state_spec, experiment.model_config._unscaled_inputs()
    if experiment.algorithm_config.has_critic():
        unscaled |= experiment.critic_model_config._unscaled_inputs()
    return {
        "groups": {name: _group(experiment, name) for name in experiment.group_map},
        "state": None if state is None else describe_spec(state),
        "max_steps": int(experiment.max_steps),
        "continuous_actions": bool(experiment.continuous_actions),
        "unscaled_inputs": sorted(unscaled),
        "transforms": transforms.names,
        "transform_settings": transforms.settings,
        "late_groups": list(core.layout.late_groups) if isinstance(core, BatchedEnv) else [],
        "simulator": _simulator(core),
    }


def _group(experiment: Any, name: str) -> dict[str, Any]:
    observation, masks = experiment.observation_spec[name].clone(), experiment.action_mask_spec
    if experiment.config.agent_id:
        del observation[AGENT_ID]
    shown = experiment.test_env.full_observation_spec_unbatched.get(name, Composite())
    places = {id(module): place for place, module in experiment.policy.named_modules()}
    is_trained = name in experiment.losses
    return {
        "agents": list(map(str, experiment.group_map[name])),
        "observation": describe_spec(observation),
        "action": describe_spec(experiment.action_spec[name, "action"]),
        "has_action_mask": masks is not None and masks.get(name, None) is not None,
        "extras": {
            key: describe_spec(spec) for key, spec in shown.items() if key in _BESIDE_OBSERVATIONS
        },
        "weights_prefix": f"{places[id(experiment.group_policies[name])]}." if is_trained else None,
    }


def _simulator(core: EnvBase) -> dict[str, Any] | None:
    """The spaces of a PettingZoo or Gymnasium simulator, and how the run laid them out."""
    if not isinstance(core, BatchedEnv):
        return None
    copies: Any = core.copies  # an evaluation's are in this process
    adapter, options, groups = copies.players[0].adapter, core.layout.options, {}
    for group in core.layout.groups:
        observation, action = adapter.spaces(group.agents[0])
        groups[group.name] = {
            "observation": describe_space(observation, limits=False),
            "action": describe_space(action, limits=True),
            "mask_in_info": group.mask_in_info,
        }
    lengths = options.list_length
    return {
        "groups": groups,
        "list_length": lengths if isinstance(lengths, int | None) else dict(lengths),
    }
