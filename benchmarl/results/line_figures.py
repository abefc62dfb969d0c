"""Curves with their intervals. Many algorithms stand in columns, so that no panel is crowded."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from benchmarl.results.curves import Curve
from benchmarl.results.style import LETTER, PAGE_WIDTH, Palette, longest_line, new_figure, wrapped

_ROWS_OF_A_SHEET = 4
_TASKS_IN_A_ROW = 3
_MARKERS_ON_A_LINE = 6
_ROOM_FOR_BANDS = 0.25  # of the range of the lines, above and below them
_LEGEND_LINE = 0.155  # inches

Curves = Mapping[str, Curve]


def sheets(by_task: Mapping[str, Curves], palette: Palette) -> list[dict[str, Curves]]:
    """The tasks that have curves, a page's worth at a time."""
    tasks = [task for task, curves in by_task.items() if curves]
    size = _ROWS_OF_A_SHEET * (_TASKS_IN_A_ROW if len(palette.groups) == 1 else 1)
    return [
        {task: by_task[task] for task in tasks[at : at + size]} for at in range(0, len(tasks), size)
    ]


def line_figure(
    by_title: Mapping[str, Curves], palette: Palette, axis: str, quantity: str
) -> Figure:
    """`axis` is frames, seconds or threshold."""
    groups = palette.groups
    panels = [(title, group) for title in by_title for group in groups]
    columns = len(groups)
    if columns == 1:
        columns = 2 if len(panels) == 4 else min(len(panels), _TASKS_IN_A_ROW)
    rows = math.ceil(len(panels) / columns)
    width = {1: 0.62, 4: 1.25}.get(columns, 1.0) * PAGE_WIDTH
    row_height = 2.7 if columns == 1 else 2.25 if rows == 1 else 1.9
    drawn = {name for curves in by_title.values() for name in curves}
    listed = [[name for name in group if name in drawn] for group in groups]
    legends = [_Legend(names, width / len(groups), len(groups) == 1) for names in listed]
    legend_height = max(legend.height for legend in legends)

    figure = new_figure(width, rows * row_height + legend_height)
    share = legend_height / figure.get_figheight()
    figure.get_layout_engine().set(rect=(0, share, 1, 1 - share))  # type: ignore[union-attr,call-arg]
    grid = figure.add_gridspec(rows, columns)
    for index, (title, group) in enumerate(panels):
        row, column = divmod(index, columns)
        continues_row = len(groups) > 1 and column > 0
        first = figure.axes[index - column] if continues_row else None
        axes = figure.add_subplot(grid[row, column], sharex=first, sharey=first)
        unit, label = _unit(axis, by_title)
        _draw(axes, by_title[title], group, palette, unit, axis == "threshold")
        if group is groups[-1] and axis != "threshold":  # the row is drawn, and shares its y axis
            _limit_height(axes, by_title[title])
        if axis == "frames":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if continues_row:
            axes.tick_params(labelleft=False)
        if title and not continues_row:
            letters = int((width / columns - 0.5) / LETTER) if len(groups) == 1 else 70
            axes.set_title(wrapped(title, letters), loc="left", y=1.0, fontsize=8)
        if column == 0:
            axes.set_ylabel(wrapped(quantity, 30))
        if index + columns >= len(panels):
            axes.set_xlabel(label)
    for index, legend in enumerate(legends):
        margin = 0.45 / width if len(groups) > 1 else 0.0  # the y axis and its label
        legend.add_to(figure, palette, (margin + (1 - margin) * (index + 0.5) / len(groups), share))
    return figure


class _Legend:
    """Its size is reckoned beforehand, so that the panels keep theirs."""

    def __init__(self, names: Sequence[str], width: float, may_spread: bool) -> None:
        self._names = names
        self._labels = [wrapped(name, int((width - 0.6) / LETTER)) for name in names]
        letters = longest_line(self._labels)
        fitting = max(int(width / (letters * LETTER + 0.55)), 1) if may_spread else 1
        rows = max(math.ceil(len(names) / fitting), 1)
        self._columns = math.ceil(len(names) / rows)
        lines = sorted(label.count("\n") + 1 for label in self._labels)
        self.height = sum(lines[-rows:]) * _LEGEND_LINE + 0.14

    def add_to(self, figure: Figure, palette: Palette, top_centre: tuple[float, float]) -> None:
        if not self._names:
            return
        legend = figure.legend(
            [Line2D([], [], **palette.of(name)) for name in self._names],
            ["label"] * len(self._names),  # matplotlib hides labels that begin with an underscore
            loc="upper center",
            bbox_to_anchor=top_centre,
            borderaxespad=0.1,
            labelspacing=0.35,
            ncols=self._columns,
        )
        for text, label in zip(legend.get_texts(), self._labels, strict=True):
            text.set_text(label)


def _unit(axis: str, by_title: Mapping[str, Curves]) -> tuple[float, str]:
    if axis != "seconds":
        return 1, "Frames" if axis == "frames" else "Normalised score τ"
    longest = max(curve.x[-1] for curves in by_title.values() for curve in curves.values())
    unit, name = (3600, "h") if longest > 10_800 else (60, "min") if longest > 600 else (1, "s")
    return unit, f"Wall time ({name})"


def _limit_height(axes: Axes, curves: Curves) -> None:
    """A few seeds can give a band so wide that it would flatten every line."""
    values = np.concatenate([curve.value for curve in curves.values()])
    if room := _ROOM_FOR_BANDS * np.ptp(values):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, values.min() - room), min(high, values.max() + room))


def _draw(
    axes: Axes, curves: Curves, group: Sequence[str], palette: Palette, unit: float, steps: bool
) -> None:
    others = [
        np.column_stack([curve.x / unit, curve.value])
        for name, curve in curves.items()
        if name not in group
    ]
    if others:
        axes.add_collection(LineCollection(others, colors="#d0d0d0", linewidths=0.5, zorder=1))
    for place, name in enumerate(group):
        if name not in curves:
            continue
        (x, value, low, high), style = curves[name], palette.of(name)
        x, colour = x / unit, style["color"]
        if len(x) == 1:
            axes.vlines(x, low, high, color=colour)
        elif not np.isnan(low).all():
            band: dict[str, Any] = {"step": "post" if steps else None, "linewidth": 0}
            axes.fill_between(x, low, high, color=colour, alpha=0.16, **band)
        gap = max(len(x) // _MARKERS_ON_A_LINE, 1)
        axes.plot(
            x,
            value,
            drawstyle="steps-post" if steps else "default",
            markevery=(place * gap // len(group), gap),  # staggered, so that none hides another
            zorder=3 - place / 10,
            **style,
        )
    axes.autoscale_view()
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.grid()
