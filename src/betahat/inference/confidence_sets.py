"""Confidence sets that need not be one interval, as when a test is inverted."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from betahat.linalg.arrays import Vector

Intervals = list[tuple[float, float]]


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
