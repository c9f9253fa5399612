"""Plots for the choice of a model: the error against a penalty, and a criterion against the number of terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.linalg.arrays import Indices, Mask, Vector
from betahat.report.plots.figures import BLUE, GRID, MUTED, ORANGE, caption, label, new_figure, renamer
from betahat.report.plots.theory_plots import penalty_axis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_TERMS = 40  # that are named; of more, those that most models have


def validation_curve(
    response: str,
    alphas: Vector,
    training: Vector,
    mse: Vector,
    se: Vector,
    *,
    ax: Any,
    labels: Mapping[str, str] | None,
) -> Figure:
    """Draw the errors on held-out rows, with a band of one standard error, and on the fitted rows."""
    name, best, order = renamer(labels)(response), alphas[np.argmin(mse)], np.argsort(alphas)
    figure, (axes,) = new_figure(ax=ax)
    marker = "." if len(alphas) < 15 else ""
    axes.fill_between(alphas[order], (mse - se)[order], (mse + se)[order], color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(alphas[order], mse[order], color=BLUE, marker=marker, label="held-out rows, ± 1 standard error")
    axes.plot(alphas[order], training[order], color=ORANGE, marker=marker, label="fitted rows")
    penalty_axis(axes, alphas, best)
    axes.legend(fontsize=9, edgecolor=GRID)
    caption(axes, f"The held-out error is least at α = {best:.3g}", "penalty α", f"mean squared error of {name}")
    return figure


def selection_path(
    title: str,
    criterion: str,
    sizes: Indices,
    values: Vector,
    best: int,
    terms: Sequence[str],
    members: Mask,
    *,
    ax: Any,
    labels: Mapping[str, str] | None,
) -> Figure:
    """Draw each model's criterion, and beside it the terms that each has. `members` has a row for each term."""
    rename, shown = renamer(labels), np.argsort(-members.sum(axis=1), kind="stable")[:_MOST_TERMS]
    figure, (curve, grid) = new_figure(1, 2, size=(9.8, max(3.7, 1.2 + 0.16 * len(shown))), ax=ax)
    curve.plot(sizes, values, color=BLUE, marker=".")
    curve.plot(sizes[best], values[best], color=ORANGE, marker="o")
    rows, models = np.nonzero(members[shown])
    area = min(40.0, 120**2 / max(len(sizes), len(shown)) ** 2)
    grid.scatter(sizes[models], rows, s=area, marker="s", c=np.where(models == best, ORANGE, BLUE), linewidths=0)
    grid.set_yticks(range(len(shown)), [label(rename(terms[k]), 24) for k in shown], fontsize=8)
    grid.set_ylim(len(shown) - 0.5, -0.5)
    for axes in (curve, grid):
        axes.axvline(sizes[best], color=MUTED, linestyle="--", linewidth=1, zorder=0.9)
        axes.set_xlim(sizes[0] - 0.5, sizes[-1] + 0.5)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    caption(curve, f"{title}: {sizes[best]} of {len(terms)} terms", "number of terms", criterion)
    most = "The terms" if len(shown) == len(terms) else f"The first {len(shown)} terms"
    caption(grid, f"{most} of each model", "number of terms")
    return figure
