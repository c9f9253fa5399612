"""Solving the reduced system: float64 iterations, refined and judged by double-double residuals."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.absorb import preconditioners
from betahat.absorb.cells import PANEL, Cells
from betahat.absorb.iteration import conjugate_gradients, dots
from betahat.absorb.leverage import LEVERAGE_LIMIT, Root
from betahat.absorb.preconditioners import Preconditioner
from betahat.errors import ConvergenceError
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble

OF_LENGTH, OF_WITHIN = 1e-13, 1e-11
"""The error allowed in a column's fitted values, as shares of its length before and after absorbing.

The first keeps an absorbed *combination* of columns below the threshold for collinearity."""
ABSORBED = 5e-14
"""The share of its length at which a column is gone, and needs no more work."""

_ROUNDS = 12


@dataclass(frozen=True, slots=True, eq=False)
class Solution:
    groups: DoubleDouble
    others: DoubleDouble
    """The effects x of the other factors."""
    right: DoubleDouble
    """b + r, for the reduced right-hand side b and residual r: x'(b + r) is the sum of squares explained."""


class Solver:
    """Starts with the cheapest preconditioner, and builds a stronger one only when that stalls."""

    def __init__(self, cells: Cells, totals: Vector, root: Callable[[], Root]) -> None:
        self._cells, self._lock = cells, threading.Lock()
        self._built: dict[int, Preconditioner] = {}
        self._ladder: list[Callable[[], Preconditioner]] = [lambda: preconditioners.blocks(cells)]
        if len(cells.levels) > 1:
            self._ladder.append(lambda: preconditioners.pairs(cells))
            if cells.size <= LEVERAGE_LIMIT:
                self._ladder[-1] = lambda: root().solve
        # A very light link leaves too small a residual for the diagonal to notice its error.
        if not cells.is_uneven():
            self._ladder[0] = lambda: preconditioners.blocks(cells, totals if len(cells.levels) > 1 else None)
            self._ladder.insert(0, lambda: preconditioners.diagonal(totals))

    def _preconditioner(self, rung: int) -> Preconditioner:
        with self._lock:
            if rung not in self._built:
                self._built[rung] = self._ladder[rung]()
            return self._built[rung]

    def solve(self, groups: DoubleDouble, others: DoubleDouble, squares: Vector, within: DoubleDouble) -> Solution:
        """Return the effects for one panel, from its sums by group and by the other levels.

        `squares` are the columns' sums of squares, and `within` those about the groups' means.
        """
        x = DoubleDouble.zeros(others.shape)
        rung, amplification, left = 0, np.ones(PANEL), within.high
        effects, explained = self._cells.explain(groups, x)
        residual = right = others - explained
        for _ in range(_ROUNDS):
            goal = np.minimum(OF_LENGTH**2 * squares, OF_WITHIN**2 * left)
            goal[left <= ABSORBED**2 * squares] = np.inf
            if (amplification * dots(residual.high, self._preconditioner(rung)(residual.high)) <= goal).all():
                return Solution(effects, x, right + residual)
            step, rung, amplification = self._improve(residual.high, goal / 4, rung, amplification)
            x = x + step
            effects, explained = self._cells.explain(groups, x)
            residual = others - explained
            left = (within - np.ones(len(x)) @ (x * (right + residual))).high
        raise ConvergenceError(
            "The fixed effects did not converge: their levels are too weakly connected, or the weights too "
            "unequal. Absorb fewer factors, or leave out the rows whose weights are negligible."
        )

    def _improve(self, right: Matrix, goal: Vector, rung: int, amplification: Vector) -> tuple[Matrix, int, Vector]:
        """Return a correction, the rung of the ladder that finished it, and that rung's amplification."""
        x = np.zeros(right.shape)
        while True:
            last, precondition = rung == len(self._ladder) - 1, self._preconditioner(rung)
            # Past its rounding a singular system diverges. Only a run that watches its rate may go near.
            gain, patience = (1e-8, None) if last else (1e-14, 100 if rung else 40)
            attempt = conjugate_gradients(self._cells.apply, precondition, right, goal / amplification, gain, patience)
            x += attempt.solution
            before, after = (dots(each, precondition(each)) for each in (right, attempt.residual))
            if attempt.converged or last or (after <= np.maximum(1e-20 * before, goal)).all():
                return x, rung, np.maximum(amplification, attempt.amplification)
            right, rung, amplification = attempt.residual, rung + 1, np.ones(PANEL)
