"""What leaving out one row would do to the fit, in closed form.

All of it uses the classical σ, whatever the fit's covariance. Under precision weights a residual is √w e. Under
frequency weights each measure is that of one repeat of the row.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.errors import OptionError
from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk, Fitted, residuals
from betahat.estimate.solution import Solution
from betahat.inference.diagnostics.outlier import ShareLeft
from betahat.inference.leverage import Leverage
from betahat.inference.sandwich.scores import Scores
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.combine import combine_roughly
from betahat.linalg.doubledouble import DoubleDouble

MEASURES = ("fitted", "residual", "leverage", "rstandard", "rstudent", "cooks_d", "dffits")

_CANCELLED = 1e-4  # with less than this share of the RSS left by a row, float64 loses digits of it


@dataclass(frozen=True, eq=False)
class Residuals:
    """A chunk's residuals on the scale on which the model gives them all variance 1."""

    combination: Combination
    sigma: float
    precision: bool

    @staticmethod
    def of(solution: Solution) -> "Residuals":
        """Prepare a solution's residuals."""
        specification = solution.system.design.specification
        precision = bool(specification.weights) and not specification.frequency
        return Residuals(residuals(solution), solution.sigma or math.nan, precision)

    def raw(self, chunk: Chunk) -> Vector:
        """Return a chunk's residuals in the response's units, not multiplied by √w."""
        return self.combination(chunk.points)[0]  # type: ignore[no-any-return]

    def weighted(self, chunk: Chunk, values: Matrix) -> Matrix:
        """Multiply by √w if the weights are precisions."""
        return values * np.sqrt(chunk.weights) if self.precision and chunk.weights is not None else values

    def __call__(self, chunk: Chunk, raw: Vector | None = None) -> Vector:
        """Return √w e / σ, which a perfect fit lacks. Give e if it is at hand."""
        return self.weighted(chunk, (self.raw(chunk) if raw is None else raw) / self.sigma)


def repeats(chunk: Chunk, precision: bool) -> Vector | None:
    """Return how many times each row counts, or None for once."""
    return None if precision else chunk.weights


@dataclass(frozen=True, eq=False)
class Influence:
    """What each row's measures of influence are made from."""

    fitted: Fitted
    residuals: Residuals
    leverage: Leverage
    rank: int
    df: int
    instrumented: bool
    share_left: ShareLeft

    @staticmethod
    def of(solution: Solution) -> "Influence":
        """Prepare those of a solution."""
        parts = Fitted.of(solution), Residuals.of(solution), Leverage.of(solution)
        return Influence(
            *parts, solution.rank, solution.df_resid, solution.instruments is not None, ShareLeft.of(solution)
        )

    def __call__(self, chunk: Chunk) -> Matrix:
        """Return a row for each of `MEASURES`. The closed forms do not hold under instruments."""
        found = np.empty((len(MEASURES), chunk.size))
        found[0], found[1], found[2] = self.fitted(chunk)[0], self.residuals.raw(chunk), self.leverage(chunk)
        found[3] = np.nan if self.instrumented else standardise(self.residuals(chunk, found[1]), found[2])
        found[4] = self.studentised(chunk, found[3])
        found[5] = cooks_distance(found[3], found[2], self.rank)
        found[6] = found[4] * np.sqrt(found[2] / _complement(found[2]))
        return found

    def studentised(self, chunk: Chunk, standardised: Vector) -> Vector:
        """Return r σ / σ₍ᵢ₎, where σ₍ᵢ₎ is estimated without the row."""
        if self.df < 2:
            return np.full(chunk.size, np.nan)
        left = 1 - standardised**2 / self.df
        for row in np.flatnonzero(left < _CANCELLED):
            weight = chunk.weights[row] if self.residuals.precision and chunk.weights is not None else 1.0
            left[row] = self.share_left(chunk.points[row : row + 1], weight)
        return standardised * np.sqrt((self.df - 1) / self.df / left)


def standardise(scaled: Vector, leverage: Vector) -> Vector:
    """Return rᵢ = √wᵢ eᵢ / (σ √(1 - hᵢ)), given √w e / σ."""
    return scaled / np.sqrt(_complement(leverage))


def cooks_distance(standardised: Vector, leverage: Vector, rank: int) -> Vector:
    """Return Dᵢ = rᵢ² hᵢ / (K (1 - hᵢ)): how far the fit moves when row i is left out."""
    return standardised**2 * leverage / ((rank or math.nan) * _complement(leverage))


def _complement(leverage: Vector) -> Vector:
    """Return 1 - h, missing for a row that the fit passes through whatever its response."""
    return np.where(leverage < 1, 1 - leverage, np.nan)


def measures(solution: Solution, passes: Passes) -> dict[str, Vector]:
    """Return each of `MEASURES` for every input row."""
    return dict(zip(MEASURES, passes.per_row(Influence.of(solution)), strict=True))


def dfbetas(solution: Solution, passes: Passes) -> dict[str, Vector]:
    """Return (bⱼ - bⱼ₍ᵢ₎) / (σ₍ᵢ₎ √(X'WX)⁻¹ⱼⱼ) for every coefficient j and input row i."""
    if solution.instruments is not None:
        raise OptionError(
            "DFBETAS are for least squares: with instruments, leaving out a row also changes the first stage. "
            "Compare the fit with one made without the rows in doubt."
        )
    values = passes.per_row(partial(_dfbetas, Influence.of(solution), DoubleDouble.of(solution.unit_directions)))
    return dict(zip(solution.names, values, strict=True))


def _dfbetas(influence: Influence, directions: DoubleDouble, chunk: Chunk) -> Matrix:
    q = influence.leverage.coordinates(chunk.points)
    root = np.sqrt(_complement(influence.leverage(chunk, q)))
    found = combine_roughly(list(q), chunk.size, directions)
    found *= influence.residuals.weighted(chunk, influence.studentised(chunk, influence.residuals(chunk) / root) / root)
    return found


def press(solution: Solution, passes: Passes) -> float:
    """Return Σ w (e / (1 - h))²: the squared errors of predicting each row from the others."""
    if solution.instruments is not None:
        return math.nan
    total = passes.reduce(partial(_press, Scores.of(solution), Leverage.of(solution)))
    return total * solution.sigma * solution.sigma


def _press(scores: Scores, leverage: Leverage, chunk: Chunk) -> float:
    @np.errstate(over="ignore")
    def of(piece: Chunk) -> float:
        q, residual = scores(piece)
        errors = residual / _complement(leverage(piece, q))
        return float(np.sum(errors * (errors if piece.weights is None else errors * piece.weights)))

    return sum(map(of, chunk.split(scores.width)))
