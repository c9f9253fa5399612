"""Wald tests, on orthonormal directions of θ so that ill-conditioning cannot reach them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from betahat.estimate.solution import Solution
from betahat.inference.sandwich.covariance import Covariance
from betahat.inference.subspaces import hides_constant, slope_directions
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.cholesky import cholesky
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import p_equals

_SINGULAR = 1e-9  # a standard deviation, as a share of the covariance's largest


@dataclass(frozen=True, slots=True, repr=False)
class WaldTest:
    """An F test of `df` restrictions. `note` says why its statistic is missing, or how else its p-value was found."""

    hypothesis: str
    statistic: float
    df: int
    df_denominator: float
    p_value: float
    note: str = ""

    def __repr__(self) -> str:
        result = f"F({self.df}, {round(self.df_denominator, 1):.15g}) = {self.statistic:.6g}"
        return f"Wald test of {self.hypothesis}: {result}, {p_equals(self.p_value)}\n{self.note}".strip()


def wald(covariance: Covariance, units: Matrix, distances: Vector, hypothesis: str = "") -> WaldTest:
    """Test that θ, along orthonormal directions, differs from what is supposed by no more than chance."""
    count, df = len(units), float(covariance.df)

    def missing(reason: str) -> WaldTest:
        return WaldTest(hypothesis, math.nan, count, df, math.nan, reason)

    if not count or math.isnan(covariance.scale):
        return missing("There is nothing to test." if not count else "The fit has no residual degrees of freedom.")
    if covariance.is_untestable(units):
        return missing(
            "Over a tenth of the variance of something that it tests rests on a single row or cluster, whose error "
            "the residuals cannot show."
        )
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        distances = distances / covariance.scale
        if covariance.root is not None and covariance.scale:
            _, deviations, axes = np.linalg.svd(covariance.root @ units.T, full_matrices=False)
            rank = np.count_nonzero(deviations > _SINGULAR * np.abs(covariance.root).max(initial=0.0))
            if rank < count:
                return missing(f"The covariance has rank {rank} along the {count} restrictions, too low to test them.")
            distances = axes @ distances / deviations
        statistic = float(distances @ distances) / count
    if covariance.satterthwaite is None:
        return WaldTest(hypothesis, statistic, count, df, f_tail(statistic, count, df))
    df = covariance.satterthwaite.joint(units)
    if math.isnan(df):
        return WaldTest(hypothesis, statistic, count, df, math.nan, covariance.satterthwaite.why_unknown)
    if (left := df - count + 1) <= 0:
        note = f"{df:.3g} degrees of freedom are too few to give {count} restrictions a p-value."
        return WaldTest(hypothesis, statistic, count, df, math.nan, note)
    note = "Its p-value is from Hotelling's T-squared distribution." if count > 1 else ""
    return WaldTest(hypothesis, statistic, count, df, f_tail(statistic * left / df, count, left), note)


def f_tail(statistic: float, df: float, df_denominator: float) -> float:
    """Return the chance that an F variable exceeds the statistic."""
    return float(special.fdtrc(df, df_denominator, statistic))


def orthonormal(directions: DoubleDouble, distances: DoubleDouble) -> tuple[Matrix, Vector]:
    """Return independent directions after Gram-Schmidt, and the same combinations of the distances along them."""
    exponents = -np.frexp(np.abs(directions.high).max(axis=1, initial=0.0))[1]
    directions, distances = directions.scaled(exponents[:, None]), distances.scaled(exponents)
    products = directions @ directions.T
    # The rows of R⁻¹ can be as nearly parallel as the columns of X, which is within what the fit kept.
    found = cholesky(products, 1e-16 * np.sqrt(products.high.diagonal()))
    combinations = found.combinations[found.kept]
    return (combinations @ directions).high, (combinations @ distances).high


def trailing(solution: Solution, covariance: Covariance, first: int, hypothesis: str = "") -> WaldTest:
    """Test that the coefficients from `first` on are zero, which holds exactly if those coordinates are."""
    return wald(covariance, np.eye(len(solution.kept))[first:], solution.coordinates[first:], hypothesis)


def all_slopes(solution: Solution, covariance: Covariance) -> WaldTest:
    """Test that the regressors add nothing to the constant or the fixed effects, if there are any."""
    if not hides_constant(solution):
        return trailing(solution, covariance, int(solution.has_intercept), "all slopes")
    constant = solution.basis @ solution.system.raw[:, 0]
    centred = solution.projections - constant * ((constant @ solution.projections) / (constant @ constant))
    units = slope_directions(solution)
    return wald(covariance, units, np.ldexp(units @ centred.high, solution.response_exponent), "all slopes")
