"""Solving the reduced system: float64 iterations, refined and judged by double-double residuals."""

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.absorb.dense_factor import LEVERAGE_LIMIT, Root
from betahat.absorb.iteration import Operator, conjugate_gradients, dots, dots_exactly
from betahat.absorb.preconditioners import Method, Methods
from betahat.absorb.reduced_system import PANEL, ReducedSystem, Redundancy
from betahat.errors import ConvergenceError
from betahat.linalg.arrays import Mask, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.products import matmul

OF_LENGTH, OF_WITHIN = 1e-13, 1e-11
"""The error allowed in a column's fitted values, as shares of its length before and after absorbing.

The first keeps an absorbed *combination* of columns below the threshold for collinearity."""
ABSORBED = 5e-14
"""The share of its length at which a column is gone, and needs no more work."""

MOST_STEPS, MOST_WITH_SLOPES = 20_000, 5_000
"""The steps that one panel may take in all. Those with slopes cost several times as much."""
_ROUNDS = 12
_SOON_DENSE = 1_000  # levels whose dense factor costs too little to be put off
_NEAR_ROUNDING = 1e-14  # past its rounding a singular system diverges, so only a run that is soon given up goes near
_TOO_UNEVEN = 1e10  # the ratio of weights from which only careful methods are tried
_UNEVEN_GAIN = 1e-10  # what the quick methods' rounding allows with uneven weights
# Rounding can drive a solution along a null direction, where no residual shows it, until the effects that cancel in a
# row have no digits left. One whose squares are this many times the column's is thrown away.
_RUNAWAY = 1e18
_NOISE = 1e-29  # the rounding of the sums, as a share of a column's length
_FAILURE = (
    "The fixed effects did not converge: their levels are too weakly connected, or the weights too unequal. "
    "Absorb fewer factors or slopes, use a coarser factor (such as industry^year for firm^year), or leave out the "
    "smallest levels or the rows whose weights are negligible."
)


class Solved(NamedTuple):
    """The solution of S x = b for one panel."""

    x: DoubleDouble
    right: DoubleDouble
    """b + r, for the residual r: x'(b + r) is the sum of squares explained, with an error of second order."""
    steps: list[Matrix]
    """What each round adds to the groups' effects, as `ReducedSystem.apply_exactly` gives it."""


class _Rung(NamedTuple):
    """A method, the steps that it may need before the next is tried, and the most that one run may gain."""

    build: Callable[[], Method]
    patience: int = MOST_STEPS
    gain: float = 1e-8


class Solver:
    """Starts with the cheapest method, and builds a stronger one only when that stalls.

    `held` levels stay at zero. `magnification` is that of the rounding of the levels' totals.
    """

    def __init__(
        self,
        cells: ReducedSystem,
        redundancy: Callable[[], Redundancy],
        held: Mask | None = None,
        magnification: float = 1.0,
    ) -> None:
        self._cells, self._redundancy, self._lock = cells, redundancy, threading.RLock()
        self._free = None if held is None else np.where(held, 0.0, 1.0)[:, None]
        quick = Methods(cells, np.zeros(cells.size, dtype=np.bool_) if held is None else held)
        methods = quick.carefully() if cells.is_uneven else quick
        self._root: Root | None = None
        self._built: dict[int, Method] = {}
        # An error across a very light link leaves a residual smaller by as much, so aim lower if the sums allow.
        self._range = cells.spread if cells.is_uneven else 1.0
        self._noise = _NOISE * max(1.0, magnification / 10)
        self._ladder: list[_Rung] = []
        is_tangled = quick.wide > 1 and cells.slopes is None and not cells.is_uneven and cells.size > _SOON_DENSE
        if cells.spread < _TOO_UNEVEN:
            # Factorising a dense graph takes as long as some hundreds of steps.
            gain = _UNEVEN_GAIN if cells.is_uneven else _NEAR_ROUNDING
            self._ladder += [] if quick.is_sticky else [_Rung(quick.diagonal, 150, gain)]
            self._ladder.append(_Rung(partial(quick.laplacians, roughly=True), 250, gain))
        self._ladder.append(_Rung(methods.laplacians, 300 if methods.wide == 1 else 100, _NEAR_ROUNDING))
        # If the rows barely outnumber the levels, no set's own block helps, and the cheapest steps are the best.
        self._ladder += [_Rung(quick.diagonal, 4_000, _NEAR_ROUNDING)] * is_tangled
        if cells.slopes is not None and cells.size > LEVERAGE_LIMIT:
            self._ladder += [_Rung(methods.by_level, 200), _Rung(methods.sparse, 2_000)]
            if len(cells.intercepts) == len(cells.levels) > 1:
                self._ladder.append(_Rung(methods.pairs))
        elif len(cells.levels) > 1 and cells.size > LEVERAGE_LIMIT:
            self._ladder.append(_Rung(methods.pairs))
        elif len(cells.levels) > 1 or cells.slopes is not None:
            self._ladder += [_Rung(methods.pairs, cells.size // 5, _NEAR_ROUNDING)] * is_tangled
            owner = weakref.proxy(self)  # a cycle would keep the cells in memory
            self._ladder.append(_Rung(lambda: Method(cells.apply, owner.root.solve)))
        self._ladder[-1] = _Rung(self._ladder[-1].build, MOST_STEPS)

    @property
    def root(self) -> Root:
        """A dense factor of the inverse of S."""
        with self._lock:
            self._root = self._root or Root.of(self._cells, self._redundancy())
            return self._root

    def method(self, rung: int) -> Method:
        """Return a rung of the ladder of methods, which is built on first use."""
        with self._lock:
            if rung not in self._built:
                method = self._ladder[rung].build()
                self._built[rung] = method if self._free is None else _restricted(method, self._free)
            return self._built[rung]

    def null_part(self, x: Matrix) -> Matrix:
        """Return what is left of a panel x when the solution y of S y = S x is taken from it."""
        x, image, _ = self._cells.apply_exactly(x)
        unknown = DoubleDouble.of(np.full(PANEL, np.inf))
        return (x - self.solve(image, self._cells.totals @ np.square(x), unknown).x).high

    def solve(self, right: DoubleDouble, squares: Vector, within: DoubleDouble) -> Solved:
        """Solve for a panel of columns, whose sums of squares are `squares`, and `within` the groups."""
        x, rung, amplification, left = DoubleDouble.zeros(right.shape), 0, np.ones(PANEL), within.high
        steps: list[Matrix] = []
        allowed = MOST_STEPS if self._cells.slopes is None else MOST_WITH_SLOPES
        residual = right = self._held(right)
        both = right.each(lambda part: 2 * part)
        for _ in range(_ROUNDS):
            goal = np.minimum(OF_LENGTH**2 * squares, OF_WITHIN**2 * left)
            goal = np.clip(self._noise**2 * self._range * squares, goal / self._range, goal)
            goal = np.maximum(goal, self._noise**2 * squares)
            goal[left <= ABSORBED**2 * squares] = np.inf
            if (amplification * dots(residual.high, self.method(rung).precondition(residual.high)) <= goal).all():
                return Solved(x, both, steps)
            step, rung, amplification, allowed = self._improve(
                residual.high, goal / 4, squares, rung, amplification, allowed
            )
            step, image, effects = self._cells.apply_exactly(step)
            x, residual, steps = (
                x + step if steps else DoubleDouble.of(step),
                residual - self._held(image),
                [*steps, effects],
            )
            both = right + residual
            left = (within - dots_exactly(x, both)).high
        raise ConvergenceError(_FAILURE)

    def _held(self, right: DoubleDouble) -> DoubleDouble:
        return right if self._free is None else right * self._free

    def _improve(
        self, right: Matrix, goal: Vector, squares: Vector, rung: int, amplification: Vector, allowed: int
    ) -> tuple[Matrix, int, Vector, int]:
        """Return a correction, the rung that finished it, that rung's amplification, and the steps still allowed."""
        x = np.zeros(right.shape)
        while True:
            last, (apply, precondition) = rung == len(self._ladder) - 1, self.method(rung)
            _, patience, gain = self._ladder[rung]
            attempt = conjugate_gradients(apply, precondition, right, goal / amplification, gain, patience, allowed)
            allowed -= attempt.steps
            if (matmul(self._cells.totals, np.square(attempt.solution)) <= _RUNAWAY * squares).all():
                x += attempt.solution
                enough = 1e-20 if gain == _NEAR_ROUNDING else 1e-8
                most = np.maximum(amplification, attempt.amplification)
                # Short of the goal that `solve` will judge by, a weak method would only be asked again.
                if attempt.converged or _has_gained(
                    precondition, right, attempt.residual, enough, goal if last else goal / most
                ):
                    return x, rung, most, allowed
                right = attempt.residual
            if last or not allowed:
                raise ConvergenceError(_FAILURE)
            rung, amplification = rung + 1, np.ones(PANEL)
            if self._ladder[rung].gain != _NEAR_ROUNDING:  # it would magnify the rounding that `right` has gathered
                return x, rung, amplification, allowed


def _has_gained(precondition: Operator, before: Matrix, after: Matrix, gain: float, goal: Vector) -> bool:
    old, new = (dots(each, precondition(each)) for each in (before, after))
    return bool((new <= np.maximum(gain * old, goal)).all())


def _restricted(method: Method, free: Matrix) -> Method:
    return Method(lambda x: method.apply(x) * free, lambda residual: method.precondition(residual) * free)
