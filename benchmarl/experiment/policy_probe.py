"""What a policy with outside code answered to one step, which its rebuilt copy must answer too.

Weights alone do not fix such a policy: its code may be edited while their shapes stay.
"""

from collections.abc import Callable, Mapping
from typing import TypedDict

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.envs import ExplorationType, set_exploration_type

from benchmarl._core.plain import from_plain, to_plain
from benchmarl._core.randomness import RandomStream
from benchmarl.environments.specs import as_key
from benchmarl.experiment.frozen_actor import FrozenActor

_LIBRARIES = ("benchmarl", "torch", "torchrl", "tensordict", "torch_geometric")
_OUTPUTS = ("logits", "action_value", "loc", "param", "action")
_ROWS = 8
_TOLERANCE = 1e-2  # of an output's largest magnitude; a GPU may multiply in TF32


class Probe(TypedDict):
    step: object  # a tensordict as plain data
    answers: dict[str, Tensor]


def has_outside_code(policy: nn.Module, algorithm: type) -> bool:
    kinds = [algorithm, *map(type, policy.modules())]
    return any(kind.__module__.partition(".")[0] not in _LIBRARIES for kind in kinds)


def take_probe(frozen: Callable[[], FrozenActor], steps: TensorDictBase) -> Probe | None:
    """On some of ``[envs]`` steps. None if the policy draws numbers, or cannot be copied."""
    try:
        with RandomStream(0):
            actor = frozen()
            step = steps[:_ROWS].select(actor.group.name, *actor.in_keys, strict=False).clone()
            answers, again = _answers(actor, step), _answers(actor, step)
    except Exception:  # outside code fails in any way, and a probe never costs a checkpoint
        return None
    is_repeatable = all(one.equal(again[name]) for name, one in answers.items())
    return {"step": to_plain(step.cpu()), "answers": answers} if is_repeatable else None


def answers_alike(actor: FrozenActor, probe: Probe) -> bool:
    with RandomStream(0):
        found = _answers(actor, from_plain(probe["step"]))
    return all(_is_near(found, name, one.cpu()) for name, one in probe["answers"].items())


def _is_near(found: Mapping[str, Tensor], name: str, expected: Tensor) -> bool:
    if name not in found or found[name].shape != expected.shape:
        return False
    reach = expected.nan_to_num(posinf=0, neginf=0).abs().max().item()
    return torch.allclose(found[name], expected, rtol=0, atol=_TOLERANCE * reach)


def _answers(actor: FrozenActor, step: TensorDictBase) -> dict[str, Tensor]:
    """The numbers behind the actions, since rounding may tip a discrete choice."""
    name = actor.group.name
    with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
        after = actor.policy(actor._with_state(step.to(actor.state_spec.device).clone()))
    outputs = after.get(name).select(*_OUTPUTS, strict=False).items(True, True)
    return {"/".join(as_key(key)): one.cpu() for key, one in outputs if one.is_floating_point()}
