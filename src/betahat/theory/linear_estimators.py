"""The exact bias and variance of a linear estimator Ay, and the Gauss-Markov theorem."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.errors import DataError
from betahat.estimate.sparse import Sparse
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.columns import Column
from betahat.linalg.combine import combine
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.lengths import unit_rows
from betahat.models.output import table
from betahat.report.listing import listing
from betahat.theory.regressors import Regressors

_CLOSE = 1e-8  # leaves room for an A that was computed in float64


@dataclass(frozen=True, eq=False, repr=False)
class Risk:
    """`squared_bias`, `variance` and `mse` are sums over the coefficients, and `tidy()` has each one's own."""

    terms: tuple[str, ...]
    bias: Vector
    """E[Ay] - b = (AX - I)b."""
    covariance: Matrix
    """Var[Ay] = A diag(σ²) A'."""
    _pandas: bool

    @property
    def squared_bias(self) -> float:
        """The squared length of the bias."""
        return float(self.bias @ self.bias)

    @property
    def variance(self) -> float:
        """The sum of the coefficients' variances."""
        return float(self.covariance.trace())

    @property
    def mse(self) -> float:
        """E|Ay - b|²: squared bias plus variance."""
        return self.squared_bias + self.variance

    def _columns(self) -> dict[str, Any]:
        bias, variance = self.bias.copy(), self.covariance.diagonal().copy()
        return {"term": list(self.terms), "bias": bias, "variance": variance, "mse": bias**2 + variance}

    def tidy(self) -> Any:
        """Return `term, bias, variance, mse`."""
        return table(self._columns(), self._pandas)

    def __repr__(self) -> str:
        total = f"In total: squared bias {self.squared_bias:.5g} + variance {self.variance:.5g} = MSE {self.mse:.5g}."
        return listing("Exact risk of a linear estimator", self._columns(), total)


def risk(A: Any, X: Any, beta: Any, sigma: Any = 1.0) -> Risk:
    """Return the bias, variance and mean squared error of the estimator Ay, when y = X beta + e.

    Args:
        A: A row for each coefficient and a column for each observation: an array, `fit.pinv` or "ols".
        X: The regressors, with a column of ones if there is an intercept; or a fit, for its `design_matrix()`.
        beta: The true coefficients.
        sigma: The standard deviation of the uncorrelated errors: one number, or one for each row.
    """
    regressors = Regressors.of(X)
    weights, truth = regressors.estimator(A), regressors.truth(beta)
    mean = combine(list(regressors.columns), len(regressors.matrix), DoubleDouble.of(truth[None]))[0]
    bias = _applied(weights, [mean])[:, 0] - truth
    return Risk(regressors.names, bias.high, _gram(weights * regressors.deviations(sigma)), regressors.pandas)


def _applied(weights: Matrix, columns: Sequence[Column]) -> DoubleDouble:
    """Return an estimator's estimates from each of these responses."""
    rows = weights.shape[1]
    return Sparse.dense(list(np.ascontiguousarray(weights)), rows).cross(Sparse.dense(columns, rows))


def _gram(rows: Matrix) -> Matrix:
    return rows @ rows.T


@dataclass(frozen=True, eq=False, repr=False)
class GaussMarkov:
    """A linear estimator beside least squares. If it is unbiased, `covariance = ols_covariance + excess`."""

    terms: tuple[str, ...]
    unbiased: bool
    """Whether AX = I, to 8 digits with X's columns at unit length."""
    is_ols: bool
    """Whether A = X⁺, to 8 digits of each row."""
    covariance: Matrix
    ols_covariance: Matrix
    excess: Matrix
    """σ²(A - X⁺)(A - X⁺)', which is positive semi-definite, and zero only for least squares itself."""
    _pandas: bool

    def _columns(self) -> dict[str, Any]:
        matrices = {"variance": self.covariance, "ols_variance": self.ols_covariance, "excess": self.excess}
        return {"term": list(self.terms)} | {name: each.diagonal().copy() for name, each in matrices.items()}

    def tidy(self) -> Any:
        """Return `term, variance, ols_variance, excess`."""
        return table(self._columns(), self._pandas)

    def __repr__(self) -> str:
        if self.is_ols:
            verdict = "A is least squares itself: unbiased, with no excess variance."
        elif self.unbiased:
            verdict = "AX = I, so A is unbiased, and its variance is that of least squares plus the excess."
        else:
            verdict = (
                "AX is not I, so A is biased. The theorem does not cover it, and the excess is only the variance "
                "of its difference from least squares. Compare mean squared errors, with risk."
            )
        return listing("Gauss-Markov comparison with least squares", self._columns(), verdict)


def gauss_markov(A: Any, X: Any, sigma: float = 1.0) -> GaussMarkov:
    """Say whether the estimator Ay is unbiased, and how much more it varies than least squares.

    The arguments are those of `risk`, but all errors have one standard deviation.
    """
    regressors = Regressors.of(X)
    weights, deviations = regressors.estimator(A), regressors.deviations(sigma)
    if np.ptp(deviations):
        raise DataError("The Gauss-Markov theorem needs errors of equal variance. For unequal ones, use risk.")
    best, lengths = regressors.pinv, unit_rows(regressors.columns)[1]
    defect = (_applied(weights, list(regressors.columns)) - np.eye(len(best))).high / lengths
    sizes = unit_rows(best)[1]
    # Rounding X⁺ itself leaves a defect in proportion to its rows, which are long if X is ill-conditioned.
    unbiased = bool((np.abs(defect) <= (_CLOSE / lengths + 1e-14 * sizes)[:, None]).all())
    is_ols = unbiased and bool((unit_rows(weights - best)[1] <= _CLOSE * sizes).all())
    own, least, excess = (_gram(each * deviations) for each in (weights, best, weights - best))
    return GaussMarkov(regressors.names, unbiased, is_ols, own, least, excess, regressors.pandas)
