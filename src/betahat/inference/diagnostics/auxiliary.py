"""Tests by an auxiliary regression: of the squared residuals on the regressors, and of the residuals on powers.

An auxiliary regression absorbs the same fixed effects as the model. Its columns are [1, regressors, target].
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.estimate.absorbed import Absorbed
from betahat.estimate.by_level import sparse_dummies
from betahat.estimate.combination import Combination
from betahat.estimate.passes import is_trusted
from betahat.estimate.scoring import Chunk, predictions
from betahat.estimate.solution import Roles, Solution, least_squares
from betahat.estimate.sparse import Sparse
from betahat.inference.diagnostics.finding import Finding, chi_squared, missing
from betahat.inference.questions.wald import f_tail
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.cholesky import Cholesky, cholesky
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.gram import cross_products
from betahat.sources.base import Sums

WHITE_LIMIT = 25
"""The most regressors for White's test, whose time grows with their fourth power."""
MAX_LEVEL_SUMS = 20_000_000
"""The most absorbed levels times columns for White's test."""


class AuxiliarySums:
    """One batch's cross-products of some columns, and their sums in each absorbed level."""

    def __init__(self, size: int, absorbed: Absorbed) -> None:
        self.products = DoubleDouble.zeros((size, size))
        self.sums = absorbed.sums(size)

    def add(self, chunk: Chunk, columns: Sequence[Vector], weights: Vector | None) -> None:
        """Add rows, whose first column is a constant that is not given."""
        self.products += cross_products([None, *columns], chunk.size, weights)
        self.sums.add(chunk.points.dummies, [None, *columns], weights)

    def total(self) -> Sums:
        """Return the cross-products, and then the sums by level."""
        return Sums((self.products, *self.sums.total()))


def sparse_sums(chunk: Chunk, columns: Sparse, absorbed: Absorbed, weights: Vector | None) -> Sums:
    """Return the total of an `AuxiliarySums`, for columns whose dummies are not written out."""
    effects = sparse_dummies(chunk.points.dummies, absorbed.set_sizes)
    return Sums(each.cross(columns, weights) for each in (columns, *effects))


@dataclass(frozen=True, eq=False)
class AuxiliaryRegressors:
    """The exogenous columns but the intercept, recombined to be uncorrelated and of variance 1.

    The tests depend only on their span, and in this form their products lose no digits.
    """

    combination: Combination
    columns: Indices
    """The layout's columns that they are made of."""
    rounding: float
    """The share of such a column, or of a product of two, that may be rounding."""
    trusted: bool
    """Whether the cross-products of the layout's columns would serve as well."""

    @staticmethod
    def of(solution: Solution) -> "AuxiliaryRegressors":
        """Return those of a solution: with instruments, the first stages' columns."""
        system = solution.system
        columns = solution.kept if solution.instruments is None else solution.instruments
        if not system.absorbed.spans_constant and not (solution.has_intercept and solution.instruments is None):
            solution = least_squares(system, Roles(np.union1d([0], columns), solution.roles.response))
        elif solution.instruments is not None:
            solution = least_squares(system, Roles(columns, solution.roles.response))
        basis = solution.basis[int(solution.has_intercept) :]
        weights = basis * math.sqrt(system.total_weight)
        weights[:, 0] = weights[:, 0] - weights @ system.raw[0] / system.raw[0, 0]
        # The fixed effects stay in, because it is the products of the columns as they stand that are wanted.
        combination = Combination.of(
            replace(system, absorbed=Absorbed()), weights, precise=solution.amplification > 100
        )
        rounding = float((np.abs(basis.high) @ system.noise).max(initial=0.0))
        columns = solution.kept[int(solution.has_intercept) :]
        return AuxiliaryRegressors(combination, columns, min(max(rounding, 1e-11), 1e-6), is_trusted(solution))

    @property
    def count(self) -> int:
        """The number of them."""
        return len(self.columns)

    def __call__(self, chunk: Chunk) -> Matrix:
        return self.combination(chunk.points)


def products_of(columns: Matrix) -> list[Vector]:
    """Return the product of every two columns, squares included."""
    return [product for j, column in enumerate(columns) for product in column * columns[j:]]


def past_whites_limit(count: int, levels: int) -> str:
    """Say why White's test is not made with this many regressors and absorbed levels, if it is not."""
    columns = count * (count + 3) // 2
    if count > WHITE_LIMIT:
        return f"It is limited to {WHITE_LIMIT} regressors; these {count:,} would need {columns:,} auxiliary columns."
    if levels * columns > MAX_LEVEL_SUMS:
        return f"Its {columns} columns times {levels:,} absorbed levels are past the limit of {MAX_LEVEL_SUMS:,}."
    return ""


@dataclass(frozen=True, eq=False)
class Auxiliary:
    """The cross-products of an auxiliary regression, less the fixed effects."""

    products: DoubleDouble
    noise: Vector
    absorbed: int
    """The parameters that the fixed effects take, or 0."""

    @staticmethod
    def of(total: Sums, absorbed: Absorbed, rounding: float, floor: float, own: Vector) -> "Auxiliary":
        """A column's noise is `rounding` of its length, or of `floor` times the constant's if that is more.

        Regressors that are as they stand in the model have their `own` shares of their lengths instead.
        """
        products, *sums = total
        lengths = np.sqrt(products.high.diagonal())
        noise = rounding * np.maximum(lengths, floor * lengths[0])
        noise[1 : 1 + len(own)] = own * lengths[1 : 1 + len(own)]
        if not absorbed:
            return Auxiliary(products, noise, 0)
        sums = [each.each(np.ascontiguousarray) for each in sums]
        return Auxiliary(absorbed.project(products, sums), noise, absorbed.rank)

    def regress(self, columns: range) -> Cholesky:
        """Regress the last column on some others."""
        chosen = np.array([*columns, -1])
        return cholesky(self.products[np.ix_(chosen, chosen)], self.noise[chosen], len(columns))


def equal_variance(auxiliary: Auxiliary, count: int, nobs: int) -> Finding:
    """Return Koenker's n R² of the squared residuals on `count` columns; with fixed effects, within their levels."""
    solved = auxiliary.regress(range(1 + count))
    df, rows = int(solved.kept[1:].sum()), nobs - auxiliary.absorbed
    explained = float(np.sum(solved.factor.high[1:-1, -1][solved.kept[1:-1]] ** 2))
    total = explained + max(0.0, solved.factor.high[-1, -1])
    if not df:
        return missing("The model has no regressor for the variance to depend on.")
    if df + solved.kept[0] >= rows:
        return missing("There are too few rows for its auxiliary regression.")
    if total <= auxiliary.noise[-1] ** 2:
        return missing(f"The residuals are all of one size{' within each absorbed level' * bool(auxiliary.absorbed)}.")
    return chi_squared(rows * explained / total, df)


@dataclass(frozen=True, eq=False)
class Powers:
    """Two columns that, beside the regressors, span the squares and cubes of the fitted values f.

    With d the fitted values centred and scaled, they are d² and d³, or f d and f d² if the model has no constant.
    Powers of f itself would be collinear to rounding wherever f has a large offset.
    """

    fitted: Combination
    centre: float
    spread: float
    constant: bool

    @staticmethod
    def of(solution: Solution) -> "Powers":
        """Prepare those of a solution."""
        system, response, exponent = solution.system, solution.roles.response, solution.response_exponent
        mean = system.raw[0, response] / system.raw[0, 0]
        variance = float((system.raw[response, response] / system.raw[0, 0] - mean * mean).high)
        spread = math.sqrt(max(variance, solution.residual_squares / system.total_weight))
        centre = float(system.scaling.values(mean, response).high)
        return Powers(predictions(solution), centre, math.ldexp(spread, exponent), solution.spans_constant)

    def __call__(self, chunk: Chunk) -> list[Vector]:
        fitted = self.fitted.exactly(chunk.points)[0]
        centred = (fitted.high - self.centre + fitted.low) / self.spread
        square = centred * (centred if self.constant else fitted.high / self.spread)
        return [square, square * centred]


def added_powers(auxiliary: Auxiliary, df_resid: int) -> Finding:
    """Return Ramsey's F test of the two columns before the last, given the model's own, which follow the constant."""
    solved = auxiliary.regress(range(1, len(auxiliary.products) - 1))
    added = solved.kept[-3:-1]
    if not (df := int(added.sum())):
        return missing("Powers of the fitted values add nothing that the model does not already hold.")
    if df >= df_resid:
        return missing("There are too few rows to add powers of the fitted values.")
    explained = float(np.sum(solved.factor.high[-3:-1, -1][added] ** 2))
    statistic = math.inf if solved.explained[-1] else explained / df / (solved.factor.high[-1, -1] / (df_resid - df))
    return Finding(float(statistic), float(df), f_tail(statistic, df, df_resid - df))
