"""The F test of a fit against a larger one that contains it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import DataError, OptionError
from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk, Fitted, coordinates, residuals
from betahat.estimate.solution import Solution
from betahat.inference.questions.anova import added, anova_row, as_columns, refuse_instruments
from betahat.inference.questions.wald import f_tail
from betahat.inference.sandwich.covariance import Covariance
from betahat.inference.sandwich.scores import check_held
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.group_sums import group_sums
from betahat.linalg.lengths import unit_rows

_OUTSIDE = 1e-6  # the share of a column's length that may lie outside the larger model, as rounding of float32 does


class Model(NamedTuple):
    solution: Solution
    passes: Callable[[], Passes]


class _UsedRows(NamedTuple):
    """The used rows: their places, and what a fit says of each."""

    used: Vector
    weights: Vector
    response: Vector
    residuals: Vector
    effects: Matrix
    q: Matrix


def comparison_columns(small: Model, large: Model, covariance: Covariance) -> dict[str, Any]:
    """Return one row for what the larger model adds, tested under its covariance."""
    first, second = small.solution, large.solution
    _check(first, second)
    name = " + ".join(name for name in _terms(second) if name not in _terms(first)) or "added columns"
    if _is_part(first, second):
        known = {first.system.layout.names[column] for column in first.roles.regressors}
        columns = [
            column for column in second.roles.regressors.tolist() if second.system.layout.names[column] not in known
        ]
        return as_columns([anova_row(name, covariance, added(second, columns))])
    ours, theirs = _read(small), _read(large)
    _check_rows(ours, theirs)
    inside = _coordinates_inside(ours, theirs, second)
    if first.rank - len(first.kept) == second.rank - len(second.kept) and bool(first.system.absorbed) == bool(
        second.system.absorbed
    ):
        units = np.linalg.qr(inside, mode="complete")[0].T[len(first.kept) :]
        return as_columns(
            [anova_row(name, covariance, (units, units @ (theirs.q @ (theirs.weights * ours.residuals))))]
        )
    if covariance.kind != "iid":
        raise OptionError(
            f"The fits absorb different fixed effects, which the {covariance.kind} covariance does not cover. "
            "Compare them after with_vcov('iid'), or write those effects as factors in both."
        )
    df, gain = (
        second.rank - first.rank,
        unit_rows(np.sqrt(theirs.weights)[None] * (ours.residuals - theirs.residuals))[1].item(),
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = float(np.square(np.float64(gain) / second.sigma) / df)
    return as_columns([(name, df, gain * gain, statistic, f_tail(statistic, df, covariance.df))])


def _terms(solution: Solution) -> list[str]:
    formula = solution.system.layout.specification.formula
    constant = ["Intercept"] * solution.spans_constant
    return [*constant, *(term.name for term in formula.terms), *map("^".join, formula.fixed_effects)]


def _check(small: Solution, large: Solution) -> None:
    refuse_instruments(small)
    refuse_instruments(large)
    if small.nobs != large.nobs:
        raise _different(f"use different samples, of {small.nobs:,} and {large.nobs:,} rows")
    if small.rank >= large.rank:
        raise DataError(
            f"The first fit must be nested in the second, but they have {small.rank:,} and {large.rank:,} parameters. "
            "Give the smaller fit first. To choose between fits that are not nested, compare their aic."
        )


def _different(how: str) -> DataError:
    return DataError(
        f"The two fits {how}, so they cannot be compared. Fit both on the same rows in the same order, with the same "
        "response and weights; drop beforehand the rows that only one of them can use."
    )


def _is_part(small: Solution, large: Solution) -> bool:
    """Say whether the smaller fit's sums are among the larger's: if so, the rows need not be compared."""
    ours, theirs = small.system, large.system
    places = {theirs.layout.names[column]: column for column in large.roles.regressors.tolist()}
    names = [ours.layout.names[column] for column in small.roles.regressors]
    alike = [each.layout.specification.formula.fixed_effects for each in (ours, theirs)]
    if (
        alike[0] != alike[1]
        or not places.keys() >= set(names)
        or large.rank - small.rank != len(large.kept) - len(small.kept)
    ):
        return False
    mine = np.array([0, *small.roles.regressors, small.roles.response])
    same = np.array([0, *map(places.__getitem__, names), large.roles.response])
    if ours.scaling.take(mine) != theirs.scaling.take(same):
        return False
    sizes = np.outer(ours.lengths[mine], ours.lengths[mine])
    pairs = (ours.raw, theirs.raw), (ours.within, theirs.within)
    return all((np.abs((a[np.ix_(mine, mine)] - b[np.ix_(same, same)]).high) <= 1e-24 * sizes).all() for a, b in pairs)


def _read(model: Model) -> _UsedRows:
    solution = model.solution
    check_held(solution, "Comparing fits whose columns differ", "fit.test on the larger fit")
    values = model.passes().per_row(partial(_values, Fitted.of(solution), residuals(solution), coordinates(solution)))
    used = np.flatnonzero(~np.isnan(values[0]))
    values, count = (
        values if len(used) == values.shape[1] else values.take(used, axis=1),
        len(solution.system.absorbed.shares),
    )
    return _UsedRows(
        used.astype(np.float64), values[0], values[1], values[2], values[3 : 3 + count], values[3 + count :]
    )


def _values(fitted: Fitted, residual: Combination, q: Combination, chunk: Chunk) -> Matrix:
    weights, e = np.ones(chunk.size) if chunk.weights is None else chunk.weights, residual(chunk.points)
    return np.vstack([weights, fitted(chunk) + e, e, *chunk.points.effects, q(chunk.points)])


def _check_rows(ours: _UsedRows, theirs: _UsedRows) -> None:
    if len(ours.used) != len(theirs.used):
        raise _different("use different samples")
    rounding = 1e-14 * (np.abs(ours.response) + np.abs(ours.residuals) + np.abs(theirs.residuals))
    if (np.abs(ours.response - theirs.response) > rounding).any():
        raise _different(
            "have different responses" if np.array_equal(ours.used, theirs.used) else "use different samples"
        )
    if not np.array_equal(ours.weights, theirs.weights):
        raise _different("have different weights")


def _coordinates_inside(ours: _UsedRows, theirs: _UsedRows, large: Solution) -> Matrix:
    """Return the smaller fit's q in the larger's, refusing if they, its effects or its offset reach outside."""
    generator, weights = np.random.default_rng(0), theirs.weights
    probes = [generator.normal(size=int(codes.max()) + 1)[codes.astype(np.int64)] for codes in ours.effects]
    columns = np.vstack([ours.q, *probes, ours.residuals / (np.abs(ours.residuals).max() or 1.0)])
    lengths = np.sqrt(np.square(columns) @ weights)
    columns[-1] -= theirs.residuals / (np.abs(ours.residuals).max() or 1.0)
    inside = theirs.q @ (columns * weights).T
    if absorbed := large.system.absorbed:
        codes = theirs.effects.astype(np.int32)
        sums = [
            group_sums(each, size, list(columns), weights) for each, size in zip(codes, absorbed.sizes, strict=True)
        ]
        for each, effects in zip(codes, absorbed.solve(sums, lengths), strict=True):
            columns -= effects[each].T
    columns -= inside.T @ theirs.q
    if (np.sqrt(np.square(columns) @ weights) > _OUTSIDE * lengths).any():
        raise DataError(
            "The fits are not nested: the second cannot reproduce every term of the first. Add the first's terms to "
            "the second, or compare their aic."
        )
    return np.asarray(inside[:, : len(ours.q)])
