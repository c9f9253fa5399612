"""The F test of each fit against a larger one that contains it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from betahat.absorb.dummies import Dummies
from betahat.errors import DataError, OptionError
from betahat.estimate.combination import Combination
from betahat.estimate.passes import Passes, by_row
from betahat.estimate.scoring import Chunk, Fitted, coordinates, residuals
from betahat.estimate.solution import Solution
from betahat.inference.questions.anova import added, anova_row, refuse_instruments
from betahat.inference.questions.wald import f_tail
from betahat.inference.sandwich.covariance import Covariance
from betahat.inference.sandwich.scores import check_held
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.doubledouble import rounded
from betahat.linalg.lengths import unit_rows

_OUTSIDE = 1e-6  # the share of a column's length that may lie outside the larger model, as rounding of float32 does


class Model(NamedTuple):
    """A fit, and how to open its rows if they are needed."""

    solution: Solution
    passes: Callable[[], Passes]


class _UsedRows(NamedTuple):
    """The used rows: their indices, and what a fit says of each."""

    used: Indices
    weights: Vector
    response: Vector
    residuals: Vector
    dummies: Dummies
    q: Matrix


def comparison_rows(models: Sequence[Model], covariance: Covariance) -> list[tuple[Any, ...]]:
    """Return a row for what each model adds to the one before it, tested in the last under its covariance."""
    read = cache(lambda k: _read(models[k]))
    solutions, last = [model.solution for model in models], len(models) - 1
    for k in range(last):
        _check(solutions[k], solutions[k + 1])
    largest, rows = solutions[-1], []
    for k, (first, second) in enumerate(pairwise(solutions)):
        name = " + ".join(name for name in _terms(second) if name not in _terms(first)) or "added columns"
        if _is_part(first, second) and (second is largest or _is_part(second, largest)):
            step, later = _further(second, first, largest), _further(largest, second, largest)
            rows.append(anova_row(name, covariance, added(largest, step, later)))
            continue
        ours, theirs = read(k), read(k + 1)
        _check_rows(ours, theirs)
        inside = _coordinates_inside(ours, theirs, second)
        if _absorb_alike(first, largest):
            units = np.linalg.qr(inside, mode="complete")[0].T[len(first.kept) :]
            departures = units @ (theirs.q @ (theirs.weights * ours.residuals))
            if second is not largest:
                _check_rows(theirs, read(last))
                units = units @ _coordinates_inside(theirs, read(last), largest).T
            rows.append(anova_row(name, covariance, (units, departures)))
            continue
        if covariance.kind != "iid":
            raise OptionError(
                f"The fits absorb different fixed effects, which the {covariance.kind} covariance does not cover. "
                "Compare them after with_vcov('iid'), or write those effects as factors in all."
            )
        df = second.rank - first.rank
        gain = unit_rows(np.sqrt(theirs.weights)[None] * (ours.residuals - theirs.residuals))[1].item()
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = float(np.square(np.float64(gain) / largest.sigma) / df)
        rows.append((name, df, gain * gain, statistic, f_tail(statistic, df, covariance.df)))
    return rows


def _absorb_alike(small: Solution, large: Solution) -> bool:
    """Nested effects of one rank are the same."""
    return small.system.absorbed.rank == large.system.absorbed.rank


def _further(large: Solution, small: Solution, within: Solution) -> list[int]:
    """Return the regressors that one fit has and another lacks, as columns of a third."""
    ours, theirs = ({each.system.layout.names[column] for column in each.roles.regressors} for each in (large, small))
    further, names = ours - theirs, within.system.layout.names
    return [column for column in within.roles.regressors.tolist() if names[column] in further]


def _terms(solution: Solution) -> list[str]:
    formula = solution.system.layout.specification.formula
    constant = ["Intercept"] * solution.spans_constant
    return [*constant, *(term.name for term in formula.terms), *(each.name for each in formula.effects)]


def _check(small: Solution, large: Solution) -> None:
    refuse_instruments(small)
    refuse_instruments(large)
    if small.nobs != large.nobs:
        raise _different(f"use different samples, of {small.nobs:,} and {large.nobs:,} rows")
    if small.rank >= large.rank:
        raise DataError(
            f"Each fit must be nested in the next, but two have {small.rank:,} and {large.rank:,} parameters. "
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
    indices = {theirs.layout.names[column]: column for column in large.roles.regressors.tolist()}
    names = [ours.layout.names[column] for column in small.roles.regressors]
    alike = [each.layout.specification.formula.effects for each in (ours, theirs)]
    if (
        alike[0] != alike[1]
        or not indices.keys() >= set(names)
        or large.rank - small.rank != len(large.kept) - len(small.kept)
    ):
        return False
    mine = np.array([0, *small.roles.regressors, small.roles.response])
    same = np.array([0, *map(indices.__getitem__, names), large.roles.response])
    if ours.scaling.take(mine) != theirs.scaling.take(same):
        return False
    sizes = np.outer(ours.lengths[mine], ours.lengths[mine])
    pairs = (ours.raw, theirs.raw), (ours.within, theirs.within)
    return all((np.abs((a[np.ix_(mine, mine)] - b[np.ix_(same, same)]).high) <= 1e-24 * sizes).all() for a, b in pairs)


def _read(model: Model) -> _UsedRows:
    solution = model.solution
    check_held(solution, "Comparing fits whose columns differ", "fit.test on the larger fit")
    function = partial(_values, Fitted.of(solution), residuals(solution), coordinates(solution))
    batches, dummies = zip(
        *model.passes().collect(partial(_with_dummies, function, len(solution.residual))), strict=True
    )
    values = np.concatenate(batches, axis=1)
    used = np.flatnonzero(~np.isnan(values[0]))
    values = values if len(used) == values.shape[1] else values.take(used, axis=1)
    return _UsedRows(used, values[0], values[1], values[2], Dummies.concatenate(dummies), values[3:])


def _with_dummies(function: Callable[[Chunk], Matrix], width: int, chunk: Chunk) -> tuple[Matrix, Dummies]:
    return by_row(function, width, False, chunk), chunk.points.dummies


def _values(fitted: Fitted, residual: Combination, q: Combination, chunk: Chunk) -> Matrix:
    weights, e = chunk.weights_or_ones, residual(chunk.points)
    return np.vstack([weights, fitted(chunk) + e, e, q(chunk.points)])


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
    probes = [
        generator.normal(size=codes.max() + 1)[codes] * (1.0 if x is None else rounded(x))
        for codes, x in ours.dummies.sets
    ]
    columns = np.vstack([ours.q, *probes, ours.residuals / (np.abs(ours.residuals).max() or 1.0)])
    lengths = np.sqrt(np.square(columns) @ weights)
    columns[-1] -= theirs.residuals / (np.abs(ours.residuals).max() or 1.0)
    inside = theirs.q @ (columns * weights).T
    if absorbed := large.system.absorbed:
        columns = absorbed.residuals(theirs.dummies, columns, weights)
    columns -= inside.T @ theirs.q
    if (np.sqrt(np.square(columns) @ weights) > _OUTSIDE * lengths).any():
        raise DataError(
            "The fits are not nested: the second cannot reproduce every term of the first. Add the first's terms to "
            "the second, or compare their aic."
        )
    return np.asarray(inside[:, : len(ours.q)])
