"""Choosing one of a fit's plots."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from betahat.errors import OptionError, suggest
from betahat.extras import require
from betahat.inference.questions.patterns import matching
from betahat.inference.questions.variables import checked_at
from betahat.models.description import summarise
from betahat.models.diagnostics import residuals_of
from betahat.models.level_series import event_series, means_to_plot
from betahat.models.profile import profile
from betahat.models.regression import Regression
from betahat.report.plots import model_plots
from betahat.report.plots.figures import new_figure, renamer
from betahat.report.plots.level_plots import event_plot, interaction_plot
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
            rows = chosen_coefficients(fit, options["terms"], level)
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


def chosen_coefficients(fit: Regression, terms: Sequence[str] | None, level: float) -> list[Coefficient]:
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
