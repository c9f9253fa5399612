"""The plot of a wild bootstrap: its draws, and the p-value of every value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.report.plots.figures import BLUE, MUTED, ORANGE, caption, new_figure, renamer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from betahat.inference.bootstrap.inversion import Curve
    from betahat.inference.bootstrap.wild import WildTest

_STEPS = 2000


def draws_and_curve(
    test: WildTest,
    hypothesis: str,
    letter: str,
    term: str | None,
    level: float,
    ax: Any,
    labels: Mapping[str, str] | None,
) -> Figure:
    """Draw the statistics, which are called `letter`, and beside them any curve of p-values for `term`."""
    rename = renamer(labels)
    figure, panels = new_figure(1, 2 if test.curve else 1, ax=ax)
    _histogram(panels[0], test, letter)
    caption(panels[0], f"Draws under {hypothesis}", f"{letter} statistic", "draws")
    if test.curve:
        _curve(panels[1], test.curve, level)
        caption(panels[1], "The p-value of each value", rename(str(term)), "bootstrap p-value")
    return figure


def _histogram(axes: Axes, test: WildTest, letter: str) -> None:
    sizes = np.abs(test.replicates)
    most, nearly_all = np.quantile(np.append(sizes[np.isfinite(sizes)], 1.0), [0.8, 0.999])
    usual = float(min(nearly_all, 8 * most))  # few clusters give a very long tail
    reach = 1.05 * max(usual, min(abs(test.statistic), 3 * usual))
    low = -reach if letter == "t" else 0.0
    values, further = np.clip(test.replicates, low, reach), sizes > abs(test.statistic) * (1 + 1e-9)
    names = ["nearer zero", f"further: p = {test.p_value:.3g}"]
    axes.hist(
        [values[~further], values[further]], 60, range=(low, reach), stacked=True, color=[BLUE, ORANGE], label=names
    )
    seen = f"observed {letter} = {test.statistic:.3g}" + ", off the scale" * (abs(test.statistic) > reach)
    axes.axvline(test.statistic, color=MUTED, linestyle="--", linewidth=1.2, label=seen)
    axes.set(xlim=(low, reach), ylim=(0, 1.3 * axes.get_ylim()[1]))
    axes.legend(frameon=False, fontsize=8, loc="upper left" if letter == "t" and test.statistic > 0 else "upper right")


def _curve(axes: Axes, curve: Curve, level: float) -> None:
    pieces, steps = curve.at_least(1 - level), curve.edges[1:-1]
    ends = [end for piece in pieces for end in piece if np.isfinite(end)]
    if not pieces or len(ends) < 2 * len(pieces):  # then the set does not say where to look
        ends += np.quantile(steps, [0.1, 0.9]).tolist() if len(steps) else [-1.0, 1.0]
    margin = 0.3 * (max(ends) - min(ends)) or 1.0
    left, right = min(ends) - margin, max(ends) + margin
    values = np.linspace(left, right, _STEPS)
    axes.plot(values, curve.shares[np.searchsorted(steps, values)], color=BLUE)
    for k, piece in enumerate(pieces):
        name = None if k else f"{100 * level:.10g}% set"
        axes.axvspan(*np.clip(piece, left, right), color=BLUE, alpha=0.12, linewidth=0, label=name)
    axes.axhline(1 - level, color=MUTED, linestyle="--", linewidth=1, label=f"p = {1 - level:.3g}")
    axes.set(xlim=(left, right), ylim=(0, 1.02))
    axes.legend(frameon=False, fontsize=8)
