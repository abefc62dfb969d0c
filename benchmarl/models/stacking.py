"""Running several networks of one shape as a single batched call."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from benchmarl.models.quick_tanh import QuickTanh

_OTHER_ELEMENTWISE = (QuickTanh, nn.Identity, nn.Dropout)


class StackedLinear(nn.Module):
    """``[copies, rows, in]`` to ``[copies, rows, out]``, with separate weights for each copy."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        with torch.no_grad():
            self.weight = nn.Parameter(torch.stack([layer.weight.T for layer in layers]))
            self.bias = nn.Parameter(torch.stack([layer.bias.unsqueeze(0) for layer in layers]))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, rows, self.weight)


class SideBySide(nn.ModuleList):
    """For layers that have no batched form: each copy takes its slice of the first dimension."""

    def forward(self, rows: Tensor) -> Tensor:
        return torch.stack([layer(own) for layer, own in zip(self, rows.unbind(0), strict=True)])


def stack_networks(networks: Sequence[nn.Module]) -> nn.Module:
    """One module over ``[copies, rows, ...]`` that starts from the given networks' weights."""
    first = networks[0]
    if type(first) is nn.Sequential:
        columns = zip(*networks, strict=True)
        return nn.Sequential(*(stack_networks(layers) for layers in columns))
    if type(first) is nn.Linear and first.bias is not None:
        return StackedLinear([layer for layer in networks if isinstance(layer, nn.Linear)])
    return first if _is_elementwise(first) else SideBySide(networks)


def _is_elementwise(layer: nn.Module) -> bool:
    is_activation = type(layer).__module__ == nn.Tanh.__module__ and not hasattr(layer, "dim")
    return (is_activation and not layer.state_dict()) or type(layer) in _OTHER_ELEMENTWISE
