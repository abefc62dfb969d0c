"""From a model's output to an action: stochastic, deterministic or greedy."""

from typing import Any, Protocol

from tensordict import TensorDictBase
from tensordict.nn import (
    NormalParamExtractor,
    TensorDictModuleBase,
    TensorDictSequential,
)
from torch import Tensor, nn
from torchrl.data import Composite, OneHot

from benchmarl.algorithms.parts.branched import BranchedPolicy
from benchmarl.algorithms.parts.chain import Chain, Link
from benchmarl.algorithms.parts.context import Context
from benchmarl.algorithms.parts.distributions import (
    Gaussian,
    MaskedCategorical,
    squashed_gaussian_for,
)
from benchmarl.algorithms.parts.stochastic_actor import StochasticActor
from benchmarl.environments.specs import GroupSpec
from benchmarl.errors import UsageError
from benchmarl.models.common import ModelConfig
from benchmarl.ops.discrete import greedy_action, value_of
from benchmarl.ops.gaussian import squash


class GaussianSettings(Protocol):
    scale_mapping: str
    use_tanh_normal: bool


def stochastic_policy(
    context: Context, group: GroupSpec, model: ModelConfig, gaussian: GaussianSettings
) -> TensorDictModuleBase:
    """Writes ``logits``, ``action`` and ``log_prob``; ``loc`` and ``scale`` too if continuous."""
    name = group.name
    if isinstance(group.action, Composite):
        mapping, squashed = gaussian.scale_mapping, gaussian.use_tanh_normal
        return BranchedPolicy(context, group, model, scale_mapping=mapping, squashed=squashed)
    if isinstance(group.action, OneHot):
        raise UsageError(f"Group '{name}' has one-hot actions; this algorithm needs Categorical.")
    size = group.action_size * (2 if group.continuous else 1)
    network: Any = context.build_actor(model, group, "logits", size)
    distribution: type = MaskedCategorical
    parameters: dict[str, Any] = {"logits": (name, "logits")}
    bounds = {}
    if group.continuous:
        parameters = {"loc": (name, "loc"), "scale": (name, "scale")}
        extractor = NormalParamExtractor(gaussian.scale_mapping)
        split = Link(extractor, [(name, "logits")], list(parameters.values()))
        network, distribution = Chain(network, split), Gaussian
        if gaussian.use_tanh_normal and (limits := group.bounds()):
            distribution = squashed_gaussian_for(*limits)
            bounds = {"low": limits[0], "high": limits[1]}
    elif group.has_action_mask:
        parameters["mask"] = (name, "action_mask")
    return StochasticActor(
        network,
        in_keys=parameters,
        out_keys=[(name, "action")],
        spec=group.action,
        distribution_class=distribution,
        distribution_kwargs=bounds,
        return_log_prob=True,
        log_prob_key=(name, "log_prob"),
    )


def check_scale_mapping(name: str, section: str) -> None:
    try:
        NormalParamExtractor(name)
    except (NotImplementedError, ValueError):
        raise UsageError(
            f"{section}.scale_mapping is {name!r}, but must be one of softplus, exp, relu, "
            "expln, or biased_softplus_<bias> such as biased_softplus_1.0."
        ) from None


class IntoBounds(nn.Module):
    """Squashes or clips ``[..., agents, A]`` into the action's limits, where it has any."""

    low: Tensor | None
    high: Tensor | None

    def __init__(self, group: GroupSpec, *, squashed: bool) -> None:
        super().__init__()
        self.squashed = squashed
        for name, limit in zip(("low", "high"), group.bounds() or (None, None), strict=True):
            self.register_buffer(name, limit, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        if self.low is None or self.high is None:
            return values
        if self.squashed:
            return squash(values, self.low, self.high)
        return values.clamp(self.low, self.high)


def deterministic_policy(
    context: Context, group: GroupSpec, model: ModelConfig, *, squashed: bool
) -> TensorDictSequential:
    """Writes ``param`` and ``action``."""
    into_bounds = IntoBounds(group, squashed=squashed)
    return Chain(
        context.build_actor(model, group, "param", group.action_size),
        Link(into_bounds, [(group.name, "param")], [(group.name, "action")]),
    )


class MostLikely(TensorDictModuleBase):
    """Picks the legal action with the highest of ``logits``, which it leaves unmasked."""

    def __init__(self, group: GroupSpec) -> None:
        super().__init__()
        self.group = group
        self.in_keys = [(group.name, "logits"), *group.action_mask_keys]
        self.out_keys = [(group.name, "action")]

    def forward(self, data: TensorDictBase) -> TensorDictBase:
        best = greedy_action(data.get(self.in_keys[0]), self.group.action_mask(data))
        return data.set(self.out_keys[0], self.group.action_from_index(best))


def most_likely_policy(
    context: Context, group: GroupSpec, model: ModelConfig
) -> TensorDictSequential:
    """Writes ``logits`` and ``action``."""
    return Chain(context.build_actor(model, group, "logits", group.action_size), MostLikely(group))


class Greedy(TensorDictModuleBase):
    """Picks the best legal action of ``action_value``, which it leaves unmasked."""

    def __init__(self, group: GroupSpec) -> None:
        super().__init__()
        self.group = group
        self.in_keys = [(group.name, "action_value"), *group.action_mask_keys]
        self.out_keys = [(group.name, "action"), (group.name, "chosen_action_value")]

    def forward(self, data: TensorDictBase) -> TensorDictBase:
        values = data.get(self.in_keys[0])
        best = greedy_action(values, self.group.action_mask(data))
        data.set(self.out_keys[0], self.group.action_from_index(best))
        return data.set(self.out_keys[1], value_of(values, best).unsqueeze(-1))


def greedy_policy(context: Context, group: GroupSpec, model: ModelConfig) -> TensorDictSequential:
    """Writes ``action_value``, ``action`` and ``chosen_action_value``."""
    utilities = context.build_actor(model, group, "action_value", group.action_size)
    return Chain(utilities, Greedy(group))
