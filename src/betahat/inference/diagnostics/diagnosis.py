"""Six tests of a model's assumptions, from one pass over its rows."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.errors import LimitError
from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk, coordinates
from betahat.estimate.solution import Solution
from betahat.estimate.system import System
from betahat.inference.diagnostics import auxiliary, serial
from betahat.inference.diagnostics.auxiliary import Auxiliary, Powers, Regressors, Tally
from betahat.inference.diagnostics.finding import Finding, chi_squared, missing
from betahat.inference.diagnostics.influence import Residuals, repeats
from betahat.inference.leverage import NEARLY_ONE, Leverage
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.base import Sums

if TYPE_CHECKING:
    from betahat.absorb import Absorber

TESTS = ("breusch_pagan", "white", "breusch_godfrey", "durbin_watson", "reset", "jarque_bera")

SERIAL_LEVELS = 100
"""The most absorbed levels that the tests of serial correlation write out as dummies."""

_INSTRUMENTS = "It does not hold for two-stage least squares."


@dataclass(frozen=True, eq=False)
class _Survey:
    """Sums over a batch: the two auxiliary regressions, the run of residuals and their first four powers."""

    residuals: Residuals
    regressors: Regressors
    powers: Powers
    coordinates: Combination
    absorber: "Absorber | None"
    levelled: bool
    """Whether the fixed effects' leverage is known."""
    white: bool
    ordered: bool
    """Whether serial correlation can be tested."""
    edge: int

    def __call__(self, chunk: Chunk) -> Sums:
        count, levels = self.regressors.count, self.absorber.sizes if self.absorber else []
        width = count + 2 + self.white * count * (count + 1) // 2
        variance, shape = Tally(width, levels), Tally(len(self.coordinates.dense) + 4, levels)
        parts = (self._piece(piece, variance, shape) for piece in chunk.split(max(width // 4, 16)))
        return Sums((*reduce(add, parts), variance.total(), shape.total(), chunk.rows.census.fingerprint))

    def _piece(self, chunk: Chunk, variance: Tally, shape: Tally) -> Sums:
        raw, z, q = self.residuals.raw(chunk), self.regressors(chunk), self.coordinates(chunk.points)
        scaled, counts = self.residuals(chunk, raw), repeats(chunk, self.residuals.precision)
        equal, free = self._equalised(chunk, scaled)
        squares = equal * equal
        variance.add(chunk, [*z, *(auxiliary.products_of(z) if self.white else ()), squares], counts)
        shape.add(chunk, [*q, *self.powers(chunk), raw / self.residuals.sigma], chunk.weights)
        powers = np.array([np.ones(chunk.size), equal, squares, squares * equal, squares * squares])
        moments = (powers * (free if counts is None else free * counts)).sum(axis=1)
        return Sums((serial.Run.of(np.vstack([*self._orthonormal(chunk, q), scaled]), self.edge), moments))

    def _equalised(self, chunk: Chunk, scaled: Vector) -> tuple[Vector, Any]:
        """Undo the shrinking of residuals in small absorbed levels, and say which rows are left any freedom."""
        if not self.absorber or not self.levelled:
            return scaled, 1.0
        weights = chunk.weights if self.residuals.precision and chunk.weights is not None else 1.0
        rest = 1 - weights * self.absorber.leverage(chunk.points.effects)
        free = rest > NEARLY_ONE
        return np.where(free, scaled / np.sqrt(np.maximum(rest, NEARLY_ONE)), 1.0), free

    def _orthonormal(self, chunk: Chunk, q: Matrix) -> list[Matrix]:
        if not self.ordered:
            return []
        parts = [q]
        if self.absorber:
            effects = self.absorber.coordinates(chunk.points.effects)
            parts += [(np.arange(max(self.absorber.sizes))[:, None] == effects.columns) * effects.values]
            parts += [effects.dense.T]
        return [self.residuals.weighted(chunk, part) for part in parts]


def diagnose(solution: Solution, passes: Passes) -> dict[str, Finding]:
    """Return the finding of each of `TESTS`."""
    if not solution.residual_length or solution.is_perfect:
        return dict.fromkeys(TESTS, missing("The fit is perfect, so there are no residuals to test."))
    system, regressors = solution.system, Regressors.of(solution)
    no_leverage, no_order = _without_leverage(solution), _without_order(solution)
    no_white = no_leverage or auxiliary.past_whites_limit(regressors.count, _levels(system))
    survey = _Survey(
        Residuals.of(solution),
        regressors,
        Powers.of(solution),
        coordinates(solution),
        system.absorber,
        levelled=not no_leverage,
        white=not no_white,
        ordered=not no_order,
        edge=serial.EXACT_ROWS if solution.nobs <= serial.EXACT_ROWS else 2,
    )
    run, moments, variance, shape, fingerprint = passes.reduce(survey)
    found = dict.fromkeys(TESTS, missing(no_leverage)) | {"white": missing(no_white)}
    if not no_leverage:
        absorber = _unweighted(system, variance[1:]) if survey.residuals.precision else system.absorber
        squares = Auxiliary.of(variance, absorber, regressors.rounding)
        found["breusch_pagan"] = auxiliary.equal_variance(squares, regressors.count, solution.nobs)
        found["jarque_bera"] = jarque_bera(moments)
        if not no_white:
            found["white"] = auxiliary.equal_variance(squares, len(squares.products) - 2, solution.nobs)
    found["reset"] = _reset(solution, shape, regressors)
    same_order = fingerprint.order == system.moments.census.fingerprint.order
    found["breusch_godfrey"], found["durbin_watson"] = _serial(solution, run, no_order, same_order)
    return found


def jarque_bera(sums: Vector) -> Finding:
    """Return n (skewness² / 6 + excess kurtosis² / 24), from the sums of the powers 0 to 4."""
    mean, second, third, fourth = sums[1:] / sums[0]
    variance = second - mean**2
    if not variance > 1e-12 * second:
        return missing("The residuals are all equal.")
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    return chi_squared(float(sums[0] * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24)), 2)


def _reset(solution: Solution, shape: Sums, regressors: Regressors) -> Finding:
    if solution.instruments is not None:
        return missing(_INSTRUMENTS)
    return auxiliary.added_powers(Auxiliary.of(shape, solution.system.absorber, regressors.rounding), solution.df_resid)


def _serial(solution: Solution, run: serial.Run, no_order: str, same_order: bool) -> tuple[Finding, Finding]:
    nobs, df, absorber = solution.nobs, solution.df_resid, solution.system.absorber
    if not same_order:
        return (missing("The rows no longer come in the order of the fit."),) * 2
    if no_order:
        statistic = math.nan if solution.system.design.specification.frequency else serial.statistic_of(run, df)
        return missing(no_order), Finding(statistic, why_missing=no_order)
    if absorber and absorber.rank**2 > nobs:  # the bias of the lag's t statistic is about rank / √n
        cause = "Absorbing this many levels correlates neighbouring residuals, whatever the errors do."
        return missing(cause), serial.durbin_watson(run, nobs, df)
    return serial.breusch_godfrey(run, nobs, df), serial.durbin_watson(run, nobs, df)


def _levels(system: System) -> int:
    return sum(system.absorber.sizes) if system.absorber else 0


def _without_order(solution: Solution) -> str:
    """Say why serial correlation cannot be tested, if it cannot."""
    if solution.system.design.specification.frequency:
        return "Frequency weights do not say in what order the repeated rows came."
    if solution.instruments is not None:
        return _INSTRUMENTS
    if _levels(solution.system) > SERIAL_LEVELS:
        return f"Fixed effects correlate the residuals, which it allows for up to {SERIAL_LEVELS} absorbed levels."
    return ""


def _without_leverage(solution: Solution) -> str:
    try:
        Leverage.of(solution)
    except LimitError:
        return "It needs the rows' leverage, and the fixed effects have more levels than the limit for that."
    return ""


def _unweighted(system: System, sums: tuple[DoubleDouble, ...]) -> "Absorber | None":
    """Return the same fixed effects with every row counted once, given the levels' sums, which start with counts."""
    if not (absorber := system.absorber):
        return None
    cells = system.moments.cells if len(sums) > 1 else None
    counts = sums[0].high[:, 0] if cells is None else cells.joined().counts
    return type(absorber)(absorber.codes, absorber.sizes, None if counts is None else np.array(counts, dtype=float))
