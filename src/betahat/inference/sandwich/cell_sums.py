"""Sums by the labels of one or more columns, which merge across batches only when memory is at stake."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from betahat.linalg.arrays import Codes, Matrix
from betahat.linalg.jit import kernel
from betahat.linalg.numbering import examples, number
from betahat.linalg.products import matmul
from betahat.linalg.threads import in_parallel
from betahat.sources.labels import Labels, stacked

_LOOSE = 1 << 23  # sums that may pile up before those of the same cell are merged


class _Run(NamedTuple):
    labels: Sequence[Labels]
    sums: Matrix


@dataclass(frozen=True, slots=True, eq=False)
class CellSums:
    """Runs of cells, among which one may repeat. Columns of sums that a run lacks at its end are lost to all."""

    runs: tuple[_Run, ...]

    @staticmethod
    def of(labels: Sequence[Labels], sums: Matrix) -> "CellSums":
        """Both have a row for each cell."""
        return CellSums((_Run(labels, np.ascontiguousarray(sums)),))

    def __add__(self, later: "CellSums") -> "CellSums":
        both = CellSums(self.runs + later.runs)
        sizes = [run.sums.size for run in both.runs]
        return CellSums.of(*both.total()) if sum(sizes) > max(_LOOSE, 3 * max(sizes)) else both

    def labels(self) -> list[Labels]:
        """Return each column's labels in all the runs."""
        return [stacked(each) for each in zip(*(run.labels for run in self.runs), strict=True)]

    def total(self) -> tuple[list[Labels], Matrix]:
        """Return each cell once."""
        labels = self.labels()
        codes, count = _numbered(labels)
        rows = examples(codes, count)
        return [each[rows] for each in labels], self._summed(codes, count)

    def overlaps(self, spans: Sequence[slice]) -> Matrix:
        """For each span of the sums, return Σ s s' over the cells of every two columns, less that of every three..."""
        labels = self.labels()
        subsets = [each for size in range(2, len(labels) + 1) for each in combinations(labels, size)]
        return np.sum(list(in_parallel(partial(self._signed_products, spans), subsets)), axis=0)  # type: ignore[no-any-return]

    def _signed_products(self, spans: Sequence[slice], labels: Sequence[Labels]) -> Matrix:
        codes, count = _numbered(labels)
        tables = [run.sums for run in self.runs] if count == len(codes) else [self._summed(codes, count)]
        products = np.array([[matmul(each[:, span].T, each[:, span]) for span in spans] for each in tables])
        return (-1) ** len(labels) * products.sum(axis=0)  # type: ignore[no-any-return]

    def _summed(self, codes: Codes, count: int) -> Matrix:
        table, done = np.zeros((count, min(run.sums.shape[1] for run in self.runs))), 0
        for run in self.runs:
            _add_rows(codes[done : done + len(run.sums)], run.sums, table)
            done += len(run.sums)
        return table


def grid_codes(labels: Sequence[Labels]) -> Codes | None:
    """Return each row's place in the table of all combinations of the levels, or None if that is the longer."""
    if math.prod(len(each.levels) for each in labels) > len(labels[0].codes) // 2:
        return None
    codes = labels[0].codes
    for each in labels[1:]:
        codes = codes * np.int32(len(each.levels)) + each.codes
    return codes


def _numbered(labels: Sequence[Labels]) -> tuple[Codes, int]:
    """Return a code for each row's combination of labels, and the number of those."""
    keys, size = labels[0].codes.astype(np.int64), len(labels[0].levels)
    for each in labels[1:]:
        if size >= 1 << 32:
            keys, size = number(keys)[0].astype(np.int64), len(keys)
        keys *= len(each.levels)
        keys += each.codes
        size *= len(each.levels)
    codes, distinct = number(keys)
    return codes, len(distinct)


@kernel(writes="table")
def _add_rows(codes: Codes, rows: Matrix, table: Matrix) -> None:
    for r in range(len(codes)):
        for j in range(table.shape[1]):
            table[np.uint64(codes[r]), j] += rows[r, j]
