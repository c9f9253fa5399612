"""The Anderson-Rubin test, which keeps its size however weak the instruments are, and the set that it accepts.

Under the hypothesis that d's coefficient is b, the instruments explain nothing of y - b d. Write that as u - t v,
where v is d and u is y with d taken out, each rescaled, so that nothing cancels. Its coordinates g along the
instruments are linear in t, and their covariance V is quadratic in t, so three regressions give both for every t.
The Wald statistic g'V⁻¹g equals a critical value c just where det(c V - g g') = 0: a quadratic eigenvalue problem.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from betahat.errors import DataError
from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.inference.confidence_sets import Intervals, accepted, describe_set, singular_at
from betahat.inference.questions.reduced_form import ReducedForm
from betahat.inference.questions.wald import WaldTest, wald
from betahat.inference.sandwich.clustered import positive_root
from betahat.inference.sandwich.covariance import Covariance, covariances
from betahat.inference.sandwich.estimators import Classical
from betahat.inference.student import check_level
from betahat.inference.subspaces import instrument_directions
from betahat.linalg.arrays import Matrix, Vector
from betahat.messages import p_equals

_GRID = np.tan(np.linspace(-math.pi / 2, math.pi / 2, 1003)[1:-1])
_FAR = 1e13  # a root that only rounding keeps from infinity


@dataclass(frozen=True, slots=True, repr=False)
class AndersonRubin:
    """The F test that the coefficient of `term` is zero, and the values that are not rejected at the `level`.

    `intervals` lists pairs (low, high). There may be several, with infinite ends, or none.
    """

    term: str
    statistic: float
    df: int
    df_denominator: float
    p_value: float
    level: float
    intervals: Intervals
    note: str = ""

    def __repr__(self) -> str:
        return (
            f"Anderson-Rubin test of {self.term} = 0: F({self.df}, {round(self.df_denominator, 1):.15g}) = "
            f"{self.statistic:.6g}, {p_equals(self.p_value)}\n"
            f"{100 * self.level:.10g}% confidence set: {describe_set(self.intervals)}\n{self.note}"
        ).strip()


def _variance(solution: Solution) -> float:
    return solution.residual_squares / solution.df_resid if solution.sigma > 0 else 0.0


@dataclass(frozen=True, eq=False)
class _Tests:
    """The test at any t. `terms` holds the coefficients of 1, t and t² in the covariance, and `means` those in θ."""

    like: Covariance
    tested: Matrix
    means: Matrix
    terms: Matrix

    @staticmethod
    def of(form: ReducedForm, found: Sequence[Covariance], solutions: Sequence[Solution], ratio: float) -> "_Tests":
        """Take the covariances of u, v and u + ratio v."""
        first, second, both = (
            _variance(each) * own.meat(len(each.kept)) for each, own in zip(solutions, found, strict=True)
        )
        terms = np.array([first, (first - both) / ratio + ratio * second, second])
        means = np.array([form.u.projections.high, -form.v.projections.high])
        return _Tests(found[2], instrument_directions(form.u), means, terms)

    def __call__(self, t: float) -> WaldTest:
        meat = np.tensordot([1, t, t * t], self.terms, 1)
        if self.like.unrepaired is None:  # then the other coordinates have no bearing
            root = positive_root(self.tested @ meat @ self.tested.T)[0] @ self.tested
        else:
            root = positive_root(meat)[0]
        return wald(replace(self.like, scale=1.0, root=root), self.tested, self.tested @ ([1, t] @ self.means))

    def roots(self, critical: float) -> Vector:
        """Return the t at which the F statistic is about the critical value, were no eigenvalue removed."""
        (a, b), count = self.means @ self.tested.T, len(self.tested)
        squares = np.array([np.outer(a, a), np.outer(a, b) + np.outer(b, a), np.outer(b, b)])
        found = singular_at(critical * count * (self.tested @ self.terms @ self.tested.T) - squares)
        found = found[np.abs(found) < _FAR]
        return np.asarray(found.real[np.abs(found.imag) < 1e-4 * (1 + np.abs(found.real))])


def anderson_rubin(
    solution: Solution, fitted: Covariance, passes: Callable[[str, Sequence[str]], Passes], level: float
) -> AndersonRubin:
    """Return the test at zero and the set, under the fit's covariance. Only a robust one reads the rows."""
    check_level(level)
    form, estimator = ReducedForm.of(solution), fitted.estimator
    reading = None if isinstance(estimator, Classical) else passes("A robust Anderson-Rubin test", estimator.labels)
    ratio = math.sqrt(_variance(form.u) / _variance(form.v)) if _variance(form.u) and _variance(form.v) else 1.0
    solutions = form.u, form.v, form.at(-ratio)
    tests = _Tests.of(form, covariances(estimator, solutions, reading), solutions, ratio)
    test = tests(-form.origin / form.unit)
    if math.isnan(test.p_value):
        raise DataError(
            f"The instruments have no Anderson-Rubin test under {fitted.kind}. {test.note} "
            "Use fewer instruments, or another covariance."
        )
    left = test.df_denominator - (test.df - 1) * (tests.like.satterthwaite is not None)
    roots = tests.roots(float(special.fdtri(test.df, left, level)) * test.df_denominator / left)
    # Removing negative eigenvalues bends the statistic, so that it can cross the critical value elsewhere too.
    guesses = roots if tests.like.unrepaired is None else np.append(roots, _GRID)
    pieces = accepted(lambda t: float(np.nan_to_num(tests(t).p_value, nan=1.0)) - (1 - level), guesses)
    intervals = [(form.origin + form.unit * low, form.origin + form.unit * high) for low, high in pieces]
    note = " ".join(filter(None, [test.note, _reading(intervals)]))
    return AndersonRubin(
        solution.names[-1], test.statistic, test.df, test.df_denominator, test.p_value, level, intervals, note
    )


def _reading(intervals: Intervals) -> str:
    if not intervals:
        return "Every value is rejected: the instruments disagree with one another, so some are not valid."
    is_bounded = math.isfinite(intervals[0][0]) and math.isfinite(intervals[-1][1])
    return "" if is_bounded else "The set is unbounded: at this level the instruments may have no effect at all."
