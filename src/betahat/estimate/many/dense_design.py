"""A design written out column by column, dummies included, as the lane solver needs it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from betahat.caching import cached_property
from betahat.design.layout import Layout, lay_out
from betahat.design.learning import learn
from betahat.design.rows import Design, Rows
from betahat.design.specification import Specification
from betahat.design.transforms import options_of
from betahat.estimate.estimability import keeps_identities
from betahat.estimate.many.estimates import reference_levels
from betahat.estimate.moments import check_text
from betahat.estimate.scoring import with_offsets
from betahat.estimate.system import EXACT_KINDS
from betahat.formula.function_table import SPLINES
from betahat.frozen import frozen
from betahat.lanes.elimination import Columns
from betahat.lanes.residuals import residualise
from betahat.lanes.sums import row_starts
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.base import Batch, Reader, Sums
from betahat.sources.labels import Values
from betahat.sources.level_sums import LevelSums

MAX_TERMS = 200
"""Coefficients up to which the lanes pay: their work on a row grows with the square."""

_PIECE_VALUES = 1 << 25  # of dummies at a time


def suits_lanes(specification: Specification) -> bool:
    """Say whether a model is least squares on columns that are the same whichever rows are fitted."""
    fixed = (
        call.function in SPLINES
        and "df" not in options_of(call)
        and {"lower_bound", "upper_bound"} <= {*options_of(call)}
        for call in specification.transforms
    )
    return all(fixed) and not specification.formula.slopes and not specification.formula.endogenous


def _count_levels(design: Design, batch: Batch) -> Sums:
    rows = design.rows(batch)
    counts = (LevelSums.counts(rows.factors[name]) for name in design.specification.categorical)
    return Sums((rows.sample, Sums(counts)))


@frozen
class DenseDesign:
    """A design under the levels that its factors have in all the rows."""

    design: Design
    layout: Layout

    @staticmethod
    def of(specification: Specification, reader: Reader) -> "DenseDesign | None":
        """Return None if there are too many columns."""
        design, levels = learn(Design(specification), reader), {}
        if specification.categorical:
            sample, counts = reader.reduce(partial(_count_levels, design))
            sample.require_rows(specification.weights)
            check_text(specification, counts)
            levels = dict(zip(specification.categorical, cast(list[Values], [c.levels for c in counts]), strict=True))
        if any(len(each) > MAX_TERMS + 1 for each in levels.values()):
            return None
        found = DenseDesign(design, lay_out(specification, levels))
        return found if len(found.regressors) <= MAX_TERMS else None

    @property
    def regressors(self) -> Indices:
        """The layout's columns that have coefficients."""
        return self.layout.roles["exogenous"]

    @cached_property
    def order(self) -> list[int]:
        """The layout's columns as the lanes order them."""
        last = [] if self.layout.specification.intercept else [0]
        return [*self.regressors.tolist(), *self.layout.roles["responses"].tolist(), *last]

    def squares(self, sums: DoubleDouble, j: int) -> Vector:
        """Return each system's sum of squares of the jth of those columns."""
        return sums.high[:, row_starts(len(self.order))[j] + j]

    def total_weights(self, sums: DoubleDouble) -> Vector:
        """Return each system's sum of weights."""
        return self.squares(sums, self.order.index(0))

    @cached_property
    def columns(self) -> Columns:
        """What the lanes need to know of the columns."""
        rounding = self.layout.rounding[list(self.order)]
        exact = np.array([self.layout.precision[column] in EXACT_KINDS for column in self.order])
        return Columns(len(self.regressors), rounding, exact, self.layout.specification.frequency)

    @cached_property
    def for_new_rows(self) -> "DenseDesign":
        """The same, reading only the regressors, the offsets and the keys."""
        specification = self.design.specification
        restricted = replace(specification.for_prediction(), keys=specification.keys)
        return DenseDesign(replace(self.design, specification=restricted), self.layout)

    def spans(self, count: int) -> Iterator[slice]:
        """Yield at least one run of `count` rows, each short enough to write out."""
        step = _PIECE_VALUES // len(self.order)
        return (slice(start, min(start + step, count)) for start in range(0, max(count, 1), step))

    def values(self, rows: Rows, chosen: Indices | slice = slice(None)) -> list[Column | None]:
        """Return the columns on some of the rows. The constant is None; a response that was not read is zero."""
        layout, specification = self.layout, self.design.specification
        products = [None if each is None else each[chosen] for each in self.design.products(rows)]
        found = {int(column): products[layout.products[column]] for column in layout.dense}
        for block, grid in zip(specification.blocks, layout.grids, strict=True):
            cells = layout.cells(block.factors, [rows.factors[name][chosen] for name in block.factors])
            for cell, slot in np.argwhere(grid >= 0):
                found[grid[cell, slot]] = _within(cells == cell, products[block.products[slot]])
        if found[response := self.order[len(self.regressors)]] is None:
            found[response] = np.zeros(len(range(rows.size)[chosen] if isinstance(chosen, slice) else chosen))
        return [found[column] for column in self.order]

    def at_references(self, rows: Rows) -> list[Mask]:
        """Return which rows are in each of the `reference_levels`."""
        layout = self.layout
        return [rows.factors[name].among(layout.levels[name]) == index for name, index in reference_levels(layout)]

    def predict(
        self, solved: "Eliminated", codes: Codes, rows: Rows, chosen: Indices, residuals: bool = False
    ) -> DoubleDouble:
        """Return rows' predictions or residuals, by the systems that `codes` name. NaN is what is not estimable."""
        terms, values = len(self.regressors), self.values(rows, chosen)
        values[terms] = values[terms] if residuals else np.zeros(len(codes))
        left = residualise(solved.squares, codes, _less(values, solved.origins, codes))
        if residuals:
            return left[terms]
        pivots = pivots_of(solved.squares, terms)[codes].T
        departures = np.where(pivots > 0, 0.0, left.high[:terms])
        estimable = keeps_identities(departures, np.sqrt(np.abs(pivots)), solved.mean_weights[codes])
        offsets = [each.name for each in self.layout.specification.formula.offsets]
        return with_offsets(left[terms] * np.where(estimable, -1.0, np.nan), offsets, rows, chosen)


@frozen
class Eliminated:
    """Systems as `lanes.elimination.eliminate` leaves them, with their origins and the mean weight of their rows."""

    squares: DoubleDouble
    origins: DoubleDouble
    mean_weights: Vector


def _within(inside: Mask, product: Column | None) -> Column:
    if isinstance(product, DoubleDouble):
        return product.each(lambda part: np.where(inside, part, 0.0))
    return np.where(inside, 1.0 if product is None else product, 0.0)


def _less(columns: Sequence[Column | None], origins: DoubleDouble, codes: Codes) -> Sequence[Column | None]:
    if not len(origins):
        return columns
    return [None if x is None else DoubleDouble.of(x) - origins[codes, j] for j, x in enumerate(columns)]


def combinations_of(squares: DoubleDouble, size: int) -> Matrix:
    """Return the weights that make each of the first columns' residuals, in eliminated systems."""
    return np.asarray(np.tril(squares.high[:, :size, :size], -1) + np.eye(size))


def pivots_of(squares: DoubleDouble, size: int) -> Matrix:
    """Return the squared lengths of those residuals."""
    return squares.high.diagonal(0, 1, 2)[:, :size]
