"""A design written out column by column, dummies included, as stacked systems need it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from betahat.design.layout import Layout, lay_out
from betahat.design.rows import Design, Rows
from betahat.design.specification import Specification
from betahat.design.transforms import options_of
from betahat.errors import DataError, FormulaError, LimitError
from betahat.estimate.many.estimates import references
from betahat.estimate.moments import check_text
from betahat.estimate.system import EXACT_KINDS, ROUNDING_FLOAT32
from betahat.formula import Call
from betahat.lanes.elimination import Columns
from betahat.lanes.sums import row_starts
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.linalg.cholesky import ROUNDING
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.sources.base import Batch, Reader, Sums
from betahat.sources.labels import Values
from betahat.sources.level_sums import LevelSums

MAX_TERMS = 200
"""Coefficients in each regression. The work on a row, or a group, grows with their square."""

_PIECE_VALUES = 1 << 25  # of dummies at a time


def check_parts(specification: Specification, function: str) -> None:
    formula = specification.formula
    if len(formula.responses) > 1:
        raise FormulaError(f"{function} takes one response. Call it for each, or write I(a + b) for a sum.")
    if formula.fixed_effects or formula.endogenous:
        raise FormulaError(
            f"{function} takes no fixed effects or instruments after a |. Write a factor with few levels as "
            "C(name), or call ols on each set of rows."
        )


def is_fixed(call: Call) -> bool:
    """Whether a transform is the same on any rows: a spline whose knots and bounds are all given."""
    options = options_of(call)
    return call.function == "bs" and "df" not in options and {"lower_bound", "upper_bound"} <= set(options)


def check_total_weights(name: str | None, totals: Vector) -> None:
    if name is not None and not 2.0**-400 < totals.min() <= totals.max() < 2.0**400:
        raise DataError(
            f"In some groups or windows the weights in {name!r} are too far from 1 to be summed accurately. "
            "Bring them nearer: the common scale of one regression's weights changes no coefficient or error."
        )


def factor_levels(specification: Specification, rows_of: Any, reader: Reader) -> dict[str, Values]:
    """Return each categorical factor's used levels. `rows_of` gives a batch's used rows."""
    if not specification.categorical:
        return {}
    sample, counts = reader.reduce(partial(_count_levels, specification, rows_of))
    sample.require_rows(specification.weights)
    check_text(specification, counts)
    return dict(zip(specification.categorical, cast(list[Values], [each.levels for each in counts]), strict=True))


def _count_levels(specification: Specification, rows_of: Any, batch: Batch) -> Sums:
    rows, counts = rows_of(batch), []
    for name in specification.categorical:
        labels = rows.factors[name].used()
        counts.append(LevelSums(labels.levels, DoubleDouble.of(np.bincount(labels.codes).astype(np.float64)[:, None])))
    for name, each in zip(specification.categorical, counts, strict=True):
        if len(each.levels) > MAX_TERMS + 1:
            check_text(specification, counts)
            raise _too_many(f"{name!r} has more than {MAX_TERMS:,} levels")
    return Sums((rows.sample, Sums(counts)))


def _too_many(cause: str) -> LimitError:
    return LimitError(
        f"{cause}, and the limit for a regression by group or window is {MAX_TERMS:,} coefficients. "
        "Use fewer terms, or call ols on each set of rows."
    )


@dataclass(frozen=True, eq=False)
class Expansion:
    design: Design
    layout: Layout

    @staticmethod
    def of(design: Design, levels: Mapping[str, Values]) -> "Expansion":
        layout = lay_out(design.specification, levels)
        if (count := len(layout.roles["exogenous"])) > MAX_TERMS:
            raise _too_many(f"The model has {count:,} coefficients")
        return Expansion(design, layout)

    @property
    def regressors(self) -> Indices:
        return self.layout.roles["exogenous"]

    @cached_property
    def order(self) -> list[int]:
        """The layout's columns as stacked systems order them."""
        last = [] if self.layout.specification.intercept else [0]
        return [*self.regressors.tolist(), *self.layout.roles["responses"].tolist(), *last]

    def total_weights(self, sums: DoubleDouble) -> Vector:
        constant = self.order.index(0)
        return sums.high[:, row_starts(len(self.order))[constant] + constant]

    @property
    def numeric(self) -> Indices:
        """The places in that order of the columns that are neither the constant nor a plain dummy."""
        return np.flatnonzero(self.layout.products[self.order])

    @cached_property
    def columns(self) -> Columns:
        kinds = [self.layout.precision[column] for column in self.order]
        rounding = np.array([ROUNDING_FLOAT32 if kind == "float32" else ROUNDING for kind in kinds])
        exact = np.array([kind in EXACT_KINDS for kind in kinds])
        return Columns(len(self.regressors), rounding, exact, self.layout.specification.frequency)

    @cached_property
    def for_new_rows(self) -> "Expansion":
        """The same, reading only the regressors, the offsets and the keys."""
        specification = self.design.specification
        needed = set(specification.all_factors) - {each.name for each in specification.formula.responses}
        restricted = replace(specification.restricted(needed), keys=specification.keys)
        return Expansion(replace(self.design, specification=restricted), self.layout)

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

    def at_references(self, rows: Rows, chosen: Indices | slice = slice(None)) -> dict[str, Mask]:
        """Return which rows are in each factor's reference level."""
        places, levels = references(self.layout), self.layout.levels
        return {name: rows.factors[name][chosen].among(levels[name]) == place for name, place in places.items()}

    def offsets(self, rows: Rows, chosen: Indices | slice) -> Any:
        names = (each.name for each in self.layout.specification.formula.offsets)
        return sum((DoubleDouble.of(rows.numbers[name][0][chosen]) for name in names), 0.0)


def _within(inside: Mask, product: Column | None) -> Column:
    if isinstance(product, DoubleDouble):
        return product.each(lambda part: np.where(inside, part, 0.0))
    return np.where(inside, 1.0 if product is None else product, 0.0)


def in_working_units(
    columns: Sequence[Column | None], exponents: Indices | None, origins: DoubleDouble | None = None
) -> list[Column | None]:
    """Return x · 2^-exponent - origin. Both have a column for each x, and may have a row for each row."""
    found = list(columns)
    for j, column in enumerate(columns):
        if column is not None and exponents is not None and exponents[..., j].any():
            with np.errstate(over="ignore"):  # rows that overflow are in no system that has these exponents
                found[j] = column = DoubleDouble.of(column).scaled(-exponents[..., j])
        if column is not None and origins is not None and origins.high[..., j].any():
            found[j] = DoubleDouble.of(column) - origins[..., j]
    return found


def magnitudes(column: Column | None) -> Vector | float:
    return 1.0 if column is None else np.abs(rounded(column))


def exponents_for(largest: Matrix) -> Indices:
    """Return the multiples of 256 that bring values within 2^±128, so that their squares stay in range."""
    return (np.frexp(largest)[1].astype(np.int64) + 128) // 256 * 256


def identified(pivots: Matrix, residuals: Matrix, mean_weight: Vector) -> Mask:
    """Return which rows keep every collinearity of their system, and so need no coefficient that it dropped.

    The arguments have a column for each row: the diagonal of its system's square, and its residualised regressors.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(((pivots > 0) | (np.abs(residuals) <= 10 * np.sqrt(-pivots / mean_weight))).all(axis=0))
