"""The lane solver on groups: every group's normal equations from one reduction over the rows."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from typing import TypeAlias

import numpy as np

from betahat.caching import cached_property
from betahat.design.rows import Rows
from betahat.design.sample import SampleCounts
from betahat.errors import LimitError
from betahat.estimate.many.dense_design import DenseDesign, Eliminated, combinations_of, pivots_of
from betahat.estimate.many.estimates import Stack, blank, reference_levels
from betahat.estimate.many.partition import group_sizes, groups_of
from betahat.estimate.passes import check_unchanged
from betahat.frozen import frozen
from betahat.lanes.elimination import ESTIMATES, NOBS, RANK, Systems, eliminate, solve
from betahat.lanes.residuals import influence_squares, residualise, squared_lengths
from betahat.lanes.sums import group_products, row_starts
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.threads import in_parallel
from betahat.sources.base import Batch, Reader, Sums
from betahat.sources.labels import Levels
from betahat.sources.level_sums import LevelSums, Summed
from betahat.tolerances import FAR

MAX_SUMS = 200_000_000
"""Groups times the cross-products of each. One takes 16 bytes, and three times that while batches are merged."""

TRUSTED = 1e12
"""The cancellation of squares from which a fit may need refining, or a note."""

Multipliers: TypeAlias = Callable[[Vector, Vector, Vector | None], Vector]
"""Gives each row's m from its residual, its |q|² and any weight."""

_TOGETHER = 1 << 13  # groups that one thread solves at a time
_USED, _LOG_WEIGHTS, _REFERENCES = range(3)  # the tallies that follow a group's cross-products


def sum_groups(dense: DenseDesign, batch: Batch) -> Sums:
    """Return a batch's sample, and by the design's keys the groups' sizes and their sums."""
    specification, rows = dense.design.specification, dense.design.rows(batch)
    labels = groups_of(batch, specification.keys)
    count, codes = len(labels.levels), labels.codes if rows.index is None else labels.codes[rows.index]
    first, at_references = int(row_starts(dense.columns.size)[-1]), dense.at_references(rows)
    spare = _REFERENCES + len(at_references)
    _check_size(count, first + spare)
    table, sizes = np.zeros((2, count, first + spare)), group_sizes(dense.design, batch, labels)
    for span in dense.spans(rows.size):
        weights = None if rows.weights is None else rows.weights[span]
        sums = group_products(codes[span], count, dense.values(rows, span), weights, table)
    tallies = sums.high[:, first:]
    tallies[:, _USED] = sizes.sums.high[:, 0] if rows.index is None else np.bincount(codes, minlength=count)
    if rows.weights is not None and not specification.frequency:
        tallies[:, _LOG_WEIGHTS] = np.bincount(codes, np.log(rows.weights), count)
    for k, inside in enumerate(at_references):
        tallies[:, _REFERENCES + k] = np.bincount(codes[inside], minlength=count)
    return Sums((rows.sample, sizes, _Limited(labels.levels, sums)))


class _Limited(LevelSums):
    def __add__(self, other: Summed) -> "_Limited":
        both = LevelSums.__add__(self, other)
        _check_size(*both.sums.shape)
        return _Limited(both.levels, both.sums)


def _check_size(groups: int, entries: int) -> None:
    if groups * entries > MAX_SUMS:
        raise LimitError(
            f"{groups:,} groups with {entries:,} sums each are past the limit of {MAX_SUMS:,} sums. "
            "Fit the groups in several calls, or use fewer terms."
        )


@frozen
class GroupSystems:
    """The normal equations of the groups in `levels`."""

    dense: DenseDesign
    levels: Levels
    sample: SampleCounts
    sums: DoubleDouble

    def _tally(self, which: int) -> Vector:
        return np.ascontiguousarray(self.sums.high[:, row_starts(self.dense.columns.size)[-1] + which])

    @cached_property
    def _rows(self) -> Vector:
        return self._tally(_USED)

    def _systems(self, run: slice = slice(None)) -> Systems:
        return Systems(self.sums[run], DoubleDouble.zeros((0, self.dense.columns.size)), self._rows[run])

    @cached_property
    def _mean_weights(self) -> Vector:
        return self.dense.total_weights(self.sums) / np.where(self._rows > 0, self._rows, np.nan)

    @cached_property
    def eliminated(self) -> Eliminated:
        """The finished systems, from which rows are scored."""
        systems = self._systems()
        return Eliminated(eliminate(self.dense.columns, systems), systems.origins, self._mean_weights)

    def _sizes(self, j: int) -> Vector:
        """Return a column's root mean square in each group."""
        with np.errstate(all="ignore"):
            return np.sqrt(self.dense.squares(self.sums, j) / self.dense.total_weights(self.sums))

    def solve(self) -> Stack:
        """Return the classical results, and which of them the sums alone cannot vouch for."""
        indices, columns = np.arange(len(self.levels)), self.dense.columns
        table = blank(columns.regressors, len(indices), slice(None))
        runs = (slice(first, first + _TOGETHER) for first in range(0, len(indices), _TOGETHER))
        cancelled = in_parallel(lambda run: solve(columns, self._systems(run), indices[run], table), runs)
        doubtful = np.concatenate(list(cancelled)) > TRUSTED
        for j in np.flatnonzero(columns.exact[: columns.regressors]).tolist():
            doubtful |= np.isnan(table[ESTIMATES + j]) & (self._sizes(j) > FAR)  # an origin may bring it back
        if self.dense.layout.references.any():  # in a collinearity, the chosen reference is to yield
            doubtful |= (table[RANK] < columns.regressors) & (table[NOBS] > 0)
        lacking = [self._tally(_REFERENCES + k) == 0 for k in range(len(reference_levels(self.dense.layout)))]
        return Stack(
            self.dense.layout,
            self.dense.regressors,
            table,
            self._tally(_LOG_WEIGHTS),
            np.array([np.fmax.reduce(self._sizes(j)) for j in range(columns.regressors)]),
            lacking,
            np.flatnonzero(doubtful),
        )

    def members(self, rows: Rows, known: Indices | None = None) -> Iterator[tuple[Indices, Codes]]:
        """Yield, at least once, some of the rows that are in these groups, and their groups."""
        codes = groups_of(rows.batch, self.dense.design.specification.keys).among(self.levels)
        codes = codes if rows.index is None else codes[rows.index]
        inside = np.flatnonzero(codes >= 0) if known is None else known[codes[known] >= 0]
        return ((inside[span], codes[inside[span]]) for span in self.dense.spans(len(inside)))

    def influences(self, rule: Multipliers, reader: Reader) -> Matrix:
        """Return for each term and group the root of Σ (m u)², where u is b's response to a row's residual."""
        terms, squares = self.dense.columns.regressors, self.eliminated.squares
        pivots = pivots_of(squares, terms)
        with np.errstate(invalid="ignore"):
            inverses = 1 / np.where(pivots > 0, pivots, np.inf)
            weights = combinations_of(squares, terms) * inverses[..., None]
        fingerprint, sums = reader.reduce(partial(self._influences, inverses, weights, rule))
        check_unchanged(self.sample.fingerprint, fingerprint, ordered=False)
        return np.asarray(np.sqrt(sums.T))

    def _influences(self, inverses: Matrix, weights: Matrix, rule: Multipliers, batch: Batch) -> Sums:
        rows = self.dense.design.rows(batch)

        def of(chosen: Indices, codes: Codes) -> Matrix:
            left = residualise(self.eliminated.squares, codes, self.dense.values(rows, chosen)).high
            own = None if rows.weights is None else rows.weights[chosen]
            found = rule(left[inverses.shape[1]], squared_lengths(inverses, codes, left), own)
            return influence_squares(weights, codes, left, found)

        return Sums((rows.sample.fingerprint, reduce(add, (of(*each) for each in self.members(rows)))))

    def by_row(self, new: bool, residuals: bool, batch: Batch) -> Sums:
        """Return a batch's fingerprint, and each row's prediction or residual by its own group. It may be `new`."""
        dense = self.dense.for_new_rows if new else self.dense
        rows = dense.design.rows(batch)
        values = np.full(rows.size, np.nan)
        for chosen, codes in self.members(rows, np.flatnonzero(dense.layout.has_levels_of(rows))):
            values[chosen] = dense.predict(self.eliminated, codes, rows, chosen, residuals).high
        return Sums((rows.sample.fingerprint, [rows.spread(values)]))
