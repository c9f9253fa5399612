"""Preconditioned conjugate gradients on a panel, in float64."""

from collections.abc import Callable

import numpy as np

from betahat.absorb.reduced_system import PANEL
from betahat.frozen import frozen
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.columns import aligned
from betahat.linalg.compensated import multiply_add
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel
from betahat.linalg.threads import spans, together
from betahat.linalg.vectors import fma, load_quad, store

Operator = Callable[[Matrix], Matrix]

_STRETCH = 1 << 15  # levels that are worth a thread


@frozen
class Attempt:
    """Where some steps of conjugate gradients ended."""

    solution: Matrix
    residual: Matrix
    amplification: Vector
    """An estimate of the squared error of the fitted values over r'Pr, for a preconditioner P."""
    converged: bool
    steps: int


def conjugate_gradients(
    apply: Operator, precondition: Operator, right: Matrix, goal: Vector, gain: float, patience: int, most: int
) -> Attempt:
    """Iterate until each column's squared error is under `goal`, or its residual has shrunk by `gain`.

    Give up once the recent rate says that more than `patience` steps remain, or after that many or `most`.
    """
    x, residual, direction = aligned(*right.shape), aligned(len(right), PANEL, np.empty), precondition(right)
    residual[:] = right
    history = [dots(residual, direction)]
    length, amplification = history[0], np.ones(len(goal))
    active = history[0] > goal
    while active.any() and len(history) <= most:
        image = apply(direction)
        curvature = dots(direction, image)
        if not (curvature[active] > 0).all():  # only rounding is left
            break
        step = _ratio(history[-1], curvature, active)
        # The direction's Rayleigh quotient bounds the least eigenvalue, and soon comes near it.
        amplification = np.maximum(amplification, _ratio(length, curvature, active))
        _in_stretches(_advance, step, direction, image, x, residual)
        corrected = precondition(residual)
        history.append(dots(residual, corrected))
        enough = np.maximum(goal / amplification, gain**2 * history[0])
        active &= history[-1] > enough
        if len(history) > max(3, min(15, patience // 12), patience // 40) and active.any():
            span = max(2, len(history) // 3)
            rate = np.log(history[-1 - span][active] / history[-1][active]) / span
            if len(history) > patience or (np.log(history[-1][active] / enough[active]) > patience * rate).any():
                break
        turn = _ratio(history[-1], history[-2], active)
        length = history[-1] + turn**2 * length
        _in_stretches(_turn, turn, corrected, direction)
    return Attempt(x, residual, amplification, not active.any(), len(history) - 1)


def _ratio(top: Vector, bottom: Vector, wanted: np.ndarray) -> Vector:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=wanted)


def dots(a: Matrix, b: Matrix) -> Vector:
    """Return the inner product of each column of one panel with that of another."""
    out = np.zeros(a.shape[1])
    _dots(a, b, out)
    return out


@kernel(writes="out")
def _dots(a: Matrix, b: Matrix, out: Vector) -> None:
    """Alternate rows have totals of their own, or each would wait for the last."""
    even = odd = load_quad(out, 0, 0)
    for at in range(0, a.size, 4):
        even, odd = odd, fma(load_quad(a, at, 0), load_quad(b, at, 0), even)
    store(out, 0, fma(even, 1.0, odd))


def dots_exactly(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """As `dots`, in double-double."""
    out = DoubleDouble.zeros(a.shape[1])
    _dots_exactly(a.high, a.low, b.high, b.low, out.high, out.low)
    return out


@kernel(writes="high low")
def _dots_exactly(a: Matrix, a_low: Matrix, b: Matrix, b_low: Matrix, high: Vector, low: Vector) -> None:
    total = load_quad(high, 0, 0), load_quad(low, 0, 0)
    for at in range(0, a.size, 4):
        left, right = (load_quad(a, at, 0), load_quad(a_low, at, 0)), (load_quad(b, at, 0), load_quad(b_low, at, 0))
        total = multiply_add(*left, *right, *total)
    store(high, 0, total[0])
    store(low, 0, total[1])


def _in_stretches(update: Callable[..., None], factors: Vector, *panels: Matrix) -> None:
    together(lambda levels: update(factors, *(each[levels] for each in panels)), spans(len(panels[0]), _STRETCH))


@kernel(writes="x residual")
def _advance(step: Vector, direction: Matrix, image: Matrix, x: Matrix, residual: Matrix) -> None:
    forward = load_quad(step, 0, 0)
    back = fma(forward, -1.0, 0.0)
    for at in range(0, x.size, 4):
        store(x, at, fma(forward, load_quad(direction, at, 0), load_quad(x, at, 0)))
        store(residual, at, fma(back, load_quad(image, at, 0), load_quad(residual, at, 0)))


@kernel(writes="direction")
def _turn(turn: Vector, corrected: Matrix, direction: Matrix) -> None:
    for at in range(0, direction.size, 4):
        store(direction, at, fma(load_quad(turn, 0, 0), load_quad(direction, at, 0), load_quad(corrected, at, 0)))
