"""Gathering what a fit's report shows, and writing it."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from betahat.errors import BetahatError, OptionError
from betahat.extras import require
from betahat.files import replacing
from betahat.inference.diagnostics.inflation import condition_number, variance_inflation
from betahat.inference.questions.anova import anova_columns
from betahat.inference.questions.means import adjusted_means
from betahat.models.description import summarise
from betahat.models.diagnostics import findings, residuals_of
from betahat.models.grids import grid_of
from betahat.models.level_series import factorial_terms, held_values, means_plot
from betahat.models.plotting import chosen_coefficients
from betahat.models.profile import numeric_inputs, profile
from betahat.models.regression import Regression
from betahat.report import page
from betahat.report.plots.level_plots import adjustment

_MOST_COLUMNS = 300  # of a model whose report has an analysis of variance
_MOST_TABLES, _MOST_MEANS = 6, 60


def report(fit: Regression, path: str | os.PathLike[str], reword: Callable[[str], str] = str) -> Path:
    """Write the page. `reword=for_shell` names options as the command line does."""
    require("matplotlib", "plot", "The report")
    with replacing(path) as draft:
        draft.write_text(page.as_html(_contents(fit), reword), encoding="utf-8")
    return Path(path)


def _contents(fit: Regression) -> page.ReportContents:
    solution, has_rows, line = fit.solution, fit.source is not None, None
    if has_rows and len(numeric_inputs(fit)) == 1 and not solution.system.absorbed:
        with suppress(OptionError):  # a collinearity can leave no line to draw
            line = profile(fit, None, None, {}, 0.95)
    return page.ReportContents(
        summary=summarise(fit),
        slopes=chosen_coefficients(fit, None, 0.95),
        inflation=variance_inflation(solution),
        condition_number=condition_number(solution),
        line=line,
        factorial=_factorial(fit),
        residuals=residuals_of(fit) if has_rows else None,
        findings=findings(fit, "The report") if has_rows else {},
    )


def _factorial(fit: Regression) -> page.Factorial | None:
    """Return what a model with factors has to show, unless it is too large to read."""
    solution, grid = fit.solution, grid_of(fit, None)
    if len(solution.kept) > _MOST_COLUMNS or not (crossings := factorial_terms(grid)):
        return None
    tables, picture = [], None
    for names in crossings[:_MOST_TABLES]:
        if np.prod([len(grid.setting(name)) for name in names]) <= _MOST_MEANS:
            with suppress(BetahatError):  # a loaded model may not know a covariate's mean
                found = adjusted_means(grid, fit.covariance, names[0], names[1:], 0.95)
                tables.append((found, adjustment(*held_values(grid, names))))
                picture = picture or means_plot(fit, grid, found, 0.95)
    anova = anova_columns(solution, fit.covariance, 2) if solution.instruments is None else None
    return page.Factorial(anova, tables, picture)
