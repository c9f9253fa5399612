"""The bootstrap's p-value as a function of the hypothesis t, which is a step function and is found exactly.

A draw's estimate n is linear in t and its variance V quadratic. Its Wald statistic n'V⁻¹n equals the observed one
just where the determinant of [[V, 0, n], [0, -V₀, n₀], [n', n₀', 0]] is zero. With one restriction that is the
quartic n²V₀ - n₀²V. Between two roots a draw either exceeds the observed statistic throughout, or nowhere.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.inference.confidence_sets import Intervals, singular_at
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.linalg.jit import kernel, subroutine

_FAR = 1e9  # beyond which a root is the work of rounding, since t counts in standard errors
_TIED = 1e-9  # a relative difference of statistics that are equal in exact arithmetic
_FLOOR = 1e-13  # of the observed variance, added to each draw's so that 0 / 0 is 0
_ANYWHERE = np.array([[-0.7701], [0.3109], [1.9013]])  # values of t that are special to no problem


class Statistics(NamedTuple):
    """The coefficients of the powers of t in n and in V. The last axis is that of the draws."""

    means: Matrix
    terms: Matrix

    @staticmethod
    def joined(parts: Sequence["Statistics"]) -> "Statistics":
        """Return the draws of one after those of another."""
        return Statistics(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))

    def at(self, t: Matrix) -> tuple[Matrix, Matrix]:
        """Return n and V at some rows of values, which have one column or one for each draw."""
        means, terms = self.means[..., None, :], self.terms[..., None, :]
        return means[0] + t * means[1], terms[0] + t * (terms[1] + t * terms[2])

    @np.errstate(all="ignore")
    def wald(self, t: Matrix) -> Matrix:
        """Return n'V⁻¹n. It is infinite where V is not positive, as several ways of clustering can leave it."""
        n, v = self.at(t)
        total, positive = np.zeros(n.shape[1:]), True
        for j in range(len(n)):
            total, positive, factors = total + n[j] ** 2 / v[j, j], positive & (v[j, j] > 0), v[j + 1 :, j] / v[j, j]
            n[j + 1 :] -= factors * n[j]
            v[j + 1 :, j + 1 :] -= factors[:, None] * v[j, j + 1 :]
        return np.where(positive, total, np.inf)

    def floored(self, observed: "Statistics") -> "Statistics":
        """Return them with variances that rounding cannot take to zero."""
        return Statistics(self.means, self.terms + _FLOOR * observed.terms)


def exceeds(drawn: Matrix, observed: Matrix) -> Mask:
    """Compare Wald statistics. Ties do not count, and a value that the sample cannot test is not rejected."""
    return np.asarray((drawn > observed * (1 + _TIED) + _FLOOR) | np.isinf(observed))


class Crossings(NamedTuple):
    """How many draws exceed the observed statistic at the far left, and by how much that changes where."""

    first: int
    values: Vector
    changes: Indices

    @staticmethod
    def of(drawn: Statistics, observed: Statistics) -> "Crossings":
        """Return those of some draws."""
        with np.errstate(invalid="ignore"):
            apart = ~(np.abs(drawn.wald(_ANYWHERE) / observed.wald(_ANYWHERE) - 1) < _TIED).all(axis=0)
        drawn = Statistics(*(each[..., apart] for each in drawn))
        roots = (_quartic_roots if drawn.means.shape[1] == 1 else _bordered_roots)(drawn, observed)
        common = _real_roots(observed.terms)[0]
        common = [-_FAR, *common[common < _FAR], _FAR]
        marks = np.sort(np.hstack([roots, np.tile(common, (len(roots), 1))]), axis=1).T
        stretched = np.arcsinh(marks)
        probes = np.sinh((stretched[1:] + stretched[:-1]) / 2)
        above = exceeds(drawn.wald(probes), observed.wald(probes)).astype(np.int64)
        changes = np.diff(above, axis=0) * (marks[1:-1] < _FAR)
        return Crossings(int(above[0].sum()), marks[1:-1][changes != 0], changes[changes != 0])


class Curve(NamedTuple):
    """A step function: `shares[j]` holds between `edges[j]` and `edges[j + 1]`. The outer edges are infinite."""

    edges: Vector
    shares: Vector

    @staticmethod
    def of(parts: Sequence[Crossings], count: int) -> "Curve":
        """Return the p-value, given the crossings of all the draws."""
        values = np.concatenate([each.values for each in parts])
        order = np.argsort(values)
        changes = np.concatenate([each.changes for each in parts])[order]
        counts = np.cumsum(np.append(sum(each.first for each in parts), changes))
        starts = np.append(-np.inf, values[order])
        # Draws that cross at one value in exact arithmetic must not leave a sliver between them.
        wide = np.diff(starts, append=np.inf) >= 1e-12 * np.abs(starts)
        return Curve(np.append(starts[wide], np.inf), counts[wide] / count)

    def at_least(self, share: float) -> Intervals:
        """Return where it reaches a share, which may have been rounded up, as 1 - 0.95 is."""
        ends = self.edges[np.diff(self.shares >= share * (1 - 1e-12), prepend=False, append=False)].tolist()
        return list(zip(ends[::2], ends[1::2], strict=True))

    def moved(self, origin: float, unit: float) -> "Curve":
        """Return it as a function of origin + unit · t."""
        step = 1 if unit > 0 else -1
        return Curve((origin + unit * self.edges)[::step], self.shares[::step])


def _bordered_roots(drawn: Statistics, observed: Statistics) -> Matrix:
    _, m, count = drawn.means.shape
    bordered = np.zeros((3, 2 * m + 1, 2 * m + 1, count))
    bordered[:, :m, :m], bordered[:, m:-1, m:-1] = drawn.terms, -observed.terms
    bordered[:2, :m, -1] = bordered[:2, -1, :m] = drawn.means
    bordered[:2, m:-1, -1] = bordered[:2, -1, m:-1] = observed.means
    return _real_roots(bordered)


def _real_roots(powers: Matrix) -> Matrix:
    """Return for each draw's A + tB + t²C the real t at which it is singular, padded with `_FAR`."""
    roots = singular_at(np.moveaxis(powers, -1, 1))
    return np.where((np.abs(roots) < _FAR) & (roots.imag == 0), roots.real, _FAR)


def _quartic_roots(drawn: Statistics, observed: Statistics) -> Matrix:
    def product(squared: Statistics, variance: Statistics) -> Matrix:
        (a, b), found = squared.means[:, 0], np.zeros((5, drawn.means.shape[-1]))
        for power, factor in enumerate([a * a, 2 * a * b, b * b]):
            found[power : power + 3] += factor * variance.terms[:, 0, 0]
        return found

    polynomials = np.ascontiguousarray((product(drawn, observed) - product(observed, drawn)).T)
    roots = np.empty((len(polynomials), 4))
    _isolate(polynomials, _FAR, np.zeros((5, 5)), roots)
    return roots


@kernel(writes="derivatives roots")
def _isolate(quartics: Matrix, far: float, derivatives: Matrix, roots: Matrix) -> None:
    """Each derivative is monotone between the roots of the next, so its own are bracketed."""
    for i in range(len(quartics)):
        bound = 0.0  # Fujiwara's, on the roots
        for j in range(5):
            derivatives[4, j] = quartics[i, j]
        for j in range(4):
            reach = 2.01 * abs(quartics[i, j] / quartics[i, 4]) ** (1 / (4 - j))
            bound = max(bound, reach if reach < far else far)
        for degree in range(3, 0, -1):
            for j in range(degree + 1):
                derivatives[degree, j] = (j + 1) * derivatives[degree + 1, j + 1]
        known = 0
        for degree in range(1, 5):
            found, low = 0, -bound
            below = _value(derivatives[degree], low)[0] < 0
            for j in range(known + 1):
                high = roots[i, j] if j < known else bound
                if (_value(derivatives[degree], high)[0] < 0) != below:
                    roots[i, found] = _root(derivatives[degree], low, high, below)
                    found, below = found + 1, not below
                low = high
            known = found
        for j in range(known, 4):
            roots[i, j] = far


@subroutine
def _value(c: Vector, t: float) -> tuple[float, float]:
    """Return a quartic's value and slope."""
    return c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * c[4]))), c[1] + t * (2 * c[2] + t * (3 * c[3] + t * 4 * c[4]))


@subroutine
def _root(polynomial: Vector, low: float, high: float, rising: bool) -> float:
    """Newton's method, which bisects when it would leave the bracket."""
    t = (low + high) / 2
    for _ in range(200):
        value, slope = _value(polynomial, t)
        low, high = (t, high) if (value < 0) == rising else (low, t)
        step = value / slope
        if abs(step) <= 1e-13 * abs(t) or high - low <= 1e-15 * abs(t):
            break
        t = t - step if low < t - step < high else (low + high) / 2
    return t
