"""The lane solver on groups whose rows are at hand, which lets it absorb their effects and cluster their errors."""

from collections.abc import Sequence

import numpy as np

from betahat.caching import cached_property
from betahat.design.rows import Rows
from betahat.estimate.many.by_group import TRUSTED
from betahat.estimate.many.dense_design import DenseDesign, combinations_of, pivots_of
from betahat.estimate.many.estimates import blank
from betahat.estimate.many.within import Grouped, GroupEffects
from betahat.estimate.passes import changed
from betahat.frozen import frozen
from betahat.lanes.elimination import (
    ESTIMATES,
    NOBS,
    R_SQUARED,
    RANK,
    RESIDUAL_LENGTH,
    SPANS_CONSTANT,
    Systems,
    eliminate,
    solve,
)
from betahat.lanes.residuals import residualise
from betahat.lanes.sums import group_products
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.sources.base import Batch
from betahat.sources.labels import Labels


@frozen
class GroupSample:
    """The rows that some groups use: those `chosen` among `rows` are no singletons."""

    rows: Rows
    chosen: Indices | slice
    groups: Grouped
    effects: GroupEffects | None
    singletons: Indices
    """How many each group lost."""

    @staticmethod
    def of(dense: DenseDesign, batch: Batch, sizes: Indices) -> "GroupSample":
        """Take the sample of a batch that has groups of these sizes, one after another."""
        rows = dense.design.rows(batch)
        groups = Grouped(np.arange(len(sizes), dtype=np.int32).repeat(sizes), len(sizes))
        groups = groups if rows.index is None else groups[rows.index]
        if not dense.layout.has_levels_of(rows).all():
            raise changed()
        effects = GroupEffects(groups, [each.codes for each in rows.effects], rows.weights) if rows.effects else None
        if not effects or not len(lost := effects.singletons(rows.weights if dense.columns.frequency else None)):
            return GroupSample(rows, slice(None), groups, effects, np.zeros_like(sizes))
        kept = np.delete(np.arange(rows.size), lost)
        weights, left = None if rows.weights is None else rows.weights[kept], groups[kept]
        effects = GroupEffects(left, [codes[kept] for codes in effects.codes], weights)
        return GroupSample(rows, kept, left, effects, groups.sizes - left.sizes)

    @cached_property
    def weights(self) -> Vector | None:
        """The weights of the rows used."""
        return None if self.rows.weights is None else self.rows.weights[self.chosen]

    def labels(self, names: Sequence[str]) -> Labels:
        """Label the rows used by some columns together."""
        return self.rows.batch.combined(names, self.rows.index)[self.chosen]


@frozen
class GroupSolutions:
    """Some groups' regressions, with classical errors. A `doubtful` one's numbers mean nothing."""

    sample: GroupSample
    table: Matrix
    within_r2: Vector
    doubtful: Mask
    columns: Sequence[Column | None]
    """Less their effects."""
    squares: DoubleDouble
    """As `eliminate` leaves them."""

    @staticmethod
    def of(dense: DenseDesign, sample: GroupSample) -> "GroupSolutions":
        """Solve, doubting every group in which a column is dropped or much cancels, the effects' share included."""
        groups, weights, effects, k = sample.groups, sample.weights, sample.effects, dense.columns.regressors
        raw = dense.values(sample.rows, sample.chosen)
        columns = [*effects.within([each for each in raw if each is not None]), None] if effects else raw
        sums = group_products(groups.codes, groups.count, columns, weights)
        systems = Systems(sums, DoubleDouble.zeros((0, len(raw))), groups.sizes.astype(float))
        table = blank(k, groups.count)
        cancelled = solve(dense.columns, systems, np.arange(groups.count), table)
        squares, within_r2 = eliminate(dense.columns, systems), table[R_SQUARED].copy()
        if effects:
            given = [rounded(each) for each in raw if each is not None]
            lengths = np.sqrt([groups.squares(each, weights) for each in given]).T
            parts = np.einsum("gij,gj->gi", np.abs(combinations_of(squares, k + 1)), lengths)
            cancelled = np.maximum(cancelled, (parts**2 / np.abs(pivots_of(squares, k + 1))).max(axis=1))
            rank, y = effects.ranks(), given[k]
            table[ESTIMATES + k :] *= np.sqrt((table[NOBS] - k) / (table[NOBS] - k - rank))
            mean = groups.totals(y if weights is None else weights * y) / dense.total_weights(sums)
            table[R_SQUARED] = 1 - table[RESIDUAL_LENGTH] ** 2 / groups.squares(y - groups.spread(mean), weights)
            table[RANK], table[SPANS_CONSTANT] = table[RANK] + rank, 1.0
        sound = (cancelled <= TRUSTED) & (table[NOBS] > table[RANK]) & np.isfinite(table).all(axis=0)
        for inside in dense.at_references(sample.rows):
            sound &= groups.any(inside[sample.chosen])
        return GroupSolutions(sample, table, within_r2, ~sound, columns, squares)

    @property
    def terms(self) -> int:
        """The number of coefficients."""
        return (len(self.table) - ESTIMATES) // 2

    @property
    def df_resid(self) -> Vector:
        """The observations less the parameters."""
        return np.asarray(self.table[NOBS] - self.table[RANK])

    def directions(self) -> Matrix:
        """Return each coefficient's direction in θ, of length one: coefficients by coordinates by groups."""
        roots = (combinations_of(self.squares, self.terms) / np.sqrt(pivots_of(self.squares, self.terms))[..., None]).T
        return np.asarray(roots / np.hypot.reduce(roots, axis=1, keepdims=True))

    def coordinates(self) -> tuple[Matrix, Vector]:
        """Return every row's q and e / σ, unweighted. They are zero in a doubtful group."""
        k, groups = self.terms, self.sample.groups
        scales = 1 / np.sqrt(pivots_of(self.squares, k + 1).T)
        scales[k] *= np.sqrt(self.df_resid)
        squares = self.squares[:, : k + 1, : k + 1].each(np.ascontiguousarray)
        found = groups.spread(scales)
        found *= residualise(squares, groups.codes, self.columns[: k + 1]).high
        if self.doubtful.any():
            found[:, groups.spread(self.doubtful)] = 0.0
        return found[:k], found[k]
