"""The share of the RSS that is left without a gross outlier, where float64 would lose it to cancellation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.estimate.absorbed import Absorbed
from betahat.estimate.assembly import effect_sums
from betahat.estimate.combination import Combination, Points
from betahat.estimate.solution import Solution
from betahat.linalg.doubledouble import DoubleDouble

_ROUNDING = 1e-26  # of the cross-products, and of the fixed effects' part in them


@dataclass(frozen=True, eq=False)
class ShareLeft:
    """Gives RSS₍ᵢ₎ / RSS = 1 - w e² / ((1 - h) RSS) in double-double."""

    weights: DoubleDouble
    """Those of the columns in the constant, in q, and in e / σ."""
    combination: Combination
    """The same sums, with any fixed effects left in."""
    raw: DoubleDouble
    absorbed: Absorbed
    sums: Sequence[DoubleDouble]
    squares: DoubleDouble
    """RSS / σ²."""
    resolution: float
    """The smallest share that can be told from none."""

    @staticmethod
    def of(solution: Solution) -> "ShareLeft":
        """Prepare it for a solution."""
        system, effects = solution.system, solution.system.design.effects
        unit = solution.residual / math.ldexp(solution.sigma or math.nan, -solution.response_exponent)
        weights = DoubleDouble.concatenate([DoubleDouble.of(np.eye(1, len(unit))), solution.basis, unit[None]])
        cancelled = float(np.abs(unit.high) @ system.lengths) ** 2 / max(1, solution.df_resid)
        return ShareLeft(
            weights,
            Combination.of(replace(system, absorbed=Absorbed()), weights),
            system.raw,
            system.absorbed,
            effect_sums(system.layout, system.moments, effects) if effects else (),
            unit @ system.within @ unit,
            _ROUNDING * (cancelled + solution.amplification**2),
        )

    def __call__(self, row: Points, weight: float) -> float:
        values, room = self.combination.exactly(row)[:, 0], 1 / DoubleDouble.of(weight)
        if self.absorbed:
            values, room = self._absorbed(row, values, room)
        q, e = values[1:-1], values[-1]
        share = float((1 - e * e / (room - q @ q) / self.squares).high)
        return share if share > self.resolution else math.nan

    def _absorbed(self, row: Points, values: DoubleDouble, room: DoubleDouble) -> tuple[DoubleDouble, DoubleDouble]:
        """Absorb a dummy for the row beside q and e. In their cross-products the effects' errors are squared."""
        products = DoubleDouble.zeros((len(values) + 1, len(values) + 1))
        products[:-1, :-1] = self.weights @ self.raw @ self.weights.T
        products[:-1, -1] = products[-1, :-1] = values
        products[-1, -1] = room
        own = self.absorbed.sums(1).add(row.dummies, [None]).total()
        sums = [DoubleDouble.concatenate([a @ self.weights.T, b], axis=1) for a, b in zip(self.sums, own, strict=True)]
        within = self.absorbed.project(products, sums)
        return within[-1, :-1], within[-1, -1]
