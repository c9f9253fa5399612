"""Finding a row that is the sum or the mean of other rows, whatever its label.

Any row may equal such a sum by luck, so a match counts by how unlikely it is. A value v that is no total falls within
a window of width w around the sum with a chance of about w / s, where s is the size of the column's values or of v.
The window is at least the unit of which the values are multiples. If v is exactly the sum and exceeds each of the m
values in it, that is far rarer: at most one of m + 1 rows can be the sum of the rest, and hardly any is unless the
tail is very heavy. The chance is then divided by m², or by m if v is the sum only up to
rounding. For a mean, s is the column's spread. Columns' chances multiply.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import DataError
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.jit import kernel
from betahat.sources.files.blocks import FileBlock, FileTable
from betahat.sources.files.options import file_option, footer_option

LAST_ROWS = 8
_FIRST_ROWS = 256
_SUMMARY_ROWS = 32  # more than a table's statistics take
_HEADS = 16  # the rows at the top after which a group may start: past nested subtotals, or groups too small to tell
_LEAP = 1.1
_SEARCHED_COLUMNS = 4
_AT_AN_END, _MEAN, _ELSEWHERE = 1e-3, 1e-5, 1e-6  # the chances below which a match is not taken for luck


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


def _is_mean(values: Vector, means: Vector, others: Matrix, limit: float) -> bool:
    """Tell whether a row has, in each of several columns, the mean of the rows of which `others` are some."""
    digits = _last_digits(values)
    if len(values) < 2 or others.shape[1] < 3 or not (np.abs(values - means) <= 0.51 * digits).all():
        return False
    # The median keeps one huge value from making the middle of the rest seem a narrow target.
    spreads = 4 * np.median(np.abs(others - means[:, None]), axis=1)
    units = np.where((others == values[:, None]).any(axis=1), np.inf, digits)  # an ordinary value shows nothing
    return bool(np.fmin(1, units / spreads).prod() < limit)


@np.errstate(all="ignore")
def _last_digits(values: Matrix) -> Matrix:
    """Return the place value of each number's last decimal, or of its twelfth digit."""
    digits = np.zeros_like(values)
    for decimals in range(8, -1, -1):
        digits[values.round(decimals) == values] = 10.0**-decimals
    return np.maximum(digits, 1e-12 * np.abs(values))


def _windows(values: Matrix, sums: Matrix, digits: Matrix, rows: int | Indices) -> Matrix:
    """Return how closely each value is its sum, or infinity if the rounding of that many rows cannot explain it."""
    differences = np.abs(values - sums)
    is_near = (differences <= digits * np.sqrt(rows)) & (values != 0)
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
    statistic: str = "sum"
    is_subtotal: bool = False


class Excerpt(NamedTuple):
    """A block's sums, and its rows that may be totals: the first, the last, and those that leap above all before.

    Each table has a row for each column. The sums and counts are of the values above each kept row, and then of all.
    """

    rows: int
    indices: Indices
    values: Matrix
    sums: Matrix
    counts: Matrix

    @staticmethod
    @np.errstate(all="ignore")
    def of(columns: Sequence[Vector], is_first: bool) -> "Excerpt":
        """Return the excerpt of a block's columns."""
        rows = len(columns[0])
        ends = np.r_[: min(rows, _FIRST_ROWS if is_first else _HEADS), max(0, rows - _SUMMARY_ROWS) : rows]
        kept = np.unique(np.concatenate([ends, *map(_outstanding, columns[:_SEARCHED_COLUMNS])]))
        sums, counts = np.zeros((len(columns), len(kept) + 1)), np.tile(np.append(kept, rows), (len(columns), 1))
        for j, column in enumerate(columns if rows else ()):
            if not np.isfinite(parts := np.add.reduceat(column, kept)).all():
                parts = np.add.reduceat(np.where(is_present := np.isfinite(column), column, 0), kept)
                counts[j, 1:] = np.add.reduceat(is_present, kept).cumsum()
            sums[j, 1:] = parts.cumsum()
        return Excerpt(rows, kept, np.array([column[kept] for column in columns]), sums, counts)

    @staticmethod
    def joined(excerpts: Sequence["Excerpt"]) -> "Excerpt":
        """Return the excerpt of consecutive blocks."""

        def continued(parts: Sequence[Any]) -> Any:
            starts = np.cumsum([0 * parts[0][..., -1:], *(each[..., -1:] for each in parts)], axis=0)
            return np.hstack([*(each[..., :-1] + starts[k] for k, each in enumerate(parts)), starts[-1]])

        indices = continued([np.append(each.indices, each.rows) for each in excerpts])
        sums, counts = continued([each.sums for each in excerpts]), continued([each.counts for each in excerpts])
        return Excerpt(int(indices[-1]), indices[:-1], np.hstack([each.values for each in excerpts]), sums, counts)


def _outstanding(column: Vector) -> Indices:
    """Past the heads, return the largest row, and each that is clearly larger than all before it, as a subtotal is."""
    rows = np.empty(len(column) + 1, dtype=np.int64)
    return _HEADS + rows[: _find_leaps(column[_HEADS:], rows)]


@kernel(writes="rows")
def _find_leaps(column: Vector, rows: Indices) -> int:
    peak, largest, count = 0.0, 0, 0
    for r in range(len(column)):
        if abs(column[r]) > peak:
            rows[count] = largest = r
            count += abs(column[r]) > _LEAP * peak
            peak = abs(column[r])
    rows[count] = largest
    return count + (peak > 0)


@dataclass
class Totals:
    """One file's excerpts, gathered from its blocks in any order. Those of a piece of a file are only gathered."""

    is_piece: bool = False
    excerpts: dict[int, Excerpt] = field(default_factory=dict)
    last: tuple[int, FileBlock] | None = None
    is_clear: bool = False

    def check(self, index: int, block: FileBlock, columns: Sequence[Vector], table: FileTable) -> None:
        """Take in a block's columns. Once all blocks are in, refuse a file that has a row of totals."""
        if self.is_clear:
            return
        self.excerpts[index] = Excerpt.of(columns, not index)
        if block.done == 1 and not self.is_piece:
            self.last = index, block
        if (last := self.last) and len(excerpts := dict(self.excerpts)) == last[0] + 1:
            refuse_totals([excerpts[k] for k in sorted(excerpts)], lambda: last[1], table)
            self.is_clear, self.excerpts, self.last = True, {}, None


def refuse_totals(excerpts: Sequence[Excerpt], last: Callable[[], FileBlock], table: FileTable) -> None:
    """Refuse a file that has a row of totals, given the excerpts of all its blocks."""
    whole = Excerpt.joined(excerpts)
    if total := _find(whole, table.is_by_hand):
        raise _refusal(total, last(), whole.rows - excerpts[-1].rows, table)


@np.errstate(all="ignore")
def _find(excerpt: Excerpt, by_hand: bool) -> Total | None:
    """Return a row that is the sum of all above it, of all the others or of a group, or a mean near the end.

    Totals are expected at the ends of a file that may have been made `by_hand`, and nowhere in any other.
    """
    rows, indices, above, sums = excerpt.rows, excerpt.indices, excerpt.sums[:, :-1], excerpt.sums[:, -1:]
    values = np.where(is_present := np.isfinite(excerpt.values), excerpt.values, 0)
    is_tail = indices >= rows - LAST_ROWS

    def is_last(k: int) -> bool:
        """At most one more row has numbers, as a row of means under the sums does."""
        return bool(is_tail[k] and values[:, k + 1 :].any(axis=0).sum() <= 1)

    # A lower bound on every row's chance at once leaves only a few to be tried one by one.
    digits, peaks = _last_digits(values), np.maximum.accumulate(np.abs(values), axis=1)
    scales = peaks[:, -1:] * np.where(np.diff(peaks, prepend=0) > 0, len(indices) ** 2, 1)
    for targets, is_prefix in ((above, True), (sums - values, False)):
        bounds = np.fmin(1, _windows(values, targets, digits, rows) / scales).prod(axis=0)
        for k in np.flatnonzero(bounds < _AT_AN_END).tolist():
            row, others = int(indices[k]), values[:, :k] if is_prefix else np.delete(values, k, axis=1)
            limit = _AT_AN_END if by_hand and (is_last(k) or not row) else _ELSEWHERE
            if is_total(values[:, k], targets[:, k], others, row if is_prefix else rows, limit):
                return Total(row, is_last(k))
    if subtotal := _find_subtotal(excerpt, values, digits):
        return subtotal
    means = above / excerpt.counts[:, :-1]
    is_near = (indices >= rows - _SUMMARY_ROWS) & (is_present & (np.abs(values - means) <= digits)).all(axis=0)
    for k in np.flatnonzero(is_near).tolist():
        if _is_mean(values[:, k], means[:, k], values[:, :k], _MEAN if is_tail[k] else _ELSEWHERE):
            return Total(int(indices[k]), True, "mean")
    return None


def _find_subtotal(excerpt: Excerpt, values: Matrix, digits: Matrix) -> Total | None:
    """Return a row that is the sum of those between one of the heads and a later row. It is either of the two."""
    sizes, indices = np.abs(values), excerpt.indices
    for head, ends, own in _near_sums(excerpt, values[:_SEARCHED_COLUMNS], digits[:_SEARCHED_COLUMNS]):
        sums, counts = excerpt.sums[:, ends] - excerpt.sums[:, [head + 1]], indices[ends] - head - 1
        peaks = np.maximum.accumulate(sizes[:, head + 1 : ends[-1]], axis=1)[:, ends - head - 2]
        windows = _windows(values[:, own], sums, digits[:, own], counts)
        scales = np.where(sizes[:, own] > peaks, sizes[:, own] * counts**2, peaks)
        for j in np.flatnonzero(np.fmin(1, windows / scales).prod(axis=0) < _ELSEWHERE).tolist():
            group = values[:, head + 1 : ends[j]]
            # In sorted rows a running sum is sure to pass a neighbour, but then only one of the two is large.
            are_large = np.minimum(sizes[:, head], sizes[:, ends[j]]) > np.median(np.abs(group), axis=1)
            limit = _ELSEWHERE if (are_large & np.isfinite(windows[:, j])).any() else _ELSEWHERE**2
            if is_total(values[:, own[j]], sums[:, j], group, counts[j], limit):
                return Total(int(indices[own[j]]), False, is_subtotal=True)
    return None


def _near_sums(excerpt: Excerpt, values: Matrix, digits: Matrix) -> Iterator[tuple[int, Indices, Indices]]:
    """Yield a head, some later rows, and for each pair the one that is, in some column, near the sum between them."""
    leaps = np.diff(np.maximum.accumulate(np.abs(values[:, _HEADS:]), axis=1), prepend=0).any(axis=0)
    ends = np.union1d(np.flatnonzero(excerpt.indices < _FIRST_ROWS), _HEADS + np.flatnonzero(leaps))
    heads, above = np.arange(min(_HEADS, excerpt.rows))[:, None], excerpt.sums[: len(values)]
    sums, counts = above[:, None, ends] - above[:, heads + 1], excerpt.indices[ends] - heads - 1
    for own in (heads, ends[None]):
        is_near = np.isfinite(_windows(values[:, own], sums, digits[:, own], counts)).any(axis=0) & (counts > 0)
        for head in np.flatnonzero(is_near.any(axis=1)).tolist():
            yield head, ends[is_near[head]], np.broadcast_to(own, is_near.shape)[head, is_near[head]]


def _refusal(total: Total, last: FileBlock, start: int, table: FileTable) -> DataError:
    """`start` is the index of the last block's first row."""
    remedy = "Remove all such rows from the file"
    if total.is_last and total.row >= start and last.around:
        remedy = "To leave it out, use " + footer_option(last.around(total.row - start).remaining, table.options)
    elif total.row == 0 and not total.is_subtotal and last.around:
        remedy = "To leave it out, use " + file_option(header_rows=table.options.header_rows + 1)
    return DataError(
        f"Row {total.row + 1:,} {'under the header ' if last.around else ''}of {table.file.shown} is the "
        f"{total.statistic} of other rows, so it is a total and not an observation. ",
        remedy,
        "; to keep it, use ",
        file_option(keep_totals=True),
        ".",
    )
