"""Average marginal effects, and standardised coefficients.

A prediction is linear in the coefficients, so its mean derivative is the mean derivative of the design's
row times them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.design.layout import Layout, column_name, level_names
from betahat.design.transforms import suffixes
from betahat.errors import OptionError, suggest
from betahat.estimate.passes import Passes
from betahat.estimate.prediction import for_prediction
from betahat.estimate.scoring import Fitted
from betahat.estimate.solution import Solution
from betahat.formula import Factor
from betahat.inference.questions.changes import ChangesByGroup, Variable, change_sums, contrasted
from betahat.inference.questions.derivatives import is_smooth
from betahat.inference.questions.grid_estimates import GridEstimates
from betahat.inference.questions.hypotheses import combination_columns
from betahat.inference.questions.means import KeyedEstimates, inestimable_cause, keys_of
from betahat.inference.questions.reference_grid import ReferenceGrid
from betahat.inference.questions.variables import column_of, listed_names
from betahat.inference.sandwich.covariance import Covariance
from betahat.inference.student import check_level, tidy_columns
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import Note, keyword


def marginal_effects(
    grid: ReferenceGrid,
    covariance: Covariance,
    passes: Callable[[Sequence[str]], Passes],
    wanted: Any,
    by: Any,
    level: float,
) -> KeyedEstimates:
    """Return the variables' mean effects in each group of rows, with all rows put at each of the grid's `at`."""
    check_level(level)
    solution, layout = grid.solution, grid.solution.system.layout
    terms = layout.by_term(solution.roles.regressors)
    factors = list(dict.fromkeys(factor for term in terms for factor in term.factors))
    variables = _chosen(layout, factors, wanted)
    groups = [name for name in listed_names("by", by) if name not in grid.at]
    names = [name for variable in variables for name in _row_names(layout, variable)]
    if steps := [name for name in grid.at if name not in layout.specification.kinds]:
        raise OptionError("Slopes are taken ", keyword("at"), f" values of columns, which {steps[0]} is not.")
    if grid.passes is None and all(_needs_no_rows(grid, each, groups) for each in variables):
        keys, means = _from_grid(grid, variables, grid.targets([*groups, *grid.at]))
    else:
        keys, means = _from_rows(grid, passes(groups), factors, variables, list(dict.fromkeys(groups)), len(names))
    # From group by group to variable by variable.
    count = len(means) // max(1, len(names))
    means = means[np.arange(len(means)).reshape(count, len(names)).T.ravel()]
    found = GridEstimates.of_rows(solution, means)
    columns = tidy_columns(np.repeat(names, count).tolist(), *found.with_errors(solution, covariance), level)
    keys = {name: values.gather(np.tile(np.arange(count), len(names))) for name, values in keys.items()}
    notes = []
    if lost := np.count_nonzero(np.isfinite(found.values.high) & ~found.estimable(solution)):
        said = f"No estimate for {lost:,} of {len(means):,} slopes: {inestimable_cause(grid)}."
        notes.append(Note(said, topic="inestimable"))
    return KeyedEstimates(keys, columns, notes)


def _needs_no_rows(grid: ReferenceGrid, variable: Variable, groups: Sequence[str]) -> bool:
    """Say whether a variable's effect is the same in all rows of a group."""
    layout, column = grid.solution.system.layout, column_of(variable.factor) if variable.factor else variable.name
    if column is None or (variable.factor and column in (*groups, *grid.at)):
        return False
    terms = [term.factors for term in layout.by_term(grid.solution.roles.regressors)]
    terms += [(offset,) for offset in layout.specification.formula.offsets]
    others = (
        each
        for term in terms
        if any(column in each.columns for each in term)
        for each in term
        if column_of(each) != column
    )
    return all(name in grid.variables and grid.levels(name) for name in groups) and all(
        name in grid.variables and name in (*groups, *grid.at) for each in others for name in each.columns
    )


def _from_grid(
    grid: ReferenceGrid, variables: Sequence[Variable], targets: Sequence[str]
) -> tuple[dict[str, pl.Series], DoubleDouble]:
    layout, codes = grid.solution.system.layout, grid.codes(targets)
    parts = [DoubleDouble.zeros((codes.shape[1], 0, len(layout.names) + 1))]
    for variable in variables:
        name = grid.variable(variable.name)
        needed = {name}.issubset
        if variable.name in layout.levels and variable.factor:
            rows = grid.rows([*targets, name], needed).reshape(codes.shape[1], -1, len(layout.names) + 1)
            others, first = contrasted(layout, variable.factor)
            parts.append(rows[:, others] - rows[:, [first]])
        else:
            parts.append(grid.rows(targets, needed, rate=name)[:, None])
    return keys_of(grid, targets, codes), DoubleDouble.concatenate(parts, axis=1).reshape(-1, len(layout.names) + 1)


def _from_rows(
    grid: ReferenceGrid,
    passes: Passes,
    factors: Sequence[Factor],
    variables: Sequence[Variable],
    groups: Sequence[str],
    count: int,
) -> tuple[dict[str, pl.Series], DoubleDouble]:
    """Return the mean changes in the design's row: for each group and setting in turn, `count` rows."""
    solution, system = grid.solution, grid.solution.system
    layout, codes = system.layout, grid.codes(list(grid.at))
    offsets = [layout.specification.all_factors[name] for name in Fitted.offsets_of(solution)]
    sums = partial(change_sums, system.design, layout, factors, offsets, variables)
    width = len(layout.names) + 2  # the layout's columns, the offsets, and what belongs to no column
    if not groups and not grid.at:
        return {}, passes.reduce(sums)[0, :, :-1] / system.raw[0, 0]
    design = replace(
        system.design, specification=replace(for_prediction(solution), weights=layout.specification.weights)
    )
    settings = {name: grid.setting(name) for name in grid.at}
    _, found = passes.reduce(ChangesByGroup(design, layout, sums, count * width, groups, settings, codes))
    order = found.levels.order()
    keys = {
        name: values.gather(np.repeat(order, codes.shape[1]))
        for name, values in zip(groups, found.levels.shown(), strict=False)
    }
    keys |= keys_of(grid, list(grid.at), np.tile(codes, len(order)))
    return keys, (found.sums[order, 1:] / found.sums[order, :1]).reshape(-1, width)[:, :-1]


def standardized_columns(solution: Solution, covariance: Covariance, level: float) -> dict[str, Any]:
    """Return the slopes times sd(x) / sd(y), with those standard deviations taken as known."""
    system, first = solution.system, int(solution.has_intercept)
    columns, raw = np.append(solution.kept[first:], solution.roles.response), system.raw
    spreads = np.sqrt(np.maximum((raw[columns, columns] - raw[0, columns] * (raw[0, columns] / raw[0, 0])).high, 0.0))
    response = spreads[-1] if spreads[-1] > 1e-15 * system.lengths[columns[-1]] else np.nan
    ratios = np.ldexp(spreads[:-1] / response, system.scaling.exponent(columns[:-1]) - solution.response_exponent)
    estimates = solution.coefficients.high[first:] * ratios
    directions = solution.directions.high[first:] * ratios[:, None]
    return combination_columns(list(solution.names[first:]), estimates, directions, covariance, level)


def _chosen(layout: Layout, factors: Sequence[Factor], wanted: str | Sequence[str] | None) -> list[Variable]:
    formula = layout.specification.formula
    absorbed = {name for each in formula.effects for name in each.columns}
    absorbed.update(name for each in formula.slopes for name in each.columns)
    known: dict[str, Variable] = {}
    for factor in factors:
        smooth = [
            name for name in factor.columns if factor.name not in layout.levels and is_smooth(factor.expression, name)
        ]
        for variable in [Variable(name) for name in smooth] or [Variable(factor.name, factor)]:
            # The fixed effects would change with such a variable, by an amount that has no standard error.
            if absorbed.isdisjoint(factor.columns if variable.factor else [variable.name]):
                known[variable.name] = variable
    aliases = {(each.factor and column_of(each.factor)) or name: each for name, each in known.items()} | known
    names: Any = list(known) if wanted is None else wanted if isinstance(wanted, list | tuple) else [wanted]
    for name in names:
        if isinstance(name, str) and name in absorbed:
            raise OptionError(
                f"There is no slope for {name!r}, which also acts through the absorbed effects: they have no "
                "standard errors. Write those effects as terms before the |."
            )
        if not isinstance(name, str) or name not in aliases:
            raise OptionError(f"There is no slope for {name!r}. {suggest(str(name), known)}")
        column = (own := aliases[name].factor) and column_of(own)
        if others := [each.name for each in factors if column in each.columns and each != own]:
            raise OptionError(
                f"The levels of {name} cannot be changed while {others[0]} stays as it is. Use the column in one form "
                "throughout the formula, or ask for the other variables by name."
            )
    return [aliases[name] for name in names]


def _row_names(layout: Layout, variable: Variable) -> list[str]:
    if variable.factor is None:
        return [variable.name]
    if variable.name not in layout.levels:
        return [variable.name + suffix for suffix in suffixes(variable.factor.expression)]
    labels = level_names(variable.factor, layout.levels[variable.name])
    return [column_name(variable.factor, labels[k], True) for k in contrasted(layout, variable.factor)[0]]
