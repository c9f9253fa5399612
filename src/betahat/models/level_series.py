"""From a fit to estimates along a factor's levels: its event study, and its adjusted means."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import LimitError, OptionError, suggest, warn
from betahat.formula import Factor, Term
from betahat.inference.questions.means import KeyedEstimates, adjusted_means
from betahat.inference.questions.reference_grid import ReferenceGrid
from betahat.inference.questions.variables import column_of, listed_names
from betahat.inference.student import DRAWN, TIDY
from betahat.linalg.arrays import Indices
from betahat.models.grids import grid_of
from betahat.models.regression import Regression
from betahat.report.plots.figures import spelled
from betahat.report.plots.level_plots import MOST_SERIES, MeansPlot, Series
from betahat.sources.numbers import as_shown


def event_series(fit: Regression, x: str | None, name: str | None, level: float) -> tuple[str, Series]:
    """Return the name of event time, and a term's coefficients along it. `x` names the term or its factor."""
    solution, layout = fit.solution, fit.solution.system.layout
    term, factor, columns = _event_term(fit, x)
    own = np.isin(solution.kept, columns)
    numbers = np.full((len(layout.names) + 1, len(DRAWN)), np.nan)
    numbers[solution.kept] = fit.tested(level)[[TIDY.index(each) for each in DRAWN]].T
    # A level that was dropped for a collinearity with the others is held at zero, like a chosen reference.
    weights = np.abs(solution.identities.high) * solution.system.lengths
    tied = weights[:, solution.kept[own]].max(axis=1, initial=0.0) > 1e-6 * weights.max(axis=1, initial=0.0)
    is_reference = (columns < 0) | np.isin(columns, solution.dropped[tied])
    levels = as_shown(layout.levels[factor.name].shown()[0], layout.specification.kinds.get(column_of(factor) or ""))
    shown = np.ones(len(levels), dtype=np.bool_)
    if levels.dtype.is_numeric() and not is_reference.all():  # such as -1000, for the units that are never treated
        times = levels.cast(pl.Float64).to_numpy()
        first, last = times[~is_reference].min(), times[~is_reference].max()
        shown = np.abs(times - np.clip(times, first, last)) <= max(last - first, np.diff(times).min(initial=np.inf))
    estimate, low, high = numbers[columns[shown]].T
    name, references = name or layout.specification.formula.text, levels.filter(shown & is_reference).to_list()
    series = Series(name, levels.filter(shown).to_list(), estimate, low, high, references)
    return column_of(factor) or (factor.columns[0] if len(factor.columns) == 1 else term.name), series


def _event_term(fit: Regression, x: str | None) -> tuple[Term, Factor, Indices]:
    """Return the first term that has one column for each level, of i() if there is one, with those columns or -1."""
    layout, found = fit.solution.system.layout, []
    for block, grid in zip(layout.specification.blocks, layout.grids, strict=True):
        for columns in grid.T if len(block.factors) == 1 else ():
            if len(own := np.intersect1d(columns, fit.solution.roles.regressors)) and (term := layout.terms[own[0]]):
                factor = layout.specification.all_factors[block.factors[0]]
                is_event = factor.function == "i"
                found.append(((not is_event, len(term.factors) == 1 and not is_event, own[0]), term, factor, columns))
    if not found:
        raise OptionError(
            "The model has no term with a coefficient for each event time. Add one, as in i(time, ref=-1)."
        )
    found.sort(key=lambda each: each[0])
    for _, term, factor, columns in found:
        if x in (None, term.name, factor.name, *factor.columns):
            return term, factor, columns
    raise OptionError(f"There is no term {x!r} to draw by level. {suggest(str(x), [each[1].name for each in found])}")


def factorial_terms(grid: ReferenceGrid) -> list[list[str]]:
    """Return the sets of factors that share a term and are in no larger such set: interactions first."""
    layout = grid.solution.system.layout
    terms = layout.by_term(grid.solution.roles.regressors)
    variables = (grid.variables_of(each.name for each in term.factors) for term in terms)
    sets = {frozenset(own): own for each in variables if (own := [name for name in each if grid.levels(name)])}
    return sorted(
        (own for key, own in sets.items() if not any(key < other for other in sets)), key=lambda own: len(own) < 2
    )


def means_to_plot(fit: Regression, x: str | None, by: Any, at: Mapping[str, Any], level: float) -> MeansPlot:
    """Return the means along `x`; by default along the first factor, and by those that it is crossed with."""
    grid = grid_of(fit, at)
    crossings = factorial_terms(grid)
    if x is None and not (
        x := next((name for each in crossings for name in each if name not in listed_names("by", by)), None)
    ):
        raise OptionError("The model has no factor whose means could be drawn. Use plot('line'), or give x= and at=.")
    if by is None:
        x = grid.variable(x)
        by = [name for name in next((each for each in crossings if x in each), []) if name != x][:1]
    found = adjusted_means(grid, fit.covariance, x, by, level)
    for note in found.notes:
        warn(note)
    return means_plot(fit, grid, found, level)


def means_plot(fit: Regression, grid: ReferenceGrid, found: KeyedEstimates, level: float) -> MeansPlot:
    """Return a table of means as a line along its first factor for each combination of the others."""
    (x, *by), members = found.keys, dict[tuple[object, ...], list[int]]()
    for row in range(len(found.keys[x])):
        members.setdefault(tuple(found.keys[name][row] for name in by), []).append(row)
    if len(members) > MOST_SERIES:
        raise LimitError(
            f"A plot has at most {MOST_SERIES} lines, and by gives {len(members):,}. Choose levels with at=."
        )
    lines = [
        Series(
            ", ".join(map(spelled, key)),
            found.keys[x].gather(rows).to_list(),
            *(found.numbers[name][rows] for name in DRAWN),
        )
        for key, rows in members.items()
    ]
    return MeansPlot(lines, x, by, fit.response, level, *held_values(grid, list(found.keys)))


def held_values(grid: ReferenceGrid, targets: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the variables that some means hold at one value, and those that they average over."""
    others = [name for name in grid.variables if name not in targets]
    averaged = [name for name in others if len(grid.setting(name)) > 1]
    return {name: spelled(grid.setting(name).shown[0]) for name in others if name not in averaged}, averaged
