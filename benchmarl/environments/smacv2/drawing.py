"""A battle from above. SMACv2's own renderer needs parts of pysc2 that fail on Python 3.11."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

_PIXELS = 16  # to a unit of the map
_SMALLEST_RADIUS = 0.3
_GROUND, _ALLY, _ENEMY = (32, 32, 32), (64, 160, 255), (255, 96, 64)


class _Point(Protocol):
    x: float
    y: float


class _Unit(Protocol):
    pos: _Point
    radius: float
    health: float
    health_max: float


def draw_units(
    allies: Iterable[_Unit], enemies: Iterable[_Unit], width: int, height: int
) -> np.ndarray:
    """``[height, width, 3]`` pixels. A living unit is a disc, which darkens as it loses health."""
    frame = np.full((height * _PIXELS, width * _PIXELS, 3), _GROUND, np.uint8)
    rows, columns = np.indices(frame.shape[:2], sparse=True)
    x, y = (columns + 0.5) / _PIXELS, height - (rows + 0.5) / _PIXELS  # north is up
    for units, colour in ((allies, _ALLY), (enemies, _ENEMY)):
        for unit in units:
            if unit.health > 0:
                distance = np.hypot(x - unit.pos.x, y - unit.pos.y)
                shade = 0.4 + 0.6 * min(unit.health / unit.health_max, 1)
                frame[distance <= max(unit.radius, _SMALLEST_RADIUS)] = np.multiply(colour, shade)
    return frame
