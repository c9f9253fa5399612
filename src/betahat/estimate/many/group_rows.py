"""Passes that apply each group's solution to rows: for robust errors, fitted values and predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from betahat.design.rows import Rows
from betahat.errors import DataError
from betahat.estimate.many.expansion import identified
from betahat.estimate.many.group_systems import Groups, GroupSystems
from betahat.estimate.passes import changed, check_unchanged
from betahat.lanes.elimination import ESTIMATES, NOBS, RANK, RESIDUAL_LENGTH
from betahat.lanes.residuals import influence_squares, residualise
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.base import Batch, Reader, Source, Sums

_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
_RESTS_ON = 1e-12  # the share of its variance from rows of leverage one at which a coefficient has no robust error


def robust_errors(found: GroupSystems, table: Matrix, kind: str, nearly_one: float, reader: Reader) -> Matrix:
    """Return a row of errors for each term, in working units. `nearly_one` is the least 1 - h that is not zero."""
    roots, terms = _roots(found), found.groups.expansion.columns.regressors
    lengths = np.linalg.norm(roots[:, :, :terms], axis=1)
    roots[:, :, :terms] /= np.where(lengths > 0, lengths, 1.0)[:, None]  # so that no square leaves the range
    function = partial(_influences, found.groups, found.squares, roots, _POWERS[kind], nearly_one)
    fingerprint, sums = reader.reduce(partial(_again, found.groups, function))
    check_unchanged(found.sample.fingerprint, fingerprint, ordered=False)
    df = np.where(table[NOBS] > table[RANK], table[NOBS] - table[RANK], np.nan)
    factor = (table[NOBS] if kind == "HC1" else df) / df * (table[RESIDUAL_LENGTH] > 0)
    errors: Matrix = (lengths * np.sqrt(sums[:, 0] * factor[:, None])).T
    errors[np.isnan(table[ESTIMATES : ESTIMATES + terms]) | (sums[:, 1] > _RESTS_ON).T] = np.nan
    return errors


def _roots(found: GroupSystems) -> Matrix:
    """Return each group's R⁻ᵀ, with its diagonal again as a last column."""
    terms, origins = found.groups.expansion.columns.regressors, found.groups.origins
    squares, diagonal = found.squares[:, :terms, :terms], np.arange(terms)
    pivots = squares.high[:, diagonal, diagonal]
    roots = np.ones((len(pivots), terms, terms + 1))
    roots[:, :, :terms] = np.tril(squares.high, -1) + np.eye(terms)
    for j in range(1, 0 if origins is None else terms):
        assert origins is not None
        moved = sum((squares[:, j, k] * origins[:, k] for k in range(1, j)), origins[:, j])
        roots[:, j, 0] = (squares[:, j, 0] - moved).high
    roots /= np.sqrt(np.where(pivots > 0, pivots, np.inf))[:, :, None]
    return roots


def _influences(groups: Groups, squares: DoubleDouble, roots: Matrix, power: int, nearly_one: float, rows: Rows) -> Any:
    frequency = groups.expansion.columns.frequency
    parts = (
        (piece.codes, residualise(squares, piece.codes, piece.columns).high, piece.weights)
        for piece in groups.pieces(rows)
    )
    sums = (
        influence_squares(roots, codes, left, np.empty(0) if weights is None else weights, frequency, power, nearly_one)
        for codes, left, weights in parts
    )
    return reduce(add, sums)


def _again(groups: Groups, function: Callable[[Rows], Any], batch: Batch) -> Sums:
    try:
        rows = groups.rows(batch)
        return Sums((rows.sample.fingerprint, function(rows)))
    except DataError as error:  # these rows raised nothing when they were fitted
        raise changed() from error


@dataclass(frozen=True, eq=False)
class _Residuals:
    """Gives every row of a batch its response less its prediction; or its prediction, if it is `predicting`."""

    groups: Groups
    squares: DoubleDouble
    predicting: bool
    mean_weights: Vector | None = None
    """Given for new rows, which may break a collinearity of their group. It is NaN for a group with no rows."""

    def __call__(self, rows: Rows) -> Vector:
        expansion, values = self.groups.expansion, np.full(rows.size, np.nan)
        terms = expansion.columns.regressors
        for chosen, codes, columns, _ in self.groups.pieces(rows):
            if self.predicting:
                origins = self.groups.origins
                columns[terms] = np.zeros(len(codes)) if origins is None else -origins[codes, terms]
            left = residualise(self.squares, codes, columns)
            found = (
                left[terms]
                if self.groups.exponents is None
                else left[terms].scaled(self.groups.exponents[codes, terms])
            )
            own = (expansion.offsets(rows, chosen) - found).high if self.predicting else found.high
            if self.mean_weights is not None:
                pivots, weights = self.squares.high.diagonal(0, 1, 2)[codes, :terms].T, self.mean_weights[codes]
                own[~identified(pivots, left.high[:terms], weights) | np.isnan(weights)] = np.nan
            values[chosen] = own
        return rows.spread(values)

    def of_batch(self, batch: Batch) -> Vector:
        return self(self.groups.rows(batch))


def per_row(found: GroupSystems, source: Source, fitted: bool) -> Vector:
    """Return each input row's fitted value or residual, NaN if it was not used."""
    reader = source.open(found.groups.expansion.design.specification.request)
    function = partial(_again, found.groups, _Residuals(found.groups, found.squares, fitted))
    fingerprints, values = zip(*reader.map(function), strict=True)
    check_unchanged(found.sample.fingerprint, reduce(add, fingerprints), ordered=True)
    return np.concatenate(values)


def predict(found: GroupSystems, source: Source) -> Vector:
    """Return each new row's prediction by its own group's fit, NaN where there is none."""
    groups = replace(found.groups, expansion=found.groups.expansion.for_new_rows)
    request = groups.expansion.design.specification.request
    source.kinds([*dict(request.numbers), *request.labels])
    mean_weights = found.total_weight / np.where(found.rows > 0, found.rows, np.nan)
    return np.concatenate(
        list(source.open(request).map(_Residuals(groups, found.squares, True, mean_weights).of_batch))
    )
