"""Plots of what was estimated: the coefficients, and the fitted line with its bands."""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from betahat.extras import require
from betahat.linalg.arrays import Matrix, Vector
from betahat.report.plots.figures import BLUE, MUTED, ORANGE, caption, label, new_figure, scatter
from betahat.report.plots.marks import extremes, name_points, say
from betahat.report.summary import Coefficient

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_TERMS = 60


def coefficients(rows: Sequence[Coefficient], level: float, vcov: str, shown: bool = True) -> Figure:
    """Draw each estimate with its confidence interval, from the top down."""
    title = "Coefficients" if len(rows) <= MOST_TERMS else f"{MOST_TERMS} of the {len(rows):,} coefficients"
    rows = _few(rows)
    figure, (axes,) = new_figure(size=(6.4, 1.3 + 0.24 * max(3, len(rows))), shown=shown)
    caption(axes, title, f"Estimate, with its {100 * level:g}% confidence interval ({vcov})")
    if not rows:
        say(axes, "The model has no coefficients.")
        return figure
    places = range(len(rows))
    axes.axvline(0, color=MUTED, linewidth=0.8)
    axes.hlines(places, [row.conf_low for row in rows], [row.conf_high for row in rows], color=BLUE, linewidth=1.6)
    axes.plot([row.estimate for row in rows], places, "o", color=BLUE, markersize=5)
    axes.set_yticks(places, [label(row.term, 34) for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return figure


def _few(rows: Sequence[Coefficient]) -> list[Coefficient]:
    """Cut the terms with most columns first, so that a large factor does not crowd out those after it."""
    terms = [re.sub(r"\[.*?\]", "", row.term) for row in rows]
    columns = Counter(terms)
    return [rows[k] for k in sorted(sorted(range(len(rows)), key=lambda k: columns[terms[k]])[:MOST_TERMS])]


@dataclass(frozen=True, eq=False)
class Line:
    """The prediction along one variable, with the others `held`, and the used rows moved to those values."""

    variable: str
    response: str
    held: Mapping[str, str]
    is_time: bool
    """Whether `grid` and `x` are days since 1970."""
    grid: Vector
    fit: Vector
    confidence: Matrix
    prediction: Matrix | None
    """None if the line's height has no known error. `confidence` is then for the change from the mean of x."""
    level: float
    weighted: bool
    x: Vector
    y: Vector
    surprise: Vector
    """The size of each row's weighted residual."""
    name: Callable[[int], str]


def fitted_line(line: Line, shown: bool = True) -> Figure:
    figure, (axes,) = new_figure(size=(6.4, 4.8), shown=shown)
    caption(axes, "Fitted line", line.variable, f"{line.response}, adjusted" if line.held else line.response)
    scatter(axes, line.x, line.y)
    axes.plot(line.grid, line.fit, color=ORANGE, linewidth=1.8, zorder=3)
    level = f"{100 * line.level:g}%"
    band = f"the change from the mean of {label(line.variable, 24)}" if line.prediction is None else "the mean"
    axes.fill_between(line.grid, *line.confidence, color=ORANGE, alpha=0.28, linewidth=0, label=f"{level} for {band}")
    if line.prediction is not None:
        new = f"{level} for a new row{' of weight 1' * line.weighted}"
        for bound, text in zip(line.prediction, (new, None), strict=True):
            axes.plot(line.grid, bound, color=ORANGE, linewidth=1, linestyle="--", label=text)
    if line.is_time:
        dates = require("matplotlib.dates", "plot", "Plotting")
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator())
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    far = extremes(line.surprise)
    name_points(axes, line.x[far], line.y[far], map(line.name, far))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, fontsize=8, borderaxespad=0.1)
    if line.held:
        held = ", ".join(f"{name} = {value}" for name, value in line.held.items())
        lines = textwrap.wrap(f"Line and points are at {held}.", 100, max_lines=2, placeholder=" …")
        figure.supxlabel("\n".join(label(each, 100) for each in lines), fontsize=8, color=MUTED)
    return figure
