"""Predictions on a reference grid, as linear functions of the estimates, so that they can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.estimate.estimability import is_estimable
from betahat.estimate.solution import Solution
from betahat.inference.questions.reference_grid import ReferenceGrid, check_entries
from betahat.inference.sandwich.covariance import Covariance
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble

_NULL = 1e-8  # what rounding leaves of an estimable row's product with a null vector


@dataclass(frozen=True, eq=False)
class GridEstimates:
    """Rows c'b + e'a, where e weighs the absorbed effects a.

    With A the effects' shares of the columns, a = A_y - A_x b. So a row is (c - A_x'e)'b + e'A_y, and its two parts
    are uncorrelated under the classical covariance, the second with variance σ² e'(D'WD)⁻e.
    """

    values: DoubleDouble
    within: DoubleDouble
    """c - A'e, in working units."""
    directions: DoubleDouble
    """How the first part moves with θ."""
    effects: Matrix
    """How the second moves with further independent coordinates. If that is unknown, only whether it does."""
    null: Matrix
    """e times some solutions of Da = 0."""

    @staticmethod
    def of(
        grid: ReferenceGrid, covariance: Covariance, targets: Sequence[str], moving: Sequence[str] = ()
    ) -> "GridEstimates":
        """Return each combination of the targets. With `moving`, only differences in those variables are meant."""
        solution, rows = grid.solution, grid.rows(targets, lambda own: not moving or not own.isdisjoint(moving))
        found = GridEstimates.of_rows(solution, rows)
        formula = solution.system.layout.specification.formula
        absorbed = [name for effect in formula.effects for name in effect.columns]
        absorbed += grid.variables_of(slope.name for slope in formula.slopes)
        if not absorbed or (moving and set(moving).isdisjoint(absorbed)):
            return found
        own = [name for name in targets if name in absorbed]
        weights, group = _effect_weights(grid, own), grid.indices(own, targets, grid.codes(targets))
        within = found.within - _shares(solution, weights)[group]
        null = np.hstack(weights) @ np.vstack(solution.system.absorbed.null_vectors)
        root = _effects_root(solution, weights, null) if _covers_effects(solution, covariance) else np.eye(len(null))
        return GridEstimates(
            _values(solution, within, rows), within, _directions(solution, within), root[group], null[group]
        )

    @staticmethod
    def of_rows(solution: Solution, rows: DoubleDouble) -> "GridEstimates":
        """Return rows of the design, in the data's units and each followed by its offset, without absorbed effects."""
        scaling, columns, none = solution.system.scaling, range(len(solution.residual)), np.zeros((len(rows), 0))
        origins = np.where(np.isin(columns, solution.roles.regressors), scaling.origin(columns), 0.0)
        within = (rows[:, :-1] - rows[:, :1] * origins).scaled(-scaling.exponent(columns))
        return GridEstimates(_values(solution, within, rows), within, _directions(solution, within), none, none)

    def differences(self, first: Indices, second: Indices) -> "GridEstimates":
        """Return some rows less others."""
        check_entries(len(first), self.within.shape[1] + self.effects.shape[1])
        return GridEstimates(*(each[first] - each[second] for each in vars(self).values()))

    def estimable(self, solution: Solution) -> Mask:
        """Say which rows the data determine."""
        return is_estimable(solution, self.within) & self.effects_estimable & np.isfinite(self.values.high)

    @property
    def effects_estimable(self) -> Mask:
        """Which rows weigh the absorbed effects in a way that the data determine."""
        return np.asarray((np.abs(self.null) < _NULL).all(axis=1))

    def with_errors(self, solution: Solution, covariance: Covariance) -> tuple[Vector, Vector, Vector]:
        """Return the estimates, their standard errors and their degrees of freedom."""
        known, directions = self.estimable(solution), self.directions.high
        effects = np.linalg.norm(self.effects, axis=1)
        effects = effects * covariance.scale if _covers_effects(solution, covariance) else np.where(effects, np.nan, 0)
        errors = np.where(known, np.hypot(covariance.errors(directions), effects), np.nan)
        df = np.where(np.isnan(errors), np.nan, covariance.degrees_of_freedom(directions))
        return np.where(known, self.values.high, np.nan), errors, df

    def correlations(self, covariance: Covariance, rows: Indices) -> Matrix:
        """Return the correlations of some rows, whose errors are positive."""
        directions = self.directions.high[rows] / (covariance.scale or 1.0)  # so that no variance leaves the floats
        variance = covariance.matrix(directions) + self.effects[rows] @ self.effects[rows].T
        deviations = np.sqrt(variance.diagonal())
        return np.asarray(variance / np.outer(deviations, deviations))


def _covers_effects(solution: Solution, covariance: Covariance) -> bool:
    """Say whether the absorbed effects have a known variance."""
    return covariance.kind == "iid" and solution.system.absorbed.has_sums


def _shares(solution: Solution, weights: Sequence[Matrix]) -> DoubleDouble:
    """Return A'e for each row e.

    A model saved without its sums knows only the effects in its residual and in its identities. Each of those has a
    column of its own, the response or a dropped one, and putting them there keeps every estimate and its estimability.
    """
    absorbed, averages = solution.system.absorbed, DoubleDouble.of(np.hstack(weights))
    if absorbed.has_sums:
        return averages @ DoubleDouble.concatenate(absorbed.shares)
    shares = DoubleDouble.zeros((len(averages), len(solution.residual)))
    for sums, columns in (
        (solution.residual[None], [solution.roles.response]),
        (solution.identities, solution.dropped),
    ):
        if len(sums):
            shares[:, columns] = (
                averages @ DoubleDouble.concatenate(absorbed.effects_of(sums)) / sums[np.arange(len(sums)), columns]
            )
    return shares


def _values(solution: Solution, within: DoubleDouble, rows: DoubleDouble) -> DoubleDouble:
    """The residual of a row whose response is zero is minus its prediction."""
    origin = float(solution.system.scaling.origin(solution.roles.response))
    return rows[:, 0] * origin + rows[:, -1] - (within @ solution.residual).scaled(solution.response_exponent)


def _directions(solution: Solution, within: DoubleDouble) -> DoubleDouble:
    return within[:, solution.kept] @ solution.inverse.T


def _effect_weights(grid: ReferenceGrid, targets: Sequence[str]) -> list[Matrix]:
    """Return e for each combination of the targets: equal weights on the levels that agree with it and with `at`."""
    system, codes = grid.solution.system, grid.codes(targets)
    specification, found = system.layout.specification, []
    check_entries(codes.shape[1], sum(system.absorbed.set_sizes))
    for effect, levels in zip(specification.formula.effects, system.absorbed.levels, strict=True):
        agrees = np.ones((codes.shape[1], len(levels)), dtype=np.bool_)
        for name, labels in zip(effect.columns, levels.by_column(), strict=True):
            if name in targets or name in grid.at:
                own = labels.among(grid.setting(name).levels)
                agrees &= own == codes[targets.index(name), :, None] if name in targets else own >= 0
        with np.errstate(invalid="ignore"):
            weights = agrees / agrees.sum(axis=1, keepdims=True)
        found += [weights] * effect.intercept
        for slope in effect.slopes:
            product = ((slope.name, 0),)
            values = system.design.scaling.working(specification.products[product], grid.averaged(targets, (), product))
            found.append(weights * DoubleDouble.of(values).high)
    return found


def _effects_root(solution: Solution, weights: Sequence[Matrix], null: Matrix) -> Matrix:
    """Return U with UU' = E(D'WD)⁻E', as far as estimable rows and estimable differences of rows go.

    The solver needs estimable rows. So from any other is taken the first row that shares its part in the null space.
    """
    first = np.array([np.argmax((np.abs(null - each) < _NULL).all(axis=1)) for each in null])
    estimable = (np.abs(null) < _NULL).all(axis=1, keepdims=True)
    sums = [np.ascontiguousarray(np.nan_to_num(np.where(estimable, each, each - each[first])).T) for each in weights]
    solved = solution.system.absorbed.solve(sums, np.zeros(len(null)))
    values, axes = np.linalg.eigh(sum(each.T @ effects for each, effects in zip(sums, solved, strict=True)))
    return np.asarray(axes * np.sqrt(np.maximum(values, 0.0)))
