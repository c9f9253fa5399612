"""Plots of the theory: the added-variable plot, the ridge path, a simulation and a climb to the maximum."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.linalg.arrays import Matrix, Vector
from betahat.report.plots.figures import GRID, INK, MUTED, ORANGE, PALETTE, caption, label, new_figure, renamer, scatter

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def added_variable(
    x: Vector,
    y: Vector,
    term: str,
    response: str,
    slope: float,
    error: float,
    *,
    binned: bool,
    ax: Any,
    labels: Mapping[str, str] | None,
) -> Figure:
    """Draw residuals and their slope. `binned` says that the points are their means by bin."""
    rename = renamer(labels)
    figure, (axes,) = new_figure(ax=ax)
    title = f"Means in {len(x)} bins" if binned else "Added-variable plot"
    scatter(axes, x, y)
    ends, text = np.array([np.nanmin(x), np.nanmax(x)]), f"slope {slope:.4g} (standard error {error:.3g})"
    axes.plot(ends, slope * ends, color=ORANGE, label=text)
    axes.legend(loc="upper left" if slope > 0 else "upper right", frameon=False, fontsize=9)
    caption(axes, title, *(f"{rename(name)}, given the other terms" for name in (term, response)))
    return figure


def _lines(axes: Axes, x: Vector, names: Sequence[str], values: Matrix) -> None:
    """Draw a line for each column. Those that reach furthest get the colours and the legend."""
    named = np.argsort(-np.abs(values).max(axis=0), kind="stable")[: len(PALETTE)]
    axes.plot(x, np.delete(values, named, axis=1), color=MUTED, alpha=0.35, linewidth=0.8)
    for k in np.sort(named):
        axes.plot(x, values[:, k], label=label(names[k], 26), marker="." if len(x) < 15 else "")
    if len(named):
        axes.legend(fontsize=8, edgecolor=GRID)


def penalty_axis(axes: Axes, alphas: Vector, best: float) -> None:
    """Give the x axis a logarithmic scale, with room for a penalty of 0, and mark the best."""
    if alphas.min() > 0:
        axes.set_xscale("log")
    elif alphas.max() > 0:
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(alphas[alphas > 0].min())))
        axes.set_xlim(left=0)
    axes.axvline(best, color=MUTED, linestyle="--", linewidth=1)


def ridge_path(
    alphas: Vector,
    names: Sequence[str],
    effects: Matrix,
    gcv: Vector,
    best: float,
    *,
    ax: Any,
    labels: Mapping[str, str] | None,
) -> Figure:
    """`effects` are the coefficients times their columns' standard deviations, a row for each α."""
    names = list(map(renamer(labels), names))
    figure, (paths, scores) = new_figure(1, 2, ax=ax)
    order = np.argsort(alphas)
    _lines(paths, alphas[order], names, effects[order])
    scores.plot(alphas[order], gcv[order], marker="." if len(alphas) < 15 else "")
    for axes in (paths, scores):
        penalty_axis(axes, alphas, best)
    caption(paths, "Ridge path", "penalty α", "coefficient × standard deviation")
    caption(scores, f"GCV is least at α = {best:.3g}", "penalty α", "generalised cross-validation")
    return figure


def sampling(
    term: str,
    truth: float,
    draws: Mapping[str, Vector],
    squared_bias: Vector,
    variance: Vector,
    *,
    ax: Any,
    labels: Mapping[str, str] | None,
) -> Figure:
    """Draw one coefficient's distribution under each estimator, and each estimator's total error."""
    rename = renamer(labels)
    figure, (shapes, totals) = new_figure(1, 2, ax=ax)
    ends = np.quantile(np.array(list(draws.values())), [0.002, 0.998], axis=1)
    for name, values in draws.items():
        span = ends[0].min(), ends[1].max()
        shapes.hist(values, 50, range=span, density=True, histtype="step", linewidth=1.5, label=label(rename(name), 20))
    shapes.axvline(truth, color=INK, linestyle="--", linewidth=1, label="true value")
    shapes.legend(frameon=False, fontsize=8)
    heights = np.arange(len(draws))
    totals.barh(heights, variance, 0.6, color=MUTED, alpha=0.6, label="variance")
    totals.barh(heights, squared_bias, 0.6, left=variance, color=INK, label="squared bias")
    totals.set_yticks(heights, [label(rename(name), 20) for name in draws])
    totals.set(ylim=(len(draws) - 0.5, -1.0), xlim=(0, 1.05 * (variance + squared_bias).max() or 1))
    totals.grid(False, axis="y")
    totals.legend(frameon=False, fontsize=8, ncols=2, loc="upper left")
    caption(shapes, "Sampling distribution", f"estimate of {rename(term)}", "density")
    caption(totals, "Mean squared error", "summed over the coefficients")
    return figure


def climb(
    names: Sequence[str], distances: Matrix, shortfalls: Vector, *, ax: Any, labels: Mapping[str, str] | None
) -> Figure:
    """Draw, by step, how far the log-likelihood is below its maximum and each coefficient from its estimate."""
    names = list(map(renamer(labels), names))
    figure, (height, paths) = new_figure(1, 2, ax=ax)
    steps = np.arange(len(shortfalls), dtype=np.float64)
    height.plot(steps, shortfalls, marker="." if len(steps) < 15 else "")
    _lines(paths, steps, names, distances)
    for axes, linear in ((height, 1e-6), (paths, 1.0)):
        axes.set_yscale("symlog", linthresh=linear)
        axes.locator_params(axis="x", integer=True)
    caption(height, "Gap to the maximum", "step", "log-likelihood still to gain")
    caption(paths, "Coefficients", "step", "standard errors from the estimate")
    return figure
