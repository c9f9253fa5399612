"""Fitting many regressions: by group, for several outcomes and specifications, and in windows."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Unpack

from betahat.estimate.many.sharing import beside_terms
from betahat.estimate.many.spans import Window
from betahat.models.fit_options import Options, listing_options
from betahat.models.many.fits import Fits
from betahat.models.many.group_fits import GroupFits
from betahat.models.many.window_fits import WindowFits
from betahat.models.problem import Problem, key_names
from betahat.models.run import Results, run


@listing_options
def ols_by(formula: str, data: Any, by: str | Sequence[str], **options: Unpack[Options]) -> GroupFits:
    """Fit a formula separately in each group of rows. It takes every formula and option of `ols` and `ols_many`.

    The groups are those of the labels in `by`, in declared or else sorted order. Rows without a key are dropped.
    """
    results = run(replace(Problem.of(formula, data, options), several=True, by=key_names(by)))
    return GroupFits(results, _model_keys(results, always=False))


@listing_options
def ols_many(
    formula: str | Sequence[str],
    data: Any,
    by: str | Sequence[str] | None = None,
    common_sample: bool = False,
    **options: Unpack[Options],
) -> Fits:
    """Fit several models, sharing the work of those that have one sample. The options are those of `ols`.

    Args:
        formula: One or a list. Each may have several outcomes, `y1 + y2 ~ x`, and steps among its terms or effects:
            `sw(a, b)` for each in turn, `csw(a, b)` for one more at a time, and `sw0` or `csw0` to start with none.
        data: Whatever `ols` takes.
        by: Columns whose groups are each fitted separately.
        common_sample: Whether to hold every model to the rows that all can use. Otherwise each has all that it can.
    """
    problem = replace(Problem.of(formula, data, options), several=True, common_sample=bool(common_sample))
    results = run(problem if by is None else replace(problem, by=key_names(by)))
    return (Fits if by is None else GroupFits)(results, _model_keys(results, always=True))


@listing_options
def rolling(
    formula: str,
    data: Any,
    window: int | str | timedelta,
    *,
    by: str | Sequence[str] | None = None,
    min_rows: int | None = None,
    **options: Unpack[Options],
) -> WindowFits:
    """Fit a formula in the window that ends at each row. The other options are those of `ols`.

    Args:
        formula: It may have several outcomes.
        data: Whatever `ols` takes. The columns used are held in memory.
        window: A count of rows, a duration such as "90d" along `time`, or "expanding". A row with a missing value
            takes its place in a window, and is left out of the fit. Without `time` the rows are in the order of a
            pandas index of dates, or else as they come.
        by: The column, or columns, that name the units of a panel. No window crosses from one to another.
        min_rows: The usable rows that a window needs. By default it must be full.
    """
    problem, units = Problem.of(formula, data, options), () if by is None else key_names(by)
    index = problem.source.time_index
    asked = Window.of(window, units, problem.time or (None if index in units else index), min_rows)
    results = run(replace(problem, several=True, window=asked))
    return WindowFits(results, _model_keys(results, always=False))


def _model_keys(results: Results, always: bool) -> dict[str, list[str]]:
    """Return the columns that tell the models apart: their outcomes, and their formulas if those do not suffice."""
    formulas = [model.formula for model in results.models]
    keys = {"outcome": [formula.responses[0].name for formula in formulas]} if always or len(formulas) > 1 else {}
    if any(each.terms != formulas[0].terms or beside_terms(each) != beside_terms(formulas[0]) for each in formulas):
        keys["formula"] = [formula.text for formula in formulas]
    return keys
