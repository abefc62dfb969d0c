"""tanh through the sigmoid, which PyTorch computes more than twice as fast on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

# Below this, three more operations cost more than they save.
_WORTHWHILE_ELEMENTS = 32_768


class _ThroughSigmoid(torch.autograd.Function):
    generate_vmap_rule = True  # TorchRL's losses vmap over critics

    @staticmethod
    def forward(values: Tensor) -> Tensor:
        return values.mul(2).sigmoid_().mul_(2).sub_(1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


class QuickTanh(nn.Tanh):
    """Agrees with `nn.Tanh` to 2e-7."""

    def forward(self, input: Tensor) -> Tensor:
        suits = input.is_cpu and input.dtype == torch.float32 and not torch.compiler.is_compiling()
        if suits and input.numel() >= _WORTHWHILE_ELEMENTS:
            return _ThroughSigmoid.apply(input)
        return input.tanh()
