"""Solving the reduced system: float64 iterations, refined and judged by double-double residuals."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.absorb.dense_factor import LEVERAGE_LIMIT, Root
from betahat.absorb.iteration import conjugate_gradients, dots
from betahat.absorb.preconditioners import Preconditioner, always, blocks, is_well_mixed, never, pairs
from betahat.absorb.reduced_system import PANEL, ReducedSystem
from betahat.errors import ConvergenceError
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.threads import in_parallel, thread_count

OF_LENGTH, OF_WITHIN = 1e-13, 1e-11
"""The error allowed in a column's fitted values, as shares of its length before and after absorbing.

The first keeps an absorbed *combination* of columns below the threshold for collinearity."""
ABSORBED = 5e-14
"""The share of its length at which a column is gone, and needs no more work."""

MOST_STEPS = 20_000
_ROUNDS = 12
_NOISE = 1e-29  # the rounding of the sums, as a share of a column's length
_FAILURE = (
    "The fixed effects did not converge: their levels are too weakly connected, or the weights too unequal. "
    "Absorb fewer factors, or leave out the rows whose weights are negligible."
)


@dataclass(frozen=True, slots=True, eq=False)
class ReducedSolution:
    groups: DoubleDouble
    others: DoubleDouble
    """The effects x of the other factors."""
    right: DoubleDouble
    """b + r, for the reduced right-hand side b and residual r: x'(b + r) is the sum of squares explained."""


class Solver:
    """Starts with the cheapest preconditioner, and builds a stronger one only when that stalls."""

    def __init__(self, cells: ReducedSystem, totals: Vector, root: Callable[[], Root]) -> None:
        self._cells, self._lock = cells, threading.Lock()
        self._built: dict[int, Preconditioner] = {}
        # An error across a very light link leaves a residual smaller by as much, so aim lower if the sums allow.
        self._range = cells.weights[0].max() / cells.weights[0].min() if cells.is_uneven() else 1.0
        rules = [never] if cells.is_uneven() else [always, is_well_mixed if len(cells.levels) > 1 else never]
        self._ladder: list[Callable[[], Preconditioner]] = [partial(blocks, cells, totals, rule) for rule in rules]
        if len(cells.levels) > 1:
            self._ladder.append(
                (lambda: root().solve) if cells.size <= LEVERAGE_LIMIT else partial(pairs, cells, totals)
            )

    def _preconditioner(self, rung: int) -> Preconditioner:
        with self._lock:
            if rung not in self._built:
                self._built[rung] = self._ladder[rung]()
            return self._built[rung]

    def solve(self, sums: Matrix, others: DoubleDouble, squares: Vector, within: DoubleDouble) -> ReducedSolution:
        """Return the effects of some columns, from their sums by group (see `explain`) and by other level.

        `squares` are the columns' sums of squares, and `within` those about the groups' means. The first
        column is passed over, and the rest fill whole panels.
        """
        shape = sums.shape[2], len(squares)
        found = ReducedSolution(*map(DoubleDouble.zeros, (shape, others.shape, others.shape)))

        def solve(start: int) -> None:
            panel = slice(start, start + PANEL)
            explain = partial(self._cells.explain, sums, effects=found.groups, column=start)
            own = others[:, panel].each(np.ascontiguousarray)
            found.others[:, panel], found.right[:, panel] = self._refine(explain, own, squares[panel], within[panel])

        starts = range(1, len(squares), PANEL)
        list((in_parallel if len(starts) >= thread_count() else map)(solve, starts))
        return found

    def _refine(
        self, explain: Callable[..., DoubleDouble], sums: DoubleDouble, squares: Vector, within: DoubleDouble
    ) -> tuple[DoubleDouble, DoubleDouble]:
        x = DoubleDouble.zeros(sums.shape)
        rung, amplification, left = 0, np.ones(PANEL), within.high
        residual = right = sums - explain(None)
        for _ in range(_ROUNDS):
            goal = np.minimum(OF_LENGTH**2 * squares, OF_WITHIN**2 * left)
            goal = np.clip(_NOISE**2 * self._range * squares, goal / self._range, goal)
            goal[left <= ABSORBED**2 * squares] = np.inf
            if (amplification * dots(residual.high, self._preconditioner(rung)(residual.high)) <= goal).all():
                return x, right + residual
            step, rung, amplification = self._improve(residual.high, goal / 4, rung, amplification)
            x = x + step
            residual = sums - explain(x)
            left = (within - np.ones(len(x)) @ (x * (right + residual))).high
        raise ConvergenceError(_FAILURE)

    def _improve(self, right: Matrix, goal: Vector, rung: int, amplification: Vector) -> tuple[Matrix, int, Vector]:
        """Return a correction, the rung of the ladder that finished it, and that rung's amplification."""
        x = np.zeros(right.shape)
        while True:
            last, precondition = rung == len(self._ladder) - 1, self._preconditioner(rung)
            # Past its rounding a singular system diverges. Only a run that watches its rate may go near.
            gain, patience = (1e-8, MOST_STEPS) if last else (1e-14, 100 if rung else 40)
            attempt = conjugate_gradients(self._cells.apply, precondition, right, goal / amplification, gain, patience)
            x += attempt.solution
            before, after = (dots(each, precondition(each)) for each in (right, attempt.residual))
            if attempt.converged or (after <= np.maximum((1e-8 if last else 1e-20) * before, goal)).all():
                return x, rung, np.maximum(amplification, attempt.amplification)
            if last:
                raise ConvergenceError(_FAILURE)
            right, rung, amplification = attempt.residual, rung + 1, np.ones(PANEL)
