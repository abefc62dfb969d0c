"""One set of stacked recurrent layers, over rows that know nothing of agents.

Steps are ``[rows, T, F]`` and resets ``[rows, T]``. A state is ``[rows, layers, parts, H]``, where
a GRU has the one part h and an LSTM has h and c.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarl.ops.recurrent import gru_cell, lstm_cell, stretches


class RecurrentCore(nn.Module):
    def __init__(
        self,
        kind: type[nn.GRU] | type[nn.LSTM],
        in_features: int,
        hidden_size: int,
        *,
        n_layers: int,
        bias: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.is_lstm = kind is nn.LSTM
        # A module per layer, because a stacked one gives only its top layer's earlier states.
        widths = [in_features] + [hidden_size] * (n_layers - 1)
        self.layers = nn.ModuleList(kind(width, hidden_size, bias=bias) for width in widths)
        self.dropout = nn.Dropout(dropout)

    def outputs(self, steps: Tensor, start: Tensor, resets: Tensor) -> Tensor:
        """``[rows, T, H]`` outputs of the top layer."""
        if torch._C._are_functorch_transforms_active():  # vmap cannot cut at resets
            return self.states(steps, start, resets)[:, :, -1, 0]
        return self._natively(steps, start, resets)[-1]

    def states(self, steps: Tensor, start: Tensor, resets: Tensor) -> Tensor:
        """``[rows, T, layers, parts, H]`` states after each step."""
        is_one_step = steps.shape[1] == 1
        if not (self.is_lstm or is_one_step or torch._C._are_functorch_transforms_active()):
            return torch.stack(self._natively(steps, start, resets), dim=2).unsqueeze(3)
        by_layer: list[Tensor] = []
        for index, layer in enumerate(self.layers):
            inputs = self.dropout(by_layer[-1][:, :, 0]) if by_layer else steps
            by_layer.append(self._step_by_step(layer, inputs, start[:, index], resets))
        return torch.stack(by_layer, dim=2)

    def _step_by_step(
        self, layer: nn.Module, steps: Tensor, state: Tensor, resets: Tensor
    ) -> Tensor:
        weight_ih, weight_hh, bias_ih, bias_hh = (
            getattr(layer, f"{name}_l0", None)
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        assert weight_ih is not None and weight_hh is not None
        cell, states = lstm_cell if self.is_lstm else gru_cell, []
        projected = functional.linear(steps, weight_ih, bias_ih).unbind(1)
        for from_input, reset in zip(projected, resets.unbind(1), strict=True):
            state = state.masked_fill(reset.view(-1, 1, 1), 0.0)
            state = cell(from_input, functional.linear(state[:, 0], weight_hh, bias_hh), state)
            states.append(state)
        return torch.stack(states, dim=1)

    def _natively(self, steps: Tensor, start: Tensor, resets: Tensor) -> list[Tensor]:
        """Each layer's ``[rows, T, H]`` outputs. The pieces between resets run side by side."""
        rows, length = resets.shape
        flat = steps.flatten(0, 1)
        pieces: list[list[Tensor]] = [[] for _ in self.layers]
        positions = []
        for index, real in stretches(resets):
            continues = (index[0] % length == 0) & ~resets.flatten()[index[0]]
            state = start[index[0] // length].masked_fill(~continues.view(-1, 1, 1, 1), 0.0)
            values = flat[index]  # [longest, pieces, F]
            kept = real.flatten().nonzero().squeeze(-1)
            for number, layer in enumerate(self.layers):
                parts = tuple(part.unsqueeze(0).contiguous() for part in state[:, number].unbind(1))
                values = self.dropout(values) if number else values
                values, _ = layer(values, parts if self.is_lstm else parts[0])
                pieces[number].append(values.flatten(0, 1).index_select(0, kept))
            positions.append(index.flatten()[kept])
        order = torch.cat(positions).argsort()
        return [
            torch.cat(one).index_select(0, order).unflatten(0, (rows, length)) for one in pieces
        ]
