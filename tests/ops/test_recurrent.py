import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarl.ops.recurrent import gru_cell, lstm_cell, stretches


def test_cells_by_hand():
    # Every gate is sigmoid(0) = 1/2.
    state = gru_cell(torch.tensor([0.0, 0, 1]), torch.tensor([0.0, 0, 2]), torch.tensor([[4.0]]))
    assert state.item() == pytest.approx((math.tanh(2) + 4) / 2)
    state = lstm_cell(torch.tensor([0.0, 0, 1, 0]), torch.zeros(4), torch.tensor([[9.0], [4.0]]))
    cell = (4 + math.tanh(1)) / 2
    assert state.flatten().tolist() == pytest.approx([math.tanh(cell) / 2, cell])


@given(st.integers(0, 10_000), st.floats(0, 1))
def test_stretches_hold_each_step_once_and_never_cross_a_reset(seed, chance):
    resets = torch.rand(3, 17, generator=torch.Generator().manual_seed(seed)) < chance
    begins = (resets | (torch.arange(17) == 0)).flatten()
    seen = []
    for index, real in stretches(resets):
        assert begins[index[0]].all()
        assert not begins[index[1:][real[1:]]].any()
        assert real.float().mean() >= 0.5
        seen += index[real].tolist()
    assert sorted(seen) == list(range(3 * 17))
