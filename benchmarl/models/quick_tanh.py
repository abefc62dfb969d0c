"""tanh through the sigmoid, which PyTorch computes more than twice as fast on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

# Below this, the further operations cost more than they save.
_WORTHWHILE_ELEMENTS = 32_768
_MINUS_ONE = torch.tensor(-1.0, device="cpu")


def _through_sigmoid(values: Tensor) -> Tensor:
    sigmoid = (values + values).sigmoid_()
    return torch.add(_MINUS_ONE, sigmoid, alpha=2, out=sigmoid)


class _WithTanhGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        output = _through_sigmoid(values)
        ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward.default(gradient, *ctx.saved_tensors)


class QuickTanh(nn.Tanh):
    """Agrees with `nn.Tanh` to 2e-7."""

    def forward(self, input: Tensor) -> Tensor:
        if (
            torch.compiler.is_compiling()
            or torch._C._are_functorch_transforms_active()  # as in TorchRL's vmap over critics
            or not (input.is_cpu and input.dtype == torch.float32)
            or input.numel() < _WORTHWHILE_ELEMENTS
        ):
            return input.tanh()
        return _WithTanhGradient.apply(input) if input.requires_grad else _through_sigmoid(input)
