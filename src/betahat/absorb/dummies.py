"""Rows of the matrix D of absorbed dummies, held as codes."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Mask, Vector
from betahat.linalg.columns import Column, times
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.group_sums import GroupSums
from betahat.linalg.threads import together

_WORTH_A_THREAD = 1 << 17  # rows


class DummySet(NamedTuple):
    """One column of D for each level: row i holds `variable[i]`, or with None a 1, in column `codes[i]`."""

    codes: Codes
    variable: Column | None


@frozen
class Dummies:
    """Some rows of D. An effect has a set of columns for its intercepts, and one for each of its slopes."""

    codes: Sequence[Codes] = ()
    """Each effect's level in each row."""
    variables: Sequence[Sequence[Column | None]] = ()
    """For each effect, None if it has intercepts, and then the variables that have slopes."""

    @staticmethod
    def plain(codes: Sequence[Codes]) -> "Dummies":
        """Return the dummies of effects without slopes."""
        return Dummies([np.ascontiguousarray(each, dtype=np.int32) for each in codes], [[None]] * len(codes))

    @staticmethod
    def concatenate(parts: Sequence["Dummies"]) -> "Dummies":
        """Return the rows of one after those of another."""
        if len(parts) == 1:
            return parts[0]
        codes = together(np.concatenate, zip(*(part.codes for part in parts), strict=True))
        effects = zip(*(part.variables for part in parts), strict=True)
        sizes = [len(part.codes[0]) for part in parts if part.codes]
        return Dummies(codes, [[end_to_end(x, sizes) for x in zip(*effect, strict=True)] for effect in effects])

    @property
    def sets(self) -> list[DummySet]:
        """All the sets of columns, effect by effect."""
        return [DummySet(codes, x) for codes, own in zip(self.codes, self.variables, strict=True) for x in own]

    def __getitem__(self, rows: slice | Indices | Mask) -> "Dummies":
        variables = [[None if x is None else x[rows] for x in own] for own in self.variables]
        return Dummies([each[rows] for each in self.codes], variables)

    def dot(self, effects: Sequence[DoubleDouble]) -> DoubleDouble:
        """Return DA, given each set's rows of A."""
        parts = (
            each[codes] if x is None else each[codes] * DoubleDouble.of(x)[:, None]
            for each, (codes, x) in zip(effects, self.sets, strict=True)
        )
        return reduce(add, parts)


class DummySums:
    """Running sums D'WZ for `width` columns Z: for each set of dummies, a table of its levels by the columns."""

    def __init__(self, sizes: Sequence[int], width: int) -> None:
        self._tables = [GroupSums(size, width) for size in sizes]

    def add(self, rows: Dummies, columns: Sequence[Column | None], weights: Column | None = None) -> "DummySums":
        """Add some rows."""
        tasks = zip(self._tables, rows.sets, strict=True)
        run = together if rows.codes and len(rows.codes[0]) > _WORTH_A_THREAD else map
        list(run(lambda task: task[0].add(task[1].codes, columns, times(task[1].variable, weights)), tasks))
        return self

    def total(self) -> list[DoubleDouble]:
        """Return the tables."""
        return [table.total() for table in self._tables]


class CellBatch(NamedTuple):
    """Cells, which may repeat. Their `weights`, and their `counts` of rows, are None where all are one."""

    dummies: Dummies
    weights: Column | None = None
    counts: Vector | None = None

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.dummies.codes[0])

    @staticmethod
    def concatenate(parts: Sequence["CellBatch"]) -> "CellBatch":
        """Return the cells of one after those of another."""
        sizes = [part.size for part in parts]
        weights, counts = [part.weights for part in parts], [part.counts for part in parts]
        dummies = Dummies.concatenate([part.dummies for part in parts])
        return CellBatch(dummies, end_to_end(weights, sizes), end_to_end(counts, sizes))

    def take(self, cells: Indices | Mask) -> "CellBatch":
        """Return some of the cells."""
        weights, counts = self.weights, self.counts
        return CellBatch(
            self.dummies[cells], None if weights is None else weights[cells], None if counts is None else counts[cells]
        )


def end_to_end(parts: Sequence[Any], sizes: Sequence[int]) -> Any:
    """Return columns of these sizes one after another. None stands for ones, and is returned if all are None."""
    if len(parts) == 1 or all(part is None for part in parts):
        return parts[0]
    parts = [np.ones(size) if part is None else part for part, size in zip(parts, sizes, strict=True)]
    if any(isinstance(part, DoubleDouble) for part in parts):
        return DoubleDouble.concatenate([DoubleDouble.of(part) for part in parts])
    return np.concatenate(parts)
