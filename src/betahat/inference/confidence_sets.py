"""Confidence sets that need not be one interval, as when a test is inverted."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from betahat.linalg.arrays import Matrix, Vector

Intervals = list[tuple[float, float]]

_SHIFT = 0.3109  # a value of t that is special to no problem


@np.errstate(divide="ignore", invalid="ignore")
def singular_at(powers: Matrix) -> NDArray[np.complex128]:
    """Return the t at which A + tB + t²C is singular, given A, B and C or stacks of them. Some may not be finite.

    C may be singular itself, so the eigenvalues sought are 1 / (t - s), for an s at which the sum is not.
    """
    (constant, linear, square), s = powers, _SHIFT
    size = constant.shape[-1]
    companion = np.zeros((*constant.shape[:-2], 2 * size, 2 * size))
    companion[..., :size, size:] = np.eye(size)
    rates = np.concatenate([square, linear + 2 * s * square], axis=-1)
    companion[..., size:, :] = -np.linalg.solve(constant + s * (linear + s * square), rates)
    return np.asarray(s + 1 / np.linalg.eigvals(companion))


def accepted(margin: Callable[[float], float], guesses: Vector) -> Intervals:
    """Return the intervals in which a function is not negative, given a guess near each change of its sign."""
    from scipy.optimize import brentq

    marks = np.unique(np.append(guesses, 0.0))
    probes = np.sort([2 * marks[0] - 1, *marks, *(marks[1:] + marks[:-1]) / 2, 2 * marks[-1] + 1])
    inside = [margin(t) >= 0 for t in probes]
    changes = [
        pair for pair, (first, second) in zip(pairwise(probes), pairwise(inside), strict=True) if first != second
    ]
    ends = [float(brentq(margin, *pair, xtol=1e-15, maxiter=500)) for pair in changes]
    ends = [-math.inf] * inside[0] + ends + [math.inf] * inside[-1]
    return list(zip(ends[::2], ends[1::2], strict=True))


def describe_set(intervals: Intervals) -> str:
    """Return a set of intervals in words."""
    pieces = (f"{'[('[math.isinf(low)]}{low:.6g}, {high:.6g}{'])'[math.isinf(high)]}" for low, high in intervals)
    return " and ".join(pieces) or "empty"
