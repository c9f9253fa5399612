"""Six tests of a model's assumptions, from one pass over its rows."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from betahat.design.layout import Layout
from betahat.errors import LimitError
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes, is_trusted
from betahat.estimate.scoring import Chunk, coordinates
from betahat.estimate.solution import Solution
from betahat.estimate.sparse import Sparse
from betahat.estimate.system import System
from betahat.inference.diagnostics import auxiliary, serial
from betahat.inference.diagnostics.auxiliary import Auxiliary, AuxiliaryRegressors, AuxiliarySums, Powers
from betahat.inference.diagnostics.finding import Finding, chi_squared, missing
from betahat.inference.diagnostics.influence import Residuals, repeats
from betahat.inference.diagnostics.neighbours import Neighbours
from betahat.inference.leverage import NEARLY_ONE, Leverage
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.sources.base import Sums

TESTS = ("breusch_pagan", "white", "breusch_godfrey", "durbin_watson", "reset", "jarque_bera")

SERIAL_LEVELS = 100
"""The most absorbed levels that the tests of serial correlation allow for."""

_INSTRUMENTS = "It does not hold for two-stage least squares."

_Targets = tuple[list[Vector], Vector | None]  # columns, and their weights


@dataclass(frozen=True, eq=False)
class _ResidualSums:
    """Sums over a batch: the two auxiliary regressions, the run of residuals and their first four powers."""

    residuals: Residuals
    regressors: AuxiliaryRegressors
    powers: Powers
    coordinates: Combination
    neighbours: Neighbours
    absorbed: Absorbed
    levelled: bool
    """Whether the fixed effects' leverage is known."""
    white: bool
    layout: Layout | None
    """If given, its columns are summed as they stand, factors by level, and not recombined row by row."""

    def __call__(self, chunk: Chunk) -> Sums:
        sums = self._as_they_stand(self.layout, chunk) if self.layout else self._recombined(chunk)
        grams = self.absorbed.grams(chunk.points.dummies) if self.residuals.precision else ()
        return Sums((*sums, Sums(grams), chunk.rows.sample.fingerprint))

    def _as_they_stand(self, layout: Layout, chunk: Chunk) -> Sums:
        columns, (sums, *targets) = Sparse.of(layout, chunk.points), self._of_residuals(chunk)
        widened = ((columns.beside(Sparse.dense(more, chunk.size)), weights) for more, weights in targets)
        return Sums((*sums, *(auxiliary.sparse_sums(chunk, each, self.absorbed, weights) for each, weights in widened)))

    def _recombined(self, chunk: Chunk) -> Sums:
        count = self.regressors.count
        width = count + 2 + self.white * count * (count + 1) // 2
        variance = AuxiliarySums(width, self.absorbed)
        shape = AuxiliarySums(len(self.coordinates.dense) + 4, self.absorbed)

        def of(piece: Chunk) -> Sums:
            z, q = self.regressors(piece), self.coordinates(piece.points)
            sums, (squares, counts), (powers, weights) = self._of_residuals(piece, q)
            variance.add(piece, [*z, *(auxiliary.products_of(z) if self.white else ()), *squares], counts)
            shape.add(piece, [*q, *powers], weights)
            return sums

        return Sums((*reduce(add, map(of, chunk.split(max(width // 4, 16)))), variance.total(), shape.total()))

    def _of_residuals(self, chunk: Chunk, q: Matrix | None = None) -> tuple[Sums, _Targets, _Targets]:
        """Return the run and the sums of powers, and then what each auxiliary regression adds to the regressors."""
        raw = self.residuals.raw(chunk)
        scaled, counts = self.residuals(chunk, raw), repeats(chunk, self.residuals.precision)
        equal, free = self._equalised(chunk, scaled)
        squares = equal * equal
        powers = np.array([np.ones(chunk.size), equal, squares, squares * equal, squares * squares])
        moments = (powers * (free if counts is None else free * counts)).sum(axis=1)
        shape = [*self.powers(chunk), raw / self.residuals.sigma]
        return Sums((self.neighbours(chunk, scaled, q), moments)), ([squares], counts), (shape, chunk.weights)

    def _equalised(self, chunk: Chunk, scaled: Vector) -> tuple[Vector, Any]:
        """Undo the shrinking of residuals in small absorbed levels, and say which rows are left any freedom."""
        if not self.absorbed or not self.levelled:
            return scaled, 1.0
        weights = chunk.weights if self.residuals.precision and chunk.weights is not None else 1.0
        rest = 1 - weights * self.absorbed.leverage(chunk.points.dummies)
        free = rest > NEARLY_ONE
        return np.where(free, scaled / np.sqrt(np.maximum(rest, NEARLY_ONE)), 1.0), free

    def auxiliary(self, system: System, total: Sums, columns: Indices, grams: Sums | None = None) -> Auxiliary:
        """Return a regression on some of the layout's columns: RESET's, or given `grams`, that of the squares.

        In the latter every row counts once, whatever its precision.
        """
        own, counted = np.empty(0), grams is not None
        if self.layout:
            chosen = np.concatenate([[0], columns, np.arange(len(system.raw), len(total[0]))])
            total = Sums((total[0][np.ix_(chosen, chosen)], *(each[:, chosen] for each in total[1:])))
            own = system.noise[columns] / system.lengths[columns]
        absorbed = system.absorbed.unweighted(grams) if grams else system.absorbed
        # A product of two columns can be nothing but rounding, so its own length is no measure of that.
        return Auxiliary.of(total, absorbed, self.regressors.rounding, 1.0 if counted else 1e-30, own)


def diagnose(solution: Solution, passes: Passes) -> dict[str, Finding]:
    """Return the finding of each of `TESTS`."""
    if not solution.residual_length or solution.is_perfect:
        return dict.fromkeys(TESTS, missing("The fit is perfect, so there are no residuals to test."))
    system, regressors = solution.system, AuxiliaryRegressors.of(solution)
    no_leverage, no_order = _without_leverage(solution), _without_order(solution)
    no_white = no_leverage or auxiliary.past_whites_limit(regressors.count, _levels(system))
    wide = regressors.count > auxiliary.WHITE_LIMIT
    sums_of = _ResidualSums(
        Residuals.of(solution),
        regressors,
        Powers.of(solution),
        coordinates(solution),
        Neighbours.of(solution, testable=not no_order),
        system.absorbed,
        levelled=not no_leverage,
        white=not no_white,
        layout=system.layout if wide and regressors.trusted and is_trusted(solution) else None,
    )
    runs, moments, variance, shape, grams, fingerprint = passes.reduce(sums_of)
    found = dict.fromkeys(TESTS, missing(no_leverage)) | {"white": missing(no_white)}
    if not no_leverage:
        squares = sums_of.auxiliary(system, variance, regressors.columns, grams)
        found["breusch_pagan"] = auxiliary.equal_variance(squares, regressors.count, solution.nobs)
        found["jarque_bera"] = jarque_bera(moments)
        if not no_white:
            found["white"] = auxiliary.equal_variance(squares, len(squares.products) - 2, solution.nobs)
    found["reset"] = missing(_INSTRUMENTS)
    if solution.instruments is None:
        powers = sums_of.auxiliary(system, shape, solution.kept)
        found["reset"] = auxiliary.added_powers(powers, solution.df_resid)
    run = sums_of.neighbours.run(runs, solution)
    same_order = fingerprint.order == system.moments.sample.fingerprint.order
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


def _serial(solution: Solution, run: serial.NeighbourSums, no_order: str, same_order: bool) -> tuple[Finding, Finding]:
    nobs, df, absorbed = solution.nobs, solution.df_resid, solution.system.absorbed
    if not same_order:
        return (missing("The rows no longer come in the order of the fit."),) * 2
    if no_order:
        statistic = math.nan if solution.system.design.specification.frequency else serial.statistic_of(run, df)
        return missing(no_order), Finding(statistic, why_missing=no_order)
    if absorbed and absorbed.rank**2 > nobs:  # the bias of the lag's t statistic is about rank / √n
        cause = "Absorbing this many levels correlates neighbouring residuals, whatever the errors do."
        return missing(cause), serial.durbin_watson(run, nobs, df)
    return serial.breusch_godfrey(run, nobs, df), serial.durbin_watson(run, nobs, df)


def _levels(system: System) -> int:
    return sum(system.absorbed.set_sizes)


def _without_order(solution: Solution) -> str:
    """Say why serial correlation cannot be tested, if it cannot."""
    if solution.system.design.specification.frequency:
        return "Frequency weights do not say in what order the repeated rows came."
    if solution.instruments is not None:
        return _INSTRUMENTS
    if _levels(solution.system) > SERIAL_LEVELS:
        return f"Fixed effects correlate the residuals, and the test corrects for at most {SERIAL_LEVELS} levels."
    return ""


def _without_leverage(solution: Solution) -> str:
    try:
        Leverage.of(solution)
    except LimitError:
        return "It needs the rows' leverage, and the fixed effects have more levels than the limit for that."
    return ""
