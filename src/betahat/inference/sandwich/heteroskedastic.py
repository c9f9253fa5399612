"""HC0 to HC3: errors that are independent, with any variances."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from betahat.estimate.by_level import ByLevel, into_coordinates
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.frozen import frozen
from betahat.inference.leverage import Leverage
from betahat.inference.sandwich.estimators import Heteroskedastic
from betahat.inference.sandwich.hidden import hidden_note
from betahat.inference.sandwich.outer import outer_products
from betahat.inference.sandwich.scores import Meat, Scores, gram, square_root
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import Message, Note, option
from betahat.sources.base import Sums

_TOGETHER = 16  # solutions in one pass, each of which holds its coordinates' share of every absorbed level
_UNEVEN = 1e-3  # a ratio of variances below which float64 would leave the smaller fewer than twelve digits
_NO_RESIDUAL = 1e-8  # in units of σ
_PROMINENT = 1e-3  # a leverage that so few rows have that none of them lacks a residual by chance


def multipliers(
    e: Vector, weights: Vector | None, frequency: bool, leverage: Vector | None = None, power: float = 0.0
) -> Vector:
    """Return m for each row, such that the meat is Σ m² q q'. Both solvers take their HC errors from these.

    A repeated row adds its square that many times; a precise one is scaled up before it is squared.
    """
    if power and leverage is not None:
        e = e / np.where(leverage == 1, np.inf, 1 - leverage) ** power
    return e if weights is None else e * (np.sqrt(weights) if frequency else weights)


def may_be_alone(e: Vector, weights: Vector | None, frequency: bool) -> Mask:
    """Say which rows may have leverage one: they have no residual, in units of σ, and no repeat."""
    exact = (e * e if weights is None else weights * e * e) < _NO_RESIDUAL**2
    return exact & (weights == 1) if frequency else exact


@frozen
class RowScores:
    """Gives q; m, such that m q is the score over (1 - h)^power; and the count and Σ w q q' of rows with h = 1."""

    scores: Scores
    leverage: Leverage | None
    """None where it is not needed and would be costly: with several fixed effects."""
    frequency: bool
    power: float

    @staticmethod
    def of(solution: Solution, power: float = 0.0) -> "RowScores":
        """Return the scores of a solution, with residuals divided by that power of 1 - h."""
        system = solution.system
        leverage = Leverage.of(solution) if power or len(system.absorbed.sizes) < 2 else None
        return RowScores(Scores.of(solution), leverage, system.design.specification.frequency, power)

    def __call__(self, chunk: Chunk) -> tuple[Matrix, Vector, Sums]:
        (q, e), weights = self.scores(chunk), chunk.weights
        leverage = self.leverage(chunk, q) if self.power and self.leverage else None
        alone = self._fitted_exactly(chunk, q, e) if leverage is None else np.flatnonzero(leverage == 1)
        hidden = q[:, alone] if weights is None else q[:, alone] * np.sqrt(weights[alone])
        return q, multipliers(e, weights, self.frequency, leverage, self.power), Sums((len(alone), hidden @ hidden.T))

    def _fitted_exactly(self, chunk: Chunk, q: Matrix, e: Vector) -> Indices:
        """Return the rows of leverage one, looking only at those with no residual."""
        rows = np.flatnonzero(may_be_alone(e, chunk.weights, self.frequency))
        rows = rows[chunk.weights_or_ones[rows] * np.square(q[:, rows]).sum(axis=0) > _PROMINENT]
        return np.asarray(rows[self.leverage(chunk, q)[rows] == 1] if len(rows) and self.leverage else rows)

    def meat(self, precise: bool, chunk: Chunk) -> Sums:
        """Return Σ m² q q', and the sums over the rows with h = 1."""
        pieces = map(self, chunk.split(self.scores.width))
        return reduce(add, (Sums((gram(q * m) if precise else outer_products(q, m), *alone)) for q, m, alone in pieces))

    def meat_by_level(self, by_level: ByLevel, residuals: Scores, chunk: Chunk) -> Sums:
        """As `meat`, of other columns than q. Only leverage needs q, so without it the `residuals` alone will do."""
        e, columns = residuals(chunk)[1], by_level(chunk)
        if not self.power and not may_be_alone(e, chunk.weights, self.frequency).any():
            return Sums(
                (columns.cross(columns, multipliers(e, chunk.weights, self.frequency) ** 2), 0, np.zeros((1, 1)))
            )
        found, alone = np.empty(chunk.size), Sums((0, 0.0))
        for piece in chunk.split(self.scores.width):
            _, found[piece.span], own = self(piece)
            alone += own
        return Sums((columns.cross(columns, found**2), *alone))


def hidden_in_rows(
    solution: Solution, count: int, hidden: Matrix, textbook: bool
) -> tuple[Matrix | None, tuple[Note, ...]]:
    """Return what that many rows of leverage one hide, unless the fixed effects alone fit them, and a note on it."""
    if not count or hidden.trace() < 1e-12:
        return None, ()
    rows = "1 row has" if count == 1 else f"{count:,} rows have"
    cause = f"{rows} leverage one: the fit passes through such a row whatever its error."
    remedy = Message("Merge levels that have a single row, or assume one variance with ", option("vcov", "iid"), ".")
    return hidden, hidden_note(solution, hidden, cause, remedy, textbook)


def heteroskedastic(estimator: Heteroskedastic, solutions: Sequence[Solution], passes: Passes) -> list[Meat]:
    """Return each solution's meat. Several share each pass."""
    found = []
    for start in range(0, len(solutions), _TOGETHER):
        some = solutions[start : start + _TOGETHER]
        scores = [RowScores.of(each, estimator.power) for each in some]
        terms, finishes = zip(*map(_quickest, some, scores), strict=True)
        totals = passes.reduce(partial(_each, terms))
        sums = [(finish(meat), *alone) for finish, (meat, *alone) in zip(finishes, totals, strict=True)]
        if uneven := [j for j, (meat, *_) in enumerate(sums) if _is_uneven(meat)]:
            precise = passes.reduce(partial(_each, [partial(scores[j].meat, True) for j in uneven]))
            for j, each in zip(uneven, precise, strict=True):
                sums[j] = each
        found += [_finished(estimator, solution, *each) for solution, each in zip(some, sums, strict=True)]
    return found


def _quickest(solution: Solution, scores: RowScores) -> tuple[Callable[[Chunk], Sums], Callable[[Any], Matrix]]:
    """Return what to sum over the rows in float64, and the function that makes a meat of the total."""
    if not (by_level := ByLevel.of(solution, len(solution.kept))):
        return partial(scores.meat, False), np.asarray
    residuals, weights = Scores.of(replace(solution, basis=solution.basis[:0])), into_coordinates(solution)
    return partial(scores.meat_by_level, by_level, residuals), lambda sums: (weights @ (weights @ sums).T).high


def _each(functions: Sequence[Callable[[Chunk], Sums]], chunk: Chunk) -> Sums:
    return Sums(function(chunk) for function in functions)


def _is_uneven(meat: Matrix) -> bool:
    values = np.linalg.eigvalsh(meat)
    return bool(len(values) and values[0] < _UNEVEN * values[-1])


def _finished(estimator: Heteroskedastic, solution: Solution, meat: Any, count: int, hidden: Matrix) -> Meat:
    return Meat(
        f"heteroskedasticity-robust ({estimator.kind})",
        solution.df_resid,
        square_root(DoubleDouble.of(meat), estimator.factor(solution.nobs, solution.df_resid)),
        *hidden_in_rows(solution, count, hidden, estimator.textbook),
    )
