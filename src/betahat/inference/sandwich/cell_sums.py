"""Sums by the labels of one or more columns, which merge across batches only when memory is at stake."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from betahat.errors import LimitError
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Mask, Matrix
from betahat.linalg.jit import kernel
from betahat.linalg.numbering import examples, number, number_codes
from betahat.linalg.threads import in_parallel
from betahat.linalg.vectors import fma, load_quad, pointer_to, store
from betahat.sources.labels import Labels, Levels, stacked

NARROW = 12
"""The coefficients up to which scores are few enough to be kept for each row."""
MAX_SCORES = 250_000_000
"""Cells times coefficients."""

_LOOSE = 1 << 23  # sums that may pile up before those of the same cell are merged


class _Cells(NamedTuple):
    labels: Sequence[Labels]
    sums: Matrix


@frozen
class CellSums:
    """Runs of cells, among which one may repeat. Columns of sums that a run lacks at its end are lost to all."""

    runs: tuple[_Cells, ...]
    coefficients: int
    """Those whose scores these are, if the cells are limited by that."""

    @staticmethod
    def of(labels: Sequence[Labels], sums: Matrix, coefficients: int = 0) -> "CellSums":
        """Both have a row for each cell."""
        return CellSums((_Cells(labels, np.ascontiguousarray(sums)),), coefficients)

    def __add__(self, later: "CellSums") -> "CellSums":
        both = CellSums(self.runs + later.runs, self.coefficients)
        sizes, cells = [run.sums.size for run in both.runs], sum(len(run.sums) for run in both.runs)
        is_large = sum(sizes) > max(_LOOSE, 3 * max(sizes)) or _too_many(cells, self.coefficients)
        return CellSums.of(*both.total(), self.coefficients) if is_large else both

    def total(self) -> tuple[Sequence[Labels], Matrix]:
        """Return each cell once, if no single run repeats one."""
        if len(self.runs) == 1:
            return self.runs[0]
        labels = self._labels()
        codes, distinct = number_codes(*_keys(labels))
        check_cells(len(distinct), self.coefficients)
        rows = examples(codes, len(distinct))
        return [each[rows] for each in labels], self._summed(codes, len(distinct))

    def overlaps(self, width: int) -> list[Matrix]:
        """For each `width` sums, return Σ s s' over the cells of every two columns, less that of every three..."""
        labels = self._labels()
        subsets = [each for size in range(len(labels), 1, -1) for each in combinations(labels, size)]
        return list(np.sum(list(in_parallel(partial(self._signed_products, width), subsets)), axis=0))

    def _labels(self) -> list[Labels]:
        return [stacked(each) for each in zip(*(run.labels for run in self.runs), strict=True)]

    def _signed_products(self, width: int, labels: Sequence[Labels]) -> Matrix:
        keys, size = _keys(labels)
        if size > 16 * len(keys):
            keys, distinct = number_codes(keys, size)
            size = len(distinct)
        if size >= len(keys) and _are_distinct(keys, np.zeros(size, dtype=np.bool_)):
            tables = [run.sums for run in self.runs]
        elif size > len(keys):
            keys, distinct = number_codes(keys, size)
            tables = [self._summed(keys, len(distinct))]
        else:
            tables = [self._summed(keys, size)]

        products = np.sum(list(in_parallel(partial(_cross_products, width), tables)), axis=0)
        return np.asarray((-1) ** len(labels) * products)

    def _summed(self, codes: Codes, count: int) -> Matrix:
        table, done = np.zeros((count, min(run.sums.shape[1] for run in self.runs))), 0
        for run in self.runs:
            _add_rows(codes[done : done + len(run.sums)], run.sums, table)
            done += len(run.sums)
        return table


def _too_many(cells: int, coefficients: int) -> bool:
    return coefficients > NARROW and cells * coefficients > MAX_SCORES


def check_cells(cells: int, coefficients: int) -> None:
    """Refuse a wide model's scores in too many cells. Those of a narrow one are never much larger than its data."""
    if _too_many(cells, coefficients):
        raise LimitError(
            f"These errors hold the scores of {coefficients:,} coefficients in each of {cells:,} clusters, periods, "
            f"places or their combinations, which is past the limit of {MAX_SCORES:,} in all. "
            "Absorb the factors by moving them after the |, or use fewer terms."
        )


def levels_of(cells: Labels) -> Levels:
    """Return the labels of a `total` by one column, as levels."""
    return cells.levels if len(cells.codes) == len(cells.levels) else cells.levels.take(cells.codes.astype(np.int64))


def grid_codes(labels: Sequence[Labels]) -> Codes | None:
    """Return each row's place in the table of all combinations of the levels, or None if that is a long table."""
    return _keys(labels)[0] if 2 * math.prod(len(each.levels) for each in labels) <= len(labels[0].codes) else None


def _keys(labels: Sequence[Labels]) -> tuple[Codes, int]:
    """Return a number for each row's combination of labels, and one above them all."""
    keys, size = labels[0].codes, len(labels[0].levels)
    for each in labels[1:]:
        if (size := size * len(each.levels)) < 2**31:
            keys = keys * np.int32(len(each.levels))
            keys += each.codes
        else:
            keys, distinct = number(keys.astype(np.int64) * len(each.levels) + each.codes)
            size = len(distinct)
    return keys, size


def _cross_products(width: int, rows: Matrix) -> Matrix:
    """Return Σ s s' for each `width` of the rows' values, which is whole registers."""
    found = np.zeros((rows.shape[1] // width, width, width))
    _add_outer(rows, found)
    return found


@kernel(writes="found")
def _add_outer(rows: Matrix, found: Matrix) -> None:
    size, width = rows.shape[1], found.shape[1]
    for start in range(0, len(rows), 256):
        for a in range(0, size, 4):
            for c in range(0, width, 4):
                v0 = v1 = v2 = v3 = fma(load_quad(found, 0, 0), 0.0, 0.0)
                for r in range(start, min(start + 256, len(rows))):
                    s, by = (
                        load_quad(rows, r * size + a - a % width + c, 0),
                        pointer_to(np.int64(rows.ctypes.data) + 8 * (r * size + a), np.float64),
                    )
                    v0, v1, v2, v3 = fma(s, by[0], v0), fma(s, by[1], v1), fma(s, by[2], v2), fma(s, by[3], v3)
                for i, total in enumerate((v0, v1, v2, v3)):
                    at = (a + i) * width + c
                    store(found, at, fma(total, 1.0, load_quad(found, at, 0)))


@kernel(writes="seen")
def _are_distinct(keys: Codes, seen: Mask) -> bool:
    for r in range(len(keys)):
        if seen[np.uint32(keys[r])]:
            return False
        seen[np.uint32(keys[r])] = True
    return True


@kernel(writes="table")
def _add_rows(codes: Codes, rows: Matrix, table: Matrix) -> None:
    width, whole = table.shape[1], table.shape[1] // 4 * 4
    for r in range(len(codes)):
        line, row = codes[r] * width, r * rows.shape[1]
        for j in range(0, whole, 4):
            store(table, line + j, fma(load_quad(rows, row + j, 0), 1.0, load_quad(table, line + j, 0)))
        for j in range(whole, width):
            table[np.uint64(codes[r]), np.uint64(j)] += rows[r, np.uint64(j)]
