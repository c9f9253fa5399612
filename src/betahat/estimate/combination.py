"""Linear combinations of a system's columns, evaluated on rows without expanding factors or effects."""

from collections.abc import Iterator, Sequence
from operator import methodcaller
from typing import Any

import numpy as np

from betahat.absorb.dummies import Dummies
from betahat.design.layout import Layout
from betahat.design.picked import Picked
from betahat.design.rows import Design, Rows
from betahat.estimate.cells import dummies_of
from betahat.estimate.system import System
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Matrix
from betahat.linalg.columns import Column
from betahat.linalg.combine import Lookup, combine, combine_roughly
from betahat.linalg.doubledouble import DoubleDouble


@frozen
class Points:
    """Rows as points in a layout: their numeric products, their cell in each block, their absorbed levels."""

    size: int
    products: Picked
    cells: Sequence[Codes | None]
    dummies: Dummies

    @staticmethod
    def of(design: Design, layout: Layout, rows: Rows) -> "Points":
        """Place a batch's used rows. A block whose factors were not read has no cells."""
        cells = [
            layout.cells(block.factors, [rows.factors[name] for name in block.factors])
            if all(name in rows.factors for name in block.factors)
            else None
            for block in design.specification.blocks
        ]
        products = design.products(rows)
        return Points(rows.size, products, cells, dummies_of(design.specification, rows.effects, products))

    def __getitem__(self, rows: slice | Indices) -> "Points":
        def cut(columns: Sequence[Any]) -> list[Any]:
            return [None if column is None else column[rows] for column in columns]

        size = len(range(self.size)[rows] if isinstance(rows, slice) else rows)
        return Points(size, self.products.rows(rows), cut(self.cells), self.dummies[rows])


@frozen
class Combination:
    """Several weighted sums of the columns, split by where the columns come from."""

    products: Sequence[int]
    dense: DoubleDouble
    tables: Sequence[tuple[int, int, DoubleDouble]]
    """A block, one of its products, and that product's weights in each cell."""
    effects: Sequence[DoubleDouble]
    precise: bool

    @staticmethod
    def of(
        system: System, weights: DoubleDouble, precise: bool = True, within: DoubleDouble | None = None
    ) -> "Combination":
        """Return `weights @ z`, less the fixed effects' share of `within @ z`: by default, of the same sums.

        `weights` has a row for each sum and a column for each of the layout's, in working units. If
        `within` has fewer rows, it serves the last sums.
        """
        layout, specification = system.layout, system.design.specification
        tables = list(_tables(layout, weights)) if layout.grids else []
        precise = precise or system.absorbed.cancels
        effects = system.absorbed.effects_of(-(weights if within is None else within), precise)
        used = np.flatnonzero(weights.high[:, layout.dense].any(axis=0)).tolist() or [0]
        products = [specification.dense.products[k] for k in used]
        return Combination(
            products, weights.each(methodcaller("take", layout.dense[used], 1)), tables, effects, precise
        )

    def __call__(self, points: Points) -> Matrix:
        """Return a contiguous row of values for each sum."""
        return self.exactly(points).high if self.precise else combine_roughly(*self._arguments(points))

    def exactly(self, points: Points) -> DoubleDouble:
        """Return the values in double-double."""
        return combine(*self._arguments(points))

    def _arguments(self, points: Points) -> tuple[list[Column | None], int, DoubleDouble, list[Lookup]]:
        return [points.products[k] for k in self.products], points.size, self.dense, list(self.lookups(points))

    def lookups(self, points: Points) -> Iterator[Lookup]:
        """Yield what the factors and effects add to the dense columns' share."""
        for block, product, table in self.tables:
            if (cells := points.cells[block]) is not None:
                yield Lookup(cells, table, points.products[product])
        for (codes, variable), table in zip(points.dummies.sets, self.effects, strict=False):
            yield Lookup(codes, table, variable)


def _tables(layout: Layout, weights: DoubleDouble) -> Iterator[tuple[int, int, DoubleDouble]]:
    padded = DoubleDouble.concatenate([weights.T, DoubleDouble.zeros((1, len(weights)))])  # for column -1
    for k, (block, grid) in enumerate(layout.blocks()[1:]):
        for slot, product in enumerate(block.products):
            yield k, product, padded[grid[:, slot]].each(np.ascontiguousarray)
