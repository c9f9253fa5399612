"""Columns of which only some rows are used. The kernels that read most values can pick those rows themselves."""

from collections.abc import Sequence
from operator import methodcaller
from typing import Any

from betahat.linalg.arrays import Indices
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble


class Picked(Sequence[Column | None]):
    """The rows `chosen` of the columns `whole`, or with None all. A column is copied when it is first asked for."""

    def __init__(self, whole: Sequence[Column | None], chosen: Indices | None = None) -> None:
        self.whole, self.chosen = whole, chosen
        self._copied: dict[int, Column] = {}

    def __len__(self) -> int:
        return len(self.whole)

    def __getitem__(self, k: Any) -> Any:
        if (column := self.whole[k]) is None or self.chosen is None:
            return column
        if k not in self._copied:
            take = methodcaller("take", self.chosen, mode="clip")
            self._copied[k] = column.each(take) if isinstance(column, DoubleDouble) else take(column)
        return self._copied[k]

    def rows(self, rows: slice | Indices) -> "Picked":
        """Return some of the rows picked."""
        if self.chosen is None:
            return Picked([None if column is None else column[rows] for column in self.whole])
        return Picked(self.whole, self.chosen[rows])

    def copied(self) -> "Picked":
        """Return the same values, without holding on to the other rows."""
        return Picked(list(self))
