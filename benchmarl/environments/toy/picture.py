"""A game that needs both an image and a vector."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torchrl.data import Categorical

from benchmarl.environments.toy.base import ToyEnv

_SIDE, _COLOURS, _QUARTERS = 8, 2, 4


class PictureEnv(ToyEnv):
    """Each colour of the image fills one quarter. The vector names a colour: which quarter?"""

    def __init__(self, *, continuous_actions: bool, **common: Any) -> None:
        super().__init__(**common)
        self.puzzle = self._draw()
        self._declare(Categorical(_QUARTERS))

    def _draw(self) -> Tensor:
        """``[envs, agents, 3]``: the quarter of each colour, and the colour that is asked for."""
        sizes = [_QUARTERS] * _COLOURS + [_COLOURS]
        return torch.stack([self._draw_symbols(size) for size in sizes], dim=-1)

    def _begin(self, starting: Tensor) -> None:
        self.puzzle = torch.where(starting.view(-1, 1, 1), self._draw(), self.puzzle)

    def _play(self, action: Tensor) -> Tensor:
        puzzle, self.puzzle = self.puzzle, self._draw()
        return action == puzzle.gather(-1, puzzle[..., -1:]).squeeze(-1)

    def _observe(self) -> dict[str, Any]:
        half = torch.arange(_SIDE, device=self.device) // (_SIDE // 2)
        quarter_of_pixel = (2 * half.unsqueeze(-1) + half).unsqueeze(-1)  # [side, side, 1]
        image = quarter_of_pixel == self.puzzle[..., None, None, :-1]
        return {"image": image.byte(), "question": one_hot(self.puzzle[..., -1], _COLOURS).float()}
