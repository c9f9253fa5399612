"""The largest of several t statistics: Tukey's distribution for all pairs, and Dunnett's for any correlations.

scipy has both, but as one less the distribution function, which leaves a small p-value no digits.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import special

from betahat.linalg.arrays import Matrix, Vector

Tail = Callable[[float, float], float]
"""P(max |T| > t), given t and the degrees of freedom."""

_DRAWS = 1 << 16
_QUANTILES = 1 << 10


def tukey_tail(means: int) -> Tail:
    """Return the tail for all differences among independent means of equal variance.

    The range of k normals exceeds w with probability k ∫ φ(z) [Φ(z)ᵏ⁻¹ - (Φ(z) - Φ(z - w))ᵏ⁻¹] dz, z being the
    largest. That is averaged over w = √2 t s, with s² a χ² / df. Both integrands are smooth and die away, so the
    trapezoid rule converges geometrically. Its nodes follow their peaks, at z = w / 2 and s² = df / (df + t²).
    """

    def tail(t: float, df: float) -> float:
        spread = (2 * df) ** -0.5  # of log s
        nodes = np.arange(-9 * spread - 40 / df, 9 * spread + 3 / df, min(0.04, 0.4 * spread))
        logs = nodes - np.log1p(t * t / df) / 2
        weights, total = (np.exp(df * (x - np.expm1(2 * x) / 2)) for x in (logs, nodes))
        w = np.sqrt(2) * t * np.exp(logs)[:, None]
        z = w / 2 + np.arange(-72, 73) / 8
        below = special.ndtr(z)
        with np.errstate(divide="ignore"):
            beyond = -np.expm1((means - 1) * np.log1p(-np.minimum(special.ndtr(z - w) / below, 1.0)))
        ranges = means * (np.exp(-z * z / 2) * below ** (means - 1) * beyond).sum(axis=1) / (8 * np.sqrt(2 * np.pi))
        return min(1.0, float(weights @ ranges / total.sum()))

    return tail


def dunnett_tail(correlations: Matrix) -> Tail:
    """Return the tail for t statistics with these correlations, to about three significant digits at any size.

    If S of the m statistics exceed t, then P(S > 0) = Σⱼ P(|Tⱼ| > t) E[1 / S given |Tⱼ| > t]. As 1 / S lies
    between 1 / m and 1, averaging it over fixed quasi-random points keeps the relative error small. Given Tⱼ = u,
    the others are u Rⱼ plus a multivariate t on df + 1 degrees, with scale (df + u²) / (df + 1) · (R - Rⱼ Rⱼ').
    """
    from scipy.stats import qmc  # slow to import

    count = len(correlations)
    values, axes = np.linalg.eigh(correlations)
    root = axes * np.sqrt(np.maximum(values, 0.0)) @ axes.T
    points = qmc.Sobol(count + 3, seed=0).random(_DRAWS >> max(0, (count // 64).bit_length()))
    given, (tails, scales) = (points[:, 0] * count).astype(np.int64), (points[:, 1:3].T * _QUANTILES).astype(np.int64)
    normal, shares = special.ndtri(np.clip(points[:, 3:], 1e-12, None)) @ root, correlations[given]
    normal -= shares * normal[np.arange(len(given)), given, None]
    middles = (np.arange(_QUANTILES) + 0.5) / _QUANTILES

    @lru_cache(maxsize=1)
    def squares(df: float) -> Vector:
        return np.asarray(special.chdtri(df + 1, middles)[scales])

    def tail(t: float, df: float) -> float:
        if (single := float(special.stdtr(df, -t))) < 1e-290:
            return 2 * count * single
        u = -special.stdtrit(df, single * middles)[tails]
        others = shares * u[:, None] + normal * np.sqrt((df + u * u) / squares(df))[:, None]
        exceeding = np.maximum(np.count_nonzero(np.abs(others) > t, axis=1), 1)
        return min(1.0, 2 * count * single * float(np.mean(1 / exceeding)))

    return tail


def simultaneous_critical_value(tail: Tail, tests: int, df: float, level: float) -> float:
    """Return the t whose tail is 1 - level. It lies between that of one test and Bonferroni's."""
    from scipy.optimize import brentq

    low, high = -special.stdtrit(df, (1 - level) / np.array([2, 2 * tests]))
    return float(brentq(lambda t: np.log(tail(t, df) / (1 - level)), 0.999 * low, 1.001 * high, xtol=1e-11))
