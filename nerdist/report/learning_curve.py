"""The coordinates of a learning curve in an SVG plot, whose y axis points down."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nerdist.scoring.cross_validation import LearningCurvePoint

# In pixels.
_WIDTH = 520
_HEIGHT = 260
_LEFT_MARGIN = 32
_TOP_MARGIN = 22
_BOTTOM_MARGIN = 42
_MARKER_INSET = 30
_MAX_TICK_INTERVAL_COUNT = 5
_TICK_STEPS = (1, 2, 5, 10, 20)  # points of F1


class Marker(NamedTuple):
    """The position of one point, and of its interval's bounds."""

    point: LearningCurvePoint
    x: int
    y: int
    lower_y: int
    upper_y: int


class CurveLayout(NamedTuple):
    """The markers of a plot, and its ticks as pairs of F1 in percent and y."""

    markers: list[Marker]
    ticks: list[tuple[int, int]]
    width: int = _WIDTH
    height: int = _HEIGHT
    left: int = _LEFT_MARGIN


def lay_out_learning_curve(points: Sequence[LearningCurvePoint]) -> CurveLayout:
    """Spaces two or more `points` evenly, which is a logarithmic axis as each doubles the size of the previous one."""
    percentages = [100 * f1 for point in points for f1 in (point.f1, *point.interval)]
    spread = max(percentages) - min(percentages)
    step = next((step for step in _TICK_STEPS if spread <= step * _MAX_TICK_INTERVAL_COUNT), _TICK_STEPS[-1])
    min_tick = min(step * math.floor(min(percentages) / step), 100 - step)
    max_tick = max(step * math.ceil(max(percentages) / step), min_tick + step)

    def compute_y(f1: float) -> int:
        depth = (max_tick - 100 * f1) / (max_tick - min_tick)
        return round(_TOP_MARGIN + depth * (_HEIGHT - _TOP_MARGIN - _BOTTOM_MARGIN))

    spacing = (_WIDTH - _LEFT_MARGIN - 2 * _MARKER_INSET) / (len(points) - 1)
    markers = []
    for index, point in enumerate(points):
        x = round(_LEFT_MARGIN + _MARKER_INSET + index * spacing)
        markers.append(Marker(point, x, compute_y(point.f1), *map(compute_y, point.interval)))
    return CurveLayout(markers, [(tick, compute_y(tick / 100)) for tick in range(min_tick, max_tick + 1, step)])
