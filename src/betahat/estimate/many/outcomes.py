"""Regressions of many outcomes on the same terms.

Outcomes with the same gaps have the same sample, and are summed and factorised together. They are taken a few
dozen at a time, since the cross-products of all with all would grow with the square of their number.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple, cast

import numpy as np

from betahat.design.evaluation import Evaluator, stateful_calls
from betahat.design.layout import Layout, lay_out
from betahat.design.specification import Specification
from betahat.estimate import statistics
from betahat.estimate.many.estimates import Estimates, blank, references
from betahat.estimate.solution import Roles, Solution, factorise, widened
from betahat.estimate.system import System
from betahat.estimate.two_stage import solve
from betahat.formula import Factor
from betahat.lanes.elimination import ESTIMATES
from betahat.linalg.arrays import Vector
from betahat.linalg.doubledouble import rounded
from betahat.sources.base import Batch, Reader
from betahat.sources.labels import Values

TOGETHER = 32
"""Outcomes that share a pass, unless the terms are more."""


def for_outcomes(specification: Specification, responses: Sequence[Factor]) -> Specification:
    some = replace(specification, formula=replace(specification.formula, responses=tuple(responses)))
    columns = [column for factor in some.all_factors.values() for column in factor.columns]
    columns += chain(some.keys, *some.formula.fixed_effects, filter(None, [some.weights]))
    return replace(some, kinds={name: specification.kinds[name] for name in columns})


def alike_in_gaps(specification: Specification, reader: Reader) -> Iterator[list[Factor]]:
    """Yield sets of outcomes that are missing in the same rows."""
    patterns = zip(*reader.map(partial(_patterns, specification)), strict=True)
    alike: dict[tuple[bytes, ...], list[Factor]] = {}
    for response, pattern in zip(specification.formula.responses, patterns, strict=True):
        alike.setdefault(pattern, []).append(response)
    step = max(TOGETHER, len(specification.formula.terms))
    return (responses[k : k + step] for responses in alike.values() for k in range(0, len(responses), step))


def _patterns(specification: Specification, batch: Batch) -> list[bytes]:
    evaluator = Evaluator(batch, specification.kinds, {})

    def pattern(response: Factor) -> bytes:
        if any(stateful_calls(response.expression)):  # its gaps are not known until it has learned
            return response.name.encode()
        with np.errstate(all="ignore"):
            gaps = np.isnan(rounded(evaluator.column(response.expression)))
        return hashlib.sha256(np.packbits(gaps).tobytes()).digest()

    return list(map(pattern, specification.formula.responses))


def solve_each(system: System) -> Iterator[Solution]:
    """Yield the regression of each response, from one factorisation unless there are instruments."""
    roles = system.layout.roles
    regressors, responses = roles["exogenous"], roles["responses"]
    if len(roles["endogenous"]) or len(responses) == 1:
        yield from (solve(system, k) for k in range(len(responses)))
        return
    columns = np.append(regressors, responses)
    factorised = factorise(system, columns, len(regressors))
    first, combinations = solve(system), widened(factorised.combinations, columns, len(system.raw))
    for place, response in enumerate(responses.tolist(), len(regressors)):
        yield replace(
            first,
            roles=Roles(regressors, response),
            projections=factorised.factor[factorised.kept, place],
            residual=combinations[place],
            residual_squares=float(factorised.factor.high[place, place]),
        )


class Outcome(NamedTuple):
    """What a table needs of one outcome's fit. The solution itself is too large to keep by the thousand."""

    layout: Layout
    terms: tuple[str, ...]
    measures: tuple[float, ...]
    log_weights: float
    coefficients: Vector
    errors: Vector
    df: Vector | float
    sizes: Mapping[str, float]
    """The root mean square of each dropped column."""

    @staticmethod
    def of(solution: Solution, errors: Vector, df: Vector | float) -> "Outcome":
        system, share = solution.system, statistics.r_squared(solution)
        measures = solution.nobs, solution.rank, solution.spans_constant, solution.residual_length, share
        log_weights = system.moments.log_weights if solution.instruments is None else np.nan
        sizes = {system.layout.names[k]: float(system.lengths[k] / system.lengths[0]) for k in solution.dropped}
        return Outcome(
            system.layout, solution.names, measures, log_weights, solution.coefficients.high, errors, df, sizes
        )


def tabulate(outcomes: Sequence[Outcome | None]) -> Estimates:
    """Put the outcomes under the columns of all their factors' levels together."""
    fitted = {k: outcome for k, outcome in enumerate(outcomes) if outcome}
    layouts = list(dict.fromkeys(outcome.layout for outcome in fitted.values()))
    levels = {name: reduce(_both, (each.levels[name] for each in layouts)) for name in layouts[0].levels}
    layout = lay_out(layouts[0].specification, levels)
    columns = np.append(layout.roles["exogenous"], layout.roles["endogenous"])
    places = {layout.names[column]: k for k, column in enumerate(columns)}
    table, log_weights = blank(len(columns), len(outcomes)), np.zeros(len(outcomes))
    degrees, lacking = np.full((len(columns), len(outcomes)), np.nan), {}
    for k, outcome in fitted.items():
        rows = np.array([places[name] for name in outcome.terms], dtype=np.int64)
        table[:ESTIMATES, k], log_weights[k] = outcome.measures, outcome.log_weights
        table[ESTIMATES + rows, k] = outcome.coefficients
        table[ESTIMATES + len(columns) + rows, k] = outcome.errors
        degrees[rows, k] = outcome.df
    for name, place in references(layout).items():
        level = layout.levels[name].take(np.array([place]))
        lacks = {each: each.levels[name].locate(level)[0] < 0 for each in layouts}
        lacking[name] = np.array([outcome is not None and lacks[outcome.layout] for outcome in outcomes])
    sizes = {
        places[name]: size for outcome in fitted.values() for name, size in outcome.sizes.items() if name in places
    }
    return replace(
        Estimates.of(layout, columns, table, log_weights, lacking, lambda k: sizes.get(k, 0.0)), degrees=degrees
    )


def _both(mine: Values, theirs: Values) -> Values:
    return cast(Values, mine.union(theirs)[0])
