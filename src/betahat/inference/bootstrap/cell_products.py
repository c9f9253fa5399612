"""The bootstrap's one pass: products of some columns with one another and with the absorbed dummies, cell by cell.

A cell holds the rows that share a cluster in every way of clustering. Without clusters it is one observation.
Clusters are numbered in the order of their labels, and observations in that of their values, so the order of the
rows has no bearing on which draw each one gets.
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from operator import add
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from betahat.errors import LimitError
from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.frozen import frozen
from betahat.inference.sandwich.cell_sums import CellSums
from betahat.inference.sandwich.group_products import CombinedColumns, GroupProducts, cancels
from betahat.inference.sandwich.scores import MAX_HELD, Way, cluster_labels
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.columns import times
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.group_sums import GroupSums
from betahat.linalg.numbering import number_pairs
from betahat.sources.base import Sums
from betahat.sources.labels import Labels, Levels, Values, combine, encode
from betahat.sources.level_sums import Census


@frozen
class CellProducts:
    """Σ w a b in each cell, where a is one of the leading columns."""

    clusters: Sequence[Indices]
    """For each way of clustering, each cell's cluster."""
    columns: Matrix
    """Where b is any of the columns: with an axis for the cells, a and b."""
    dummies: Sequence[Any]
    """Where b is an absorbed dummy: for each a, a sparse matrix of the cells by the dummies."""

    @staticmethod
    def of(passes: Passes, ways: Sequence[Way], weights: DoubleDouble, lengths: Vector, leading: int) -> "CellProducts":
        """Read the rows. `weights` has a row for each column, and `lengths` says how long those are."""
        system, named = passes.system, {name for way in ways for name in way}
        precise, specification = cancels(system, weights, lengths**2), system.design.specification
        # The columns sum to zero in each absorbed level, so one that lies within a cell has nothing to add.
        crossed = [f for f, each in enumerate(specification.formula.effects) if not ways or named - set(each.columns)]
        first = Combination.of(system, weights[:leading], bool(precise[:leading].any()))
        reader = _Reader(
            ways, CombinedColumns.of(system, weights, len(weights), precise), first, crossed, specification.frequency
        )
        *_, own, by_level = passes.reduce(reader)
        [cells], sums = own.total()
        levels = cells.levels.take(cells.codes)
        columns, ranks = sums[:, 1:].reshape(len(sums), leading, -1), list(map(_ranks, levels.columns()))
        tables = partial(_sparse_tables, passes, levels, leading)
        dummies = [reduce(add, each) for each in zip(*map(tables, crossed, by_level), strict=True)]
        if ways:
            bounds = pairwise(accumulate(map(len, ways), initial=0))
            return CellProducts([in_order(ranks[start:stop]) for start, stop in bounds], columns, dummies)
        # Rows that are alike, or one with a frequency weight, are so many observations with a draw each.
        order, counts = np.lexsort(ranks[::-1]), sums[:, 0].round().astype(np.int64)
        each = np.repeat(order, counts[order])
        parts = 1 / counts[each, None]
        shared = [table[each].multiply(parts).tocsr() for table in dummies]
        return CellProducts([np.arange(len(each))], columns[each] * parts[:, :, None], shared)


def in_order(keys: Sequence[Indices]) -> Indices:
    """Number the combinations of some keys, which are ranks, in sorted order."""
    found = keys[0]
    for key in keys[1:]:
        found = np.unique(found * (key.max() + 1) + key, return_inverse=True)[1]
    return found


def check_held(cells: int, numbers: int) -> None:
    """Refuse to hold so many numbers for each cell."""
    if cells * numbers > MAX_HELD:
        raise LimitError(
            f"The bootstrap would hold {numbers:,} numbers for each of at least {cells:,} clusters or observations, "
            f"which is past the limit of {MAX_HELD:,} in all. Absorb large factors after a | in the formula, or use "
            "coarser clusters. With so many, the fit's own test may well do."
        )


def _ranks(labels: pl.Series) -> Indices:
    """Rank labels by value, whatever their type or any declared order."""
    coded = encode(labels)
    return np.argsort(Values(coded.levels.columns()[0]).order())[coded.codes]


@frozen
class _Reader:
    """Gives each cell's observations and products; and for each `crossed` effect, the sums by cell and level."""

    ways: Sequence[Way]
    columns: CombinedColumns
    leading: Combination
    crossed: Sequence[int]
    frequency: bool

    def __call__(self, chunk: Chunk) -> Sums:
        cells = combine([cluster_labels(chunk, way) for way in self.ways] or self._contents(chunk))
        count, left, right = len(cells.levels), len(self.leading.dense), self.columns.orthonormal
        check_held(count, left * right)
        total = GroupProducts(cells.codes, count, range(left), right)
        self.columns.add(chunk, [total])
        rows: Any = (
            total.leverage if self.ways else np.bincount(cells.codes, chunk.weights if self.frequency else None, count)
        )
        sums, present = np.column_stack([rows, total.products.reshape(count, left * right)]), np.flatnonzero(rows)
        own = CellSums.of([Labels(present.astype(np.int32), cells.levels)], sums[present])
        # Observations are counted before the pass.
        census = [Census(cells.used().levels, partial(check_held, numbers=left * right))] if self.ways else []
        return Sums((*census, own, Sums(self._by_level(chunk, cells, f) for f in self.crossed)))

    def _contents(self, chunk: Chunk) -> list[Labels]:
        """Return as labels all that the model knows of a row."""
        rows = chunk.rows
        numbers = [rounded(column) for name in sorted(rows.numbers) for column in rows.numbers[name]]
        numbers += [] if rows.weights is None or self.frequency else [rows.weights]
        factors = [rows.factors[name] for name in sorted(rows.factors)]
        return [*(encode(pl.Series(each)) for each in numbers), *factors, *rows.effects]

    def _by_level(self, chunk: Chunk, cells: Labels, f: int) -> CellSums:
        effect, left = chunk.rows.effects[f], len(self.leading.dense)
        codes, pairs = number_pairs(cells.codes, len(cells.levels), effect.codes, len(effect.levels))
        sums = [GroupSums(len(pairs), left) for _ in chunk.points.dummies.variables[f]]
        for piece in chunk.split(left):
            values = list(self.leading(piece.points))
            for total, variable in zip(sums, piece.points.dummies.variables[f], strict=True):
                total.add(codes[piece.span], values, times(variable, piece.weights))
        cell, level = (each.astype(np.int32) for each in np.divmod(pairs, len(effect.levels)))
        labels = [Labels(cell, cells.levels), Labels(level, effect.levels)]
        return CellSums.of(labels, np.hstack([each.total().high for each in sums]))


def _sparse_tables(passes: Passes, cells: Levels, leading: int, f: int, found: CellSums) -> list[Any]:
    """Return one effect's part of `CellProducts.dummies`."""
    absorbed, ((cell, level), sums) = passes.system.absorbed, found.total()
    starts = np.cumsum([0, *absorbed.set_sizes])
    sets = sum(each.width for each in absorbed.variables[:f]) + np.arange(absorbed.variables[f].width)
    indices = np.repeat(cell.among(cells), len(sets)), (level.among(absorbed.levels[f])[:, None] + starts[sets]).ravel()
    return [sparse.csr_array((each, indices), (len(cells), starts[-1])) for each in sums.reshape(-1, leading).T]
