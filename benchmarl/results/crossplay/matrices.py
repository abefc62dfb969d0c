"""From the returns of every match to a matrix per group, by run and by label."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from benchmarl.results.bootstrap import Statistic
from benchmarl.results.crossplay.entrants import Cell
from benchmarl.results.crossplay.jackknife import mean_over_pairs
from benchmarl.results.episode_means import episode_mean
from benchmarl.results.variants import grouped

Returns = Mapping[Cell, np.ndarray]  # [episodes] returns of the cell's group


class Entry(NamedTuple):
    group: str
    row: str
    column: str
    own_partner: bool  # whether one side trained with the other
    pairs: int  # of runs
    statistic: Statistic


@dataclasses.dataclass
class Matrix:
    """One group's entries, laid out for a table or a heat map."""

    group: str
    rows: list[str]
    columns: list[str]
    places: dict[tuple[int, int], Entry]


def by_run(returns: Returns) -> list[Entry]:
    entries = []
    for cell, values in returns.items():
        group, row, column = cell
        mean, margin, *_ = episode_mean(values)
        statistic = Statistic(mean, mean - margin, mean + margin)
        entries.append(Entry(group, row.name, column.name, cell.are_partners, 1, statistic))
    return entries


def by_label(returns: Returns) -> list[Entry]:
    """Empty unless some label has several runs.

    Groups that trained together are adapted to each other, so their matches stand apart. Mixed
    in, they would weigh 1/seeds, and a cell would move with the number of seeds.
    """
    if all(len(same) == 1 for same in grouped(returns, _labels).values()):
        return []
    entries = []
    for labels, same in grouped(returns, _labels).items():
        strangers = [cell for cell in same if not cell.are_partners]
        partners = [cell for cell in same if cell.row.trained_with(cell.column)]
        for own_partner, cells in ((False, strangers), (True, partners)):
            if cells:
                pairs = [(cell.row.run, cell.column.run) for cell in cells]
                statistic = mean_over_pairs(np.stack([returns[cell] for cell in cells]), pairs)
                entries.append(Entry(*labels, own_partner, len(pairs), statistic))
    return entries


def laid_out(entries: list[Entry], *, partners_apart: bool) -> list[Matrix]:
    """With `partners_apart`, the matches of runs with themselves form a last column."""
    matrices = []
    for group, same in grouped(entries, lambda entry: entry.group).items():
        rows = [*dict.fromkeys(entry.row for entry in same)]
        columns = [*dict.fromkeys(entry.column for entry in same)]
        places = {}
        for entry in same:
            is_apart = partners_apart and entry.own_partner
            column = len(columns) if is_apart else columns.index(entry.column)
            places[rows.index(entry.row), column] = entry
        if any(column == len(columns) for _, column in places):
            columns.append("(own partner)")
        matrices.append(Matrix(group, rows, columns, places))
    return matrices


def _labels(cell: Cell) -> tuple[str, str, str]:
    return cell.group, cell.row.algorithm, cell.column.algorithm
