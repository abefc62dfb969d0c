"""Refusing a loss term that would be logged as if it were minimised, and is not."""

from collections.abc import Collection, Iterable, Mapping

from tensordict import TensorDictBase
from torch import Tensor
from torch.autograd.graph import Node, get_gradient_edge
from torch.optim import Optimizer

from benchmarl.errors import UsageError

Edge = tuple[Node, int]  # an operation, and which of its outputs


class ObjectiveCheck:
    """Checks each of a group's terms when it first has a gradient."""

    def __init__(self, group: str, declared: Collection[str]) -> None:
        self._group, self._declared = group, set(declared)
        self._passed: set[str] = set()

    def __call__(self, losses: TensorDictBase, optimizers: Mapping[str, Optimizer]) -> None:
        for name, term in losses.items():
            is_term = name in optimizers or name.partition("_")[0] == "loss"
            if is_term and name not in self._passed and term.requires_grad:
                self._check(name, losses, optimizers)
                self._passed.add(name)

    def _check(
        self, name: str, losses: TensorDictBase, optimizers: Mapping[str, Optimizer]
    ) -> None:
        subject = f"The loss of group '{self._group}' gives '{name}', which trains nothing"
        if name in optimizers:
            parts = (part for one in optimizers.values() for part in one.param_groups)
            weights = [weight for part in parts for weight in part["params"]]
            if _edges_behind([losses[name]]).isdisjoint(_edges_of(weights)):
                raise UsageError(f"{subject}: _get_parameters lists no weight that it depends on.")
        elif name not in self._declared:  # else a callback took its optimizer away
            objectives = [term for key, term in losses.items() if key in optimizers]
            if _edges_behind(objectives).isdisjoint(_edges_of([losses[name]])):
                raise UsageError(
                    f"{subject}: only {', '.join(optimizers)} are minimised. Add it to one of them "
                    "or drop it in process_loss_vals, or list its weights in _get_parameters."
                )


def _edges_of(tensors: Iterable[Tensor]) -> set[Edge]:
    edges = (get_gradient_edge(tensor) for tensor in tensors if tensor.requires_grad)
    return {(edge.node, edge.output_nr) for edge in edges}


def _edges_behind(tensors: Iterable[Tensor]) -> set[Edge]:
    """Of the tensors, and of all that they were computed from."""
    found = _edges_of(tensors)
    waiting = list(found)
    while waiting:
        for node, output in waiting.pop()[0].next_functions:
            if node is not None and (node, output) not in found:
                found.add((node, output))
                waiting.append((node, output))
    return found
