"""Tests for correlation between the residuals of consecutive rows.

Here Q has orthonormal columns that span the model, u is the residuals, and A = Δ'Δ takes first differences twice.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from betahat.inference.diagnostics.finding import Finding, chi_squared, missing
from betahat.linalg.arrays import Matrix, Vector

EXACT_ROWS = 1_000
"""Up to this many rows the Durbin-Watson p-value is exact. Its time grows with their cube."""


@dataclass(frozen=True, slots=True, eq=False)
class NeighbourSums:
    """Sums over neighbouring rows of V = [Q u], and the rows at both ends, by which two runs join.

    With l the lagged u, `sums` is [V'AV, V'l] above a row that starts with l'l and Σ Δqₜ·Δqₜ₊₁.
    """

    sums: Matrix
    head: Matrix
    tail: Matrix
    edge: int
    """How many rows to keep at each end: two, or all."""

    @staticmethod
    def of(values: Matrix, edge: int) -> "NeighbourSums":
        """`values` is V': a column for each row of the data."""
        return NeighbourSums(_neighbourly(values), values[:, :edge].copy(), values[:, -edge:].copy(), edge)

    def __add__(self, later: "NeighbourSums") -> "NeighbourSums":
        before, after = self.tail[:, -2:], later.head[:, :2]
        across = _neighbourly(np.hstack([before, after])) - _neighbourly(before) - _neighbourly(after)
        head, tail = np.hstack([self.head, later.head]), np.hstack([self.tail, later.tail])
        return NeighbourSums(self.sums + later.sums + across, head[:, : self.edge], tail[:, -self.edge :], self.edge)


def _neighbourly(values: Matrix) -> Matrix:
    size, steps, lagged = len(values), np.diff(values), values[-1, :-1]
    sums = np.zeros((size + 1, size + 1))
    sums[:size, :size] = steps @ steps.T
    sums[:size, size] = np.einsum("ji,i", values[:, 1:], lagged)
    sums[size, 0] = np.einsum("i,i", lagged, lagged)
    sums[size, 1] = np.einsum("ji,ji", steps[:-1, 1:], steps[:-1, :-1])
    return sums


def breusch_godfrey(run: NeighbourSums, nobs: int, df: int) -> Finding:
    """Return n R² of u on the regressors and its own lag, the first lag being 0. u'u is `df`."""
    along, covariance, squares = run.sums[:-2, -1], run.sums[-2, -1], run.sums[-1, 0]
    if df < 2 or (own := squares - along @ along) <= 1e-12 * df:
        return missing("The lagged residuals add nothing to the regressors, or there are too few rows.")
    return chi_squared(float(nobs * covariance**2 / own / df), 1)


def statistic_of(run: NeighbourSums, df: int) -> float:
    """Return the Durbin-Watson statistic. The residuals are in units of σ, so their squares sum to `df`."""
    return float(run.sums[-2, -2] / df)


def durbin_watson(run: NeighbourSums, nobs: int, df: int) -> Finding:
    """Return d = u'Au / u'u, and the chance of one as low from independent normal errors."""
    statistic = statistic_of(run, df)
    if df < 2:
        return Finding(statistic, why_missing="With one residual degree of freedom it depends on the design alone.")
    if run.edge >= nobs:
        return Finding(statistic, p_value=chance_negative(_spectrum(run.head[:-1], df) - statistic))
    # Durbin and Watson's approximation: a beta distribution on [0, 4] with d's exact mean and variance.
    inner = run.sums[:-2, :-2]
    trace = 2 * (nobs - 1) - np.trace(inner)
    trace_of_square = 2 * (3 * nobs - 4) - 4 * (np.trace(inner) - run.sums[-1, 1]) + np.sum(inner**2)
    mean = trace / df
    size = mean * (4 - mean) / (2 * (trace_of_square - trace * mean) / (df * (df + 2))) - 1
    return Finding(statistic, p_value=float(special.betainc(size * mean / 4, size * (1 - mean / 4), statistic / 4)))


def _spectrum(q: Matrix, df: int) -> Vector:
    """Return the eigenvalues of A on the residuals' space, from those of Δ (I - QQ') Δ'."""
    steps = np.diff(q)
    size = steps.shape[1]
    values = np.linalg.eigvalsh(2 * np.eye(size) - np.eye(size, k=-1) - steps.T @ steps)  # it reads the lower half
    return np.append(0.0, values)[-df:]


def chance_negative(weights: Vector) -> float:
    """Return P(Σ wᵢ zᵢ² ≤ 0) for standard normal z, to full relative accuracy however small it is.

    That is the integral of -M(s) / (2πi s) up any line with Re s < 0, M being the moment generating function. On the
    line through the saddle point nothing cancels.
    """
    if weights.min() >= 0 or weights.max() <= 0:
        return float(weights.max() <= 0)
    low, high = 0.5 / weights.min(), 0.0
    for _ in range(60):
        saddle = (low + high) / 2
        tilted = weights / (1 - 2 * saddle * weights)
        low, high = (saddle, high) if tilted.sum() < 1 / saddle else (low, saddle)
    width, step = (2 * tilted @ tilted + saddle**-2) ** -0.5, 0.1
    nodes = np.arange(step / 2, 10 + 80 / len(weights), step)
    heights = width * np.sinh(nodes)  # the tails now die exponentially, so that equal steps converge at once
    turns = 2 * np.outer(heights, tilted)
    logs = (0.5j * np.arctan(turns) - 0.25 * np.log1p(turns**2)).sum(axis=1)
    integral = step * width * np.sum(np.cosh(nodes) * (-np.exp(logs) / (saddle + 1j * heights)).real) / math.pi
    return min(1.0, float(integral * np.exp(-0.5 * np.log1p(-2 * saddle * weights).sum())))
