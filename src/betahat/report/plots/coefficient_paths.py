"""Coefficients across many regressions: paths with bands along windows, and intervals side by side otherwise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from betahat.linalg.arrays import Indices, Vector
from betahat.report.plots.figures import BLUE, MUTED, PALETTE, caption, date_axis, label, new_figure, renamer, wrapped
from betahat.report.plots.marks import NO_ERROR, interval_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 24
MOST_PATHS = 100
_MOST_NAMED = 30  # regressions that each get their name on the axis
_STEPS = 1_500  # about one to a pixel


class Band(NamedTuple):
    """One term in each regression."""

    estimate: Vector
    low: Vector
    high: Vector


def plot_paths(
    bands: Mapping[str, Band],
    along: Any,
    units: Mapping[str, Indices],
    x: str,
    title: str,
    *,
    ax: Any,
    labels: Mapping[str, str] | None,
) -> Figure:
    """Draw a panel for each term, with a path through each unit's windows. Only a few paths get bands and colours."""
    rename = renamer(labels)
    figure, panels = _panels(len(bands), 1 if len(bands) <= 4 else 2, (8.0, 2.3), title, ax)
    few = len(units) <= len(PALETTE)
    width, alpha = (1.3, 1.0) if few else (0.7, 0.4)
    for axes, (term, band) in zip(panels, bands.items(), strict=True):
        for k, (name, rows) in enumerate(units.items()):
            color = PALETTE[k] if few else BLUE
            at, estimate = _thinned(along[rows], band.estimate[rows], np.fmin, np.fmax)
            axes.plot(at, estimate, color=color, linewidth=width, alpha=alpha, label=label(rename(name)))
            if few:
                at, low = _thinned(along[rows], band.low[rows], np.fmin)
                high = _thinned(along[rows], band.high[rows], np.fmax)[1]
                axes.fill_between(at, low, high, color=color, alpha=0.18, linewidth=0)
                unknown = rows[np.isnan(band.low[rows]) & ~np.isnan(band.estimate[rows])]
                unknown = unknown[:: len(unknown) // _STEPS + 1]
                _mark_unknown(axes, along[unknown], band.estimate[unknown])
        caption(axes, rename(term), rename(x) if axes is panels[-1] else "")
        if axes is not panels[0] and ax is None:
            axes.sharex(panels[0])
        if along.dtype.kind == "M":
            date_axis(axes)
        _frame(axes, band, "y")
    if few and len(units) > 1 and ax is not None:
        panels[0].legend(frameon=False, fontsize=8)
    elif few and len(units) > 1:
        figure.legend(
            *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=min(3, len(units)), frameon=False
        )
    return figure


def plot_intervals(
    bands: Mapping[str, Band],
    names: Sequence[str] | None,
    noun: str,
    title: str,
    *,
    ax: Any,
    labels: Mapping[str, str] | None,
) -> Figure:
    """Draw a panel for each term, with an interval for each regression: by name, or if many in order of size."""
    count = len(next(iter(bands.values())).estimate)
    rename, named = renamer(labels), names is not None and count <= _MOST_NAMED
    figure, panels = _panels(len(bands), min(len(bands), 3), (3.6, 1.0 + 0.24 * count if named else 3.0), title, ax)
    for k, (axes, (term, band)) in enumerate(zip(panels, bands.items(), strict=True)):
        if names is not None and named:
            interval_rows(axes, *band)
            axes.set_yticks(range(count), [label(rename(name), 24) if k % 3 == 0 else "" for name in names])
            axes.set_ylim(count - 0.5, -0.5)
            axes.locator_params("x", nbins=4)
            caption(axes, rename(term))
        else:
            order = np.argsort(band.estimate)[: np.count_nonzero(~np.isnan(band.estimate))]
            ranks = np.unique(np.linspace(0, len(order) - 1, min(len(order), 300)).astype(np.int64))
            axes.vlines(ranks + 1, band.low[order[ranks]], band.high[order[ranks]], color=BLUE, alpha=0.3, linewidth=1)
            unknown = np.isnan(band.low[order[ranks]])
            axes.plot(ranks[~unknown] + 1, band.estimate[order[ranks[~unknown]]], ".", color=BLUE, markersize=3)
            _mark_unknown(axes, ranks[unknown] + 1, band.estimate[order[ranks[unknown]]])
            caption(axes, rename(term), f"{noun.capitalize()}, in order of the estimate")
        _frame(axes, band, "x" if named else "y")
    return figure


def _mark_unknown(axes: Axes, at: Any, estimates: Vector) -> None:
    """Cross the estimates that have no interval, which would otherwise look exact."""
    if len(estimates):
        (crosses,) = axes.plot(at, estimates, "x", color=MUTED, markersize=4)
        axes.legend([crosses], [NO_ERROR], frameon=False, fontsize=8)


def _panels(count: int, columns: int, size: tuple[float, float], title: str, ax: Any) -> tuple[Figure, list[Axes]]:
    rows, width = -(-count // columns), max(6.0, min(13.0, size[0] * columns))
    figure, panels = new_figure(rows, columns, size=(width, size[1] * rows + 0.7), ax=ax, count=count)
    if ax is None:
        figure.suptitle(wrapped(title, 12 * width), x=0.01, ha="left", fontsize=10, color=MUTED)
    return figure, panels


def _thinned(at: Any, values: Vector, *extremes: Any) -> tuple[Any, Vector]:
    """Keep only the extremes of each step along a long path, which is all that can be seen of it."""
    if len(at) <= 2 * _STEPS:
        return at, values
    firsts = np.arange(_STEPS) * len(at) // _STEPS
    kept = np.column_stack([each.reduceat(values, firsts) for each in extremes])
    return np.repeat(at[firsts], len(extremes)), kept.ravel()


def _frame(axes: Axes, band: Band, direction: str) -> None:
    """Show every estimate, but let no few huge intervals set the scale; mark zero if it is in view."""
    if not (bounded := np.isfinite(band.low)).any():
        return
    low = min(np.nanmin(band.estimate), np.quantile(band.low[bounded], 0.02, method="lower"))
    high = max(np.nanmax(band.estimate), np.quantile(band.high[bounded], 0.98, method="higher"))
    if (margin := 0.07 * (high - low)) > 0:
        axes.set(**{f"{direction}lim": (low - margin, high + margin)})
    if low < 0 < high:
        (axes.axhline if direction == "y" else axes.axvline)(0, color=MUTED, linewidth=0.8)
