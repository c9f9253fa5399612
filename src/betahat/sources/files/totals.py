"""Finding a row that is the sum of other rows, whatever its label.

Any row may equal such a sum by luck, so a match counts by how unlikely it is. A value v that is no total falls within
a window of width w around the sum with a chance of about w / s, where s is the size of the column's values or of v.
The window is at least the unit of which the values are multiples. If v is exactly the sum and exceeds each of the m
values in it, that is far rarer: at most one of m + 1 rows can be the sum of the rest, and hardly any is unless the
tail is very heavy. The chance is then divided by m², or by m if v is the sum only up to
rounding. Columns' chances multiply.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from betahat.errors import DataError
from betahat.linalg.arrays import Matrix, Vector
from betahat.sources.files.blocks import FileBlock, FileTable
from betahat.sources.files.options import file_option, footer_option

LAST_ROWS = 8
_FIRST_ROWS = 256
_SEARCHED_COLUMNS = 4
_AT_AN_END, _ELSEWHERE = 1e-3, 1e-6  # the chances below which a match is not taken for luck


def is_total(values: Vector, sums: Vector, others: Matrix, rows: int, limit: float = _AT_AN_END) -> bool:
    """Tell whether a row's values are the sums of that many rows. `others` has some of those for each column."""
    digits = _last_digits(values)
    windows = _windows(values, sums, digits, rows)
    near = np.flatnonzero(np.isfinite(windows))
    chances = [_chance(abs(values[j]), digits[j], windows[j], np.abs(others[j])) for j in near]
    if len(near) < max(2, len(values)):  # a total may have means in some columns, but then needs firmer evidence
        limit /= 100
    best = np.cumsum(np.log(sorted(chances)))
    return any(log + math.log(math.comb(len(values), k)) < math.log(limit) for k, log in enumerate(best, 1))


@np.errstate(all="ignore")
def _last_digits(values: Matrix) -> Matrix:
    """Return the place value of each number's last decimal, or of its twelfth digit."""
    digits = np.zeros_like(values)
    for decimals in range(8, -1, -1):
        digits[values.round(decimals) == values] = 10.0**-decimals
    return np.maximum(digits, 1e-12 * np.abs(values))


def _windows(values: Matrix, sums: Matrix, digits: Matrix, rows: int) -> Matrix:
    """Return how closely each value is its sum, or infinity if the rounding of that many rows cannot explain it."""
    differences = np.abs(values - sums)
    is_near = (differences <= digits * math.sqrt(rows)) & (values != 0)
    return np.where(is_near, np.maximum(digits, 2 * differences), np.inf)


def _chance(value: float, digit: float, window: float, others: Vector) -> float:
    count, peak = int(np.count_nonzero(others)), float(others.max(initial=0))
    is_doubling = abs(2 * peak - value) <= digit and np.any(np.abs(4 * others - value) <= digit)  # as in 1, 2, 4, 8
    if count < 3 or is_doubling:
        return 1
    rarity = 1 if value <= peak else count if window > digit else count**2
    unit = _unit(np.unique(others[others > digit])[:20].tolist())
    return min(1, max(window, unit) / max(value, peak) / rarity)


def _unit(values: Sequence[float]) -> float:
    """Return the largest number of which all are nearly multiples, by Euclid's algorithm."""
    unit = values[0] if values else 0.0
    for value in values:
        while (rest := abs(math.remainder(value, unit))) > 0.005 * unit and unit > 1e-12 * values[0]:
            value, unit = unit, rest
    return unit


class Total(NamedTuple):
    """A row of totals: its index among the file's rows, and whether only notes and totals can follow it."""

    row: int
    is_last: bool


class _Sample(NamedTuple):
    rows: int
    sums: Vector
    indices: Sequence[int]
    values: Matrix  # those rows, with a row for each column and 0 where missing


@dataclass
class Totals:
    """One file's sums and a few of its rows, gathered from its blocks in any order."""

    samples: dict[int, _Sample] = field(default_factory=dict)
    last: tuple[int, FileBlock] | None = None
    is_clear: bool = False

    def check(self, index: int, block: FileBlock, columns: Sequence[Vector], table: FileTable) -> None:
        """Take in a block's columns. Once all blocks are in, refuse a file that has a row of totals."""
        if self.is_clear:
            return
        self._add(index, columns)
        if block.done == 1:
            self.last = index, block
        if (last := self.last) and len(samples := dict(self.samples)) == last[0] + 1:
            if total := _find([samples[k] for k in sorted(samples)]):
                start = sum(sample.rows for sample in samples.values()) - samples[last[0]].rows
                raise _refusal(total, last[1], start, table)
            self.is_clear, self.samples, self.last = True, {}, None

    def _add(self, block: int, columns: Sequence[Vector]) -> None:
        """Keep a block's sums, and the rows that may be totals: the first, the last and the largest."""
        rows = len(columns[0])
        indices = {*range(min(rows, 0 if block else _FIRST_ROWS)), *range(max(0, rows - LAST_ROWS), rows)}
        sums = np.zeros(len(columns))
        with np.errstate(all="ignore"):
            for j, column in enumerate(columns):
                if not np.isfinite(total := column.sum()):
                    column = np.where(np.isfinite(column), column, 0)
                    total = column.sum()
                sums[j] = total
                if rows and j < _SEARCHED_COLUMNS:
                    indices.add(int(column.argmax() if total > 0 else column.argmin()))
        kept = sorted(indices)
        values = np.nan_to_num([column[kept] for column in columns], posinf=0, neginf=0)
        self.samples[block] = _Sample(rows, sums, kept, values)


@np.errstate(all="ignore")
def _find(samples: Sequence[_Sample]) -> Total | None:
    """Return a row that is the sum of all the others, or near either end of the file, of all above it."""
    *starts, rows = np.cumsum([0, *(sample.rows for sample in samples)]).tolist()
    indices = np.array([start + k for start, each in zip(starts, samples, strict=True) for k in each.indices], int)
    values = np.hstack([each.values for each in samples])
    sums = np.sum([each.sums for each in samples], axis=0)[:, None]
    is_tail, is_head = indices >= rows - LAST_ROWS, indices == np.arange(len(indices))
    through = np.cumsum(values, axis=1)
    above = np.where(is_head, through, sums - np.cumsum(values[:, ::-1], axis=1)[:, ::-1] + values) - values
    above[:, ~(is_head | is_tail)] = np.nan
    # A lower bound on every row's chance at once leaves only a few to be tried one by one.
    digits, peaks = _last_digits(values), np.maximum.accumulate(np.abs(values), axis=1)
    scales = peaks[:, -1:] * np.where(np.diff(peaks, prepend=0) > 0, len(indices) ** 2, 1)
    for targets, is_prefix in ((above, True), (sums - values, False)):
        bounds = np.fmin(1, _windows(values, targets, digits, rows) / scales).prod(axis=0)
        for k in np.flatnonzero(bounds < _AT_AN_END):
            row, others = int(indices[k]), values[:, :k] if is_prefix else np.delete(values, k, axis=1)
            # At the end means that at most one more row has numbers, as a row of means under the sums does.
            is_last = bool(is_tail[k] and values[:, k + 1 :].any(axis=0).sum() <= 1)
            limit = _AT_AN_END if is_last or not row else _ELSEWHERE
            if is_total(values[:, k], targets[:, k], others, row if is_prefix else rows, limit):
                return Total(row, is_last)
    return None


def _refusal(total: Total, last: FileBlock, start: int, table: FileTable) -> DataError:
    """`start` is the index of the last block's first row."""
    remedy = "Remove all such rows from the file"
    if total.is_last and total.row >= start and last.around:
        remedy = "To leave it out, use " + footer_option(last.around(total.row - start).remaining, table.options)
    elif total.row == 0:
        remedy = "To leave it out, use " + file_option(header_rows=table.options.header_rows + 1)
    return DataError(
        f"Row {total.row + 1:,} under the header of {table.file.shown} is the sum of other rows, so it is a total "
        "and not an observation. ",
        remedy,
        "; to keep it, use ",
        file_option(keep_totals=True),
        ".",
    )
