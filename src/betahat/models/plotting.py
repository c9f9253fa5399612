"""Choosing one of a fit's plots, and gathering what its report shows."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.errors import BetahatError, OptionError, suggest
from betahat.extras import require
from betahat.files import replacing
from betahat.inference.diagnostics.inflation import condition_number, variance_inflation
from betahat.inference.questions.anova import anova_columns
from betahat.inference.questions.means import adjusted_means
from betahat.inference.questions.patterns import matching
from betahat.inference.questions.variables import checked_at
from betahat.models.description import summarise
from betahat.models.diagnostics import findings, residuals_of
from betahat.models.grids import grid_of
from betahat.models.level_series import event_series, factorial_terms, held_values, means_plot, means_to_plot
from betahat.models.profile import numeric_inputs, profile
from betahat.models.regression import Regression
from betahat.report import page
from betahat.report.plots import model_plots
from betahat.report.plots.figures import new_figure, renamer
from betahat.report.plots.level_plots import adjustment, event_plot, interaction_plot
from betahat.report.plots.line_plot import fitted_lines
from betahat.report.plots.residual_plots import PANELS
from betahat.report.summary import Coefficient

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS = ("diagnostics", *PANELS, "coefficients", "line", "means", "event")
_OWNERS = {
    "x": ("line", "means", "event"),
    "by": ("line", "means"),
    "at": ("line", "means"),
    "terms": ("coefficients",),
    "label": ("event",),
}
_MOST_COLUMNS = 300  # of a model whose report has an analysis of variance
_MOST_TABLES, _MOST_MEANS = 6, 60


def plot(
    fit: Regression, kind: str, level: float, ax: Any, labels: Mapping[str, str] | None, **options: Any
) -> "Figure":
    """Return one of `Fit.plot`'s figures. The `options` are those that only some kinds take."""
    if kind not in KINDS:
        raise OptionError(f"There is no plot {kind!r}. {suggest(str(kind), KINDS)}")
    for option, owners in _OWNERS.items():
        if options[option] is not None and kind not in owners:
            raise OptionError(f"{option} belongs to another plot. Call plot({owners[0]!r}, {option}=...).")
    require("matplotlib", "plot", "Plotting")
    x, by, at, rename = options["x"], options["by"], checked_at(options["at"]), renamer(labels)
    match kind:
        case "coefficients":
            rows = _chosen(fit, options["terms"], level)
            return model_plots.coefficients(rows, level, fit.covariance.kind, ax=ax, labels=labels)
        case "line":
            return fitted_lines(profile(fit, x, by, at, level), ax=ax, labels=labels)
        case "means":
            return interaction_plot(means_to_plot(fit, x, by, at, level), ax=ax, labels=labels)
        case "event":
            time, series = event_series(fit, x, options["label"], level)
            return event_plot(series, time, fit.response, level, ax=ax, labels=labels)
    residuals, panels = (
        replace(residuals_of(fit), response=rename(fit.response)),
        [PANELS[kind]] if kind in PANELS else PANELS.values(),
    )
    figure, subplots = new_figure(ax=ax) if kind in PANELS else new_figure(2, 2, ax=ax)
    for draw, axes in zip(panels, subplots, strict=True):
        draw(axes, residuals)
    return figure


def _chosen(fit: Regression, terms: Sequence[str] | None, level: float) -> list[Coefficient]:
    """Return the coefficients named, one by one, by their term or by a pattern; by default all but the intercept."""
    rows, solution = summarise(fit, level).coefficients, fit.solution
    if terms is None:
        return list(rows[1:] if solution.has_intercept and len(rows) > 1 else rows)
    known: dict[str, list[Coefficient]] = {}
    for row, column in zip(rows, solution.kept, strict=True):
        term = solution.system.layout.terms[column]
        for name in {row.term, term.name if term else row.term}:
            known.setdefault(name, []).append(row)
    names = [terms] if isinstance(terms, str) else terms
    for pattern in names:
        if pattern not in known and (found := matching(str(pattern), solution.names)):
            known[pattern] = [row for row in rows if row.term in found]
    if unknown := [name for name in names if name not in known]:
        raise OptionError(f"There is no term {unknown[0]!r} to plot. {suggest(str(unknown[0]), known)}")
    return [row for name in names for row in known[name]]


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
        slopes=_chosen(fit, None, 0.95),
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
