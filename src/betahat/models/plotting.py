"""Choosing one of a fit's plots, and gathering what its report shows."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from betahat.errors import OptionError, suggest
from betahat.estimate.prediction import for_prediction
from betahat.extras import require
from betahat.files import replacing
from betahat.inference.diagnostics.inflation import condition_number, variance_inflation
from betahat.models.description import summarise
from betahat.models.diagnostics import findings, residuals_of
from betahat.models.profile import numeric_inputs, profile
from betahat.models.regression import Regression
from betahat.report import page
from betahat.report.plots import model_plots
from betahat.report.plots.figures import new_figure
from betahat.report.plots.residual_plots import PANELS
from betahat.report.summary import Coefficient

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS = ("diagnostics", *PANELS, "coefficients", "line")


def plot(
    fit: Regression, kind: str, x: str | None, at: Mapping[str, Any] | None, terms: Sequence[str] | None, level: float
) -> "Figure":
    if kind not in KINDS:
        raise OptionError(f"There is no plot {kind!r}. {suggest(str(kind), KINDS)}")
    for option, value, owner in (("x", x, "line"), ("at", at, "line"), ("terms", terms, "coefficients")):
        if value is not None and kind != owner:
            raise OptionError(f"{option} belongs to another plot. Call plot({owner!r}, {option}=...).")
    require("matplotlib", "plot", "Plotting")
    if kind == "coefficients":
        return model_plots.coefficients(_chosen(fit, terms, level), level, fit.covariance.kind)
    if kind == "line":
        return model_plots.fitted_line(profile(fit, x, at or {}, level))
    rows, panels = residuals_of(fit), [PANELS[kind]] if kind in PANELS else PANELS.values()
    figure, places = new_figure() if kind in PANELS else new_figure(2, 2)
    for draw, axes in zip(panels, places, strict=True):
        draw(axes, rows)
    return figure


def _chosen(fit: Regression, terms: Sequence[str] | None, level: float) -> list[Coefficient]:
    """Return the coefficients named, one by one or by their term; by default all but the intercept."""
    rows, solution = summarise(fit, level).coefficients, fit.solution
    if terms is None:
        return list(rows[1:] if solution.has_intercept and len(rows) > 1 else rows)
    known: dict[str, list[Coefficient]] = {}
    for row, column in zip(rows, solution.kept, strict=True):
        term = solution.system.layout.terms[column]
        for name in {row.term, term.name if term else row.term}:
            known.setdefault(name, []).append(row)
    names = [terms] if isinstance(terms, str) else terms
    if unknown := [name for name in names if name not in known]:
        raise OptionError(f"There is no term {unknown[0]!r} to plot. {suggest(str(unknown[0]), known)}")
    return [row for name in names for row in known[name]]


def report(fit: Regression, path: str | os.PathLike[str], reword: Callable[[str], str] = str) -> Path:
    require("matplotlib", "plot", "The report")
    with replacing(path) as draft:
        draft.write_text(page.as_html(_contents(fit), reword), encoding="utf-8")
    return Path(path)


def _contents(fit: Regression) -> page.Contents:
    solution, has_rows, line = fit.solution, fit.source is not None, None
    if has_rows and len(numeric_inputs(for_prediction(solution).request)) == 1 and not solution.system.absorbed:
        with suppress(OptionError):  # a collinearity can leave no line to draw
            line = profile(fit, None, {}, 0.95)
    return page.Contents(
        summary=summarise(fit),
        slopes=_chosen(fit, None, 0.95),
        inflation=variance_inflation(solution),
        condition_number=condition_number(solution),
        line=line,
        residuals=residuals_of(fit) if has_rows else None,
        findings=findings(fit, "The report") if has_rows else {},
    )
