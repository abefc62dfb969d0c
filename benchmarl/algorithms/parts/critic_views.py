"""What a critic sees. Independent or centralised is a choice of view, nothing more."""

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torch.nn.functional import one_hot
from torchrl.data import Composite, Unbounded

from benchmarl.algorithms.parts.context import Context
from benchmarl.environments.specs import GroupSpec, as_key
from benchmarl.ops.reductions import zero_absent


class View:
    """`spec` is the model's input, `keys` are read from a batch, and calling derives the rest."""

    def __init__(self, spec: Composite, *, centralised: bool) -> None:
        self.spec, self.centralised = spec, centralised
        self.keys: list[NestedKey] = list(spec.keys(True, True))

    def __call__(self, data: TensorDictBase) -> TensorDictBase:
        return data


class StateAndActions(View):
    """The global state, and the group's actions joined as ``global_action``."""

    def __init__(self, state: Composite, group: GroupSpec) -> None:
        joint = Unbounded((group.n_agents * group.action_size,), device=group.action.device)
        super().__init__(state.clone().set("global_action", joint), centralised=True)
        self.group = group
        self.keys = [*state.keys(True, True), (group.name, "action")]

    def __call__(self, data: TensorDictBase) -> TensorDictBase:
        return data.set("global_action", data.get((self.group.name, "action")).flatten(-2))


class OthersActions(View):
    """For each agent: the central information and the other agents' one-hot actions.

    Agents are listed starting from the viewer, so one shared critic knows whose values it gives.
    """

    def __init__(self, state: Composite | None, group: GroupSpec) -> None:
        self.group = group
        self.state_key = None if state is None else next(iter(state.keys(True, True)))
        n_agents = group.n_agents
        seen = n_agents if state is None else 1  # observations that each agent's critic gets
        shapes: dict[NestedKey, tuple[int, ...]] = {
            self._seen_key(key): (*spec.shape[:-1], spec.shape[-1] * seen)
            for key, spec in group.observation.items(True, True)
        }
        if state is not None:
            shapes["seen_state"] = (n_agents, *state[self.state_key].shape)
        if n_agents > 1:
            shapes["others_action"] = (n_agents, (n_agents - 1) * group.action_size)
        leaves = {key: Unbounded(shape) for key, shape in shapes.items()}
        inputs = Composite({group.name: Composite(leaves, shape=(n_agents,))})
        super().__init__(inputs.to(group.action.device), centralised=False)
        state_keys = [] if self.state_key is None else [self.state_key]
        self.keys = [*group.observation_keys, *state_keys, (group.name, "action")]

    def __call__(self, data: TensorDictBase) -> TensorDictBase:
        group, agents, axis = self.group, data.get(self.group.name), data.ndim
        seen = range(group.n_agents if self.state_key is None else 1)
        for key in group.observation.keys(True, True):
            agents.set(self._seen_key(key), _around(agents.get(key), seen, axis))
        if self.state_key is not None:
            state = data.get(self.state_key).unsqueeze(axis)
            agents.set("seen_state", state.expand(*agents.batch_size, *state.shape[axis + 1 :]))
        if group.n_agents > 1:
            actions = one_hot(agents.get("action"), group.action_size).float()
            actions = zero_absent(actions, group.present(data))
            agents.set("others_action", _around(actions, range(1, group.n_agents), axis))
        return data

    @staticmethod
    def _seen_key(key: NestedKey) -> str:
        return "_".join(as_key("seen", key))


def _around(values: Tensor, offsets: range, axis: int) -> Tensor:
    """Give agent i the values of agents i + offset, joined on the last dimension."""
    return torch.cat([values.roll(-offset, axis) for offset in offsets], dim=-1)


def choose_view(context: Context, group: GroupSpec, *, centralised: bool, actions: bool) -> View:
    """A centralised critic reads the global state if there is one, else its group's inputs."""
    if centralised and context.state_spec is not None:
        if actions:
            return StateAndActions(context.state_spec, group)
        return View(context.state_spec.clone(), centralised=True)
    inputs = group.observation.clone()
    if actions:
        inputs.set("action", group.action.clone())
    return View(Composite({group.name: inputs}), centralised=centralised)
