"""Rows of a design held without their dummies, and the products of two such matrices."""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from betahat.design.layout import Layout
from betahat.estimate.combination import Points
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Vector
from betahat.linalg.columns import Column, times
from betahat.linalg.doubledouble import DoubleDouble, elementwise
from betahat.linalg.gram import cross_products
from betahat.linalg.group_sums import crossed_sums
from betahat.linalg.numbering import number_pairs

_TOGETHER = 96  # dense columns crossed with others in one call, whose result grows with their square


class Slab(NamedTuple):
    """Row i holds `values[j][i]` in column `grid[cells[i], j]`, unless that is -1. With no cells, all rows are in 0."""

    values: Sequence[Column | None]
    grid: Indices
    cells: Codes | None = None


@frozen
class Sparse:
    """A matrix that is the sum of its parts."""

    rows: int
    width: int
    parts: Sequence[Slab]

    @staticmethod
    def of(layout: Layout, points: Points) -> "Sparse":
        """Return the layout's columns, in working units."""
        blocks = (layout.specification.dense, *layout.specification.blocks)
        values = ([points.products[k] for k in block.products] for block in blocks)
        parts = map(Slab, values, (layout.dense[None], *layout.grids), (None, *points.cells))
        return Sparse(points.size, len(layout.names), list(parts))

    @staticmethod
    def dense(columns: Sequence[Column | None], rows: int) -> "Sparse":
        """Return columns that are written out."""
        return Sparse(rows, len(columns), [Slab(columns, np.arange(len(columns))[None])])

    @staticmethod
    def dummies(codes: Codes, levels: int, variable: Column | None = None) -> "Sparse":
        """Return a column for each level, which in its rows is 1 or else the `variable`."""
        return Sparse(len(codes), levels, [Slab([variable], np.arange(levels)[:, None], codes)])

    def beside(self, other: "Sparse") -> "Sparse":
        """Return these columns and then the other's."""
        moved = [part._replace(grid=np.where(part.grid < 0, -1, part.grid + self.width)) for part in other.parts]
        return Sparse(self.rows, self.width + other.width, [*self.parts, *moved])

    def __getitem__(self, rows: slice) -> "Sparse":
        parts = [
            Slab([None if x is None else x[rows] for x in values], grid, None if cells is None else cells[rows])
            for values, grid, cells in self.parts
        ]
        return Sparse(len(range(self.rows)[rows]), self.width, parts)

    def times(self, factors: Vector) -> "Sparse":
        """Multiply each row by its factor."""
        parts = [part._replace(values=[times(x, factors) for x in part.values]) for part in self.parts]
        return Sparse(self.rows, self.width, parts)

    def steps(self) -> "Sparse":
        """Return each row but the first, less the one before it."""
        parts, ones = [], np.ones(max(0, self.rows - 1))
        for later, earlier in zip(self[1:].parts, self[:-1].parts, strict=True):
            after, before = ([ones if x is None else x for x in part.values] for part in (later, earlier))
            if later.cells is None:
                parts.append(Slab([elementwise("-", a, b) for a, b in zip(after, before, strict=True)], later.grid))
            else:
                parts += later, earlier._replace(values=[-x for x in before])
        return Sparse(len(ones), self.width, parts)

    def cross(self, other: "Sparse", weights: Vector | None = None) -> DoubleDouble:
        """Return self' W other."""
        found = DoubleDouble.zeros((self.width + 1, other.width + 1))  # the last of each takes column -1
        pairs = combinations_with_replacement(self.parts, 2) if other is self else product(self.parts, other.parts)
        for left, right in pairs:
            down, across, sums = _cross(left, right, self.rows, weights)
            indices = down[:, :, None], across[:, None, :]
            for place in [indices, indices[::-1]] if other is self and right is not left else [indices]:
                found[place] = found[place] + sums
        return found[:-1, :-1]


def _cross(left: Slab, right: Slab, rows: int, weights: Vector | None) -> tuple[Indices, Indices, DoubleDouble]:
    """Return for each pair of cells that occurs: the columns on the left, those on the right, and their products."""
    if left.cells is None and right.cells is None:
        if right is left:
            return left.grid, left.grid, cross_products(left.values, rows, weights)[None]
        k, step = len(left.values), max(_TOGETHER, len(left.values))
        sets = ([*left.values, *right.values[j : j + step]] for j in range(0, len(right.values), step))
        corners = [cross_products(each, rows, weights, corner=(k, k))[None, :k, k:] for each in sets]
        return left.grid, right.grid, DoubleDouble.concatenate(corners, axis=2)
    if left.cells is None or right.cells is None or right is left:
        codes, down, across = right.cells if left.cells is None else left.cells, left.grid, right.grid
    else:
        codes, pairs = number_pairs(left.cells, len(left.grid), right.cells, len(right.grid))
        down, across = left.grid[pairs // len(right.grid)], right.grid[pairs % len(right.grid)]
    assert codes is not None
    return down, across, crossed_sums(codes, max(len(down), len(across)), left.values, right.values, weights)
