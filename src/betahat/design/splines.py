"""B-splines and natural cubic splines, with their derivatives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.linalg.arrays import Vector
from betahat.linalg.columns import Column
from betahat.linalg.combine import combine
from betahat.linalg.doubledouble import DoubleDouble, elementwise


def sortable(x: Column) -> NDArray[Any]:
    """Return numbers that numpy orders exactly: a double-double's parts become those of a complex number."""
    if not isinstance(x, DoubleDouble):
        return x
    return x.high + 1j * np.nan_to_num(x.low) if x.low.any() else x.high


def b_splines(x: Column, breaks: DoubleDouble, degree: int) -> list[Vector]:
    """The Cox-de Boor recurrence. Outside the first and last break there is no basis: NaN."""
    at, knots = sortable(x), np.pad(sortable(breaks), degree, mode="edge")
    # The upper bound belongs to the last interval that has any width.
    interval = np.minimum(np.searchsorted(knots, at, "right"), np.searchsorted(knots, knots[-1])) - 1
    outside = np.where((at >= knots[0]) & (at <= knots[-1]), 0.0, np.nan)
    basis: list[Any] = [(interval == k) + outside for k in range(len(knots) - 1)]
    for order in range(1, degree + 1):
        ramps = [
            _distance(a, at) / _distance(a, b) if b > a else 0.0 for a, b in zip(knots, knots[order:], strict=False)
        ]
        basis = [ramps[k] * basis[k] + (1 - ramps[k + 1]) * basis[k + 1] for k in range(len(basis) - 1)]
    return basis


def _distance(start: Any, end: Any) -> Any:
    """Subtract `sortable` numbers part by part, so that a long offset cancels before anything is rounded."""
    step = end - start
    return step.real + step.imag if np.iscomplexobj(step) else step


def b_spline_rates(x: Column, breaks: DoubleDouble, degree: int, order: int = 1) -> list[Vector]:
    """Return a derivative of each B-spline, which is a difference of two of the next lower degree."""
    if not order:
        return b_splines(x, breaks, degree)
    knots = breaks.each(lambda part: np.pad(part, degree - 1, mode="edge"))
    widths = (knots[degree:] - knots[:-degree]).high
    lower = zip(b_spline_rates(x, breaks, degree - 1, order - 1), widths, strict=True)
    zero = np.zeros(len(x))
    scaled = [spline * (degree / width) if width else zero for spline, width in lower]
    return [before - after for before, after in zip([zero, *scaled], [*scaled, zero], strict=True)]


def natural_splines(x: Column, breaks: DoubleDouble, derivative: bool = False) -> list[Vector]:
    """Return the cubic splines that are zero at the lower bound and straight beyond both, or their derivatives.

    They are the combinations of B-splines without curvature at the bounds. Householder's reflections of those two
    constraints give an orthonormal set of such combinations, and the same one as R's `ns`.
    """
    width = breaks[-1] - breaks[0]
    at, knots = (elementwise("-", x, breaks[0]) / width).high, (breaks - breaks[0]) / width
    inside, bounds = np.clip(at, 0.0, 1.0), np.array([0.0, 1.0])
    knots = DoubleDouble.of(knots.high)
    if derivative:
        basis = [rate / width.high for rate in b_spline_rates(inside, knots, 3)]
    else:
        below, above = np.minimum(at, 0.0), np.maximum(at - 1.0, 0.0)
        pairs = zip(b_splines(inside, knots, 3), b_spline_rates(bounds, knots, 3), strict=True)
        basis = [spline + first * below + last * above for spline, (first, last) in pairs]
    curvatures = np.array(b_spline_rates(bounds, knots, 3, order=2)[1:]) + 0.0  # -0.0 would flip a reflection
    weights = np.linalg.qr(curvatures, mode="complete")[0][:, 2:]
    return list(combine([*basis[1:]], len(at), DoubleDouble.of(weights.T.copy())).high)
