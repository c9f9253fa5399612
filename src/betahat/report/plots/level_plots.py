"""Estimates along the levels of a factor: the event study and the interaction plot."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import cycle
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.linalg.arrays import Vector
from betahat.report.plots.figures import MUTED, PALETTE, caption, date_axis, equations, label, mpl, new_figure, renamer
from betahat.report.plots.marks import NO_ERROR, footnote

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_SERIES = 30
_MARKERS = "os^Dv"
_MOST_TICKS = 25


@dataclass(frozen=True, eq=False)
class Series:
    """Estimates and their intervals at some levels: numbers, dates or labels. A missing bound is NaN."""

    name: str
    levels: Sequence[Any]
    estimate: Vector
    low: Vector
    high: Vector
    references: Sequence[Any] = ()
    """Those of the levels at which the estimate is zero by definition. Their numbers are not read."""


@dataclass
class _Drawn:
    """What a panel holds so far, so that a later fit can join it."""

    series: list[Series]
    responses: set[str]
    artists: list[Any]


def event_plot(
    series: Series, x: str, response: str, level: float, *, ax: Any, labels: Mapping[str, str] | None
) -> Figure:
    """Draw a path of effects along event time, named `x`. Paths drawn on one `ax` move aside for one another."""
    rename = renamer(labels)
    figure, (axes,) = new_figure(ax=ax)
    drawn = getattr(axes, "_betahat_drawn", None)
    if drawn is None or drawn.artists[0] not in axes.lines:  # the panel is new, or was cleared
        drawn = _Drawn([], set(), [])
    for artist in drawn.artists:
        artist.remove()
    name = rename(series.name)
    name += f" ({len(drawn.series) + 1})" * any(each.name == name for each in drawn.series)
    drawn.series.append(replace(series, name=name))
    drawn.responses.add(response)
    before = set(axes.get_children())
    _draw(axes, drawn.series, joined=False, title="", rename=rename)
    axes.axhline(0, color=MUTED, linewidth=0.8, zorder=1)
    drawn.artists = [each for each in (*axes.lines, *axes.collections, *axes.patches) if each not in before]
    vars(axes)["_betahat_drawn"] = drawn
    title = f"Effect on {rename(response)}" if len(drawn.responses) == 1 else "Effects"
    caption(axes, title, rename(x), f"Estimate and {100 * level:g}% interval")
    return figure


@dataclass(frozen=True, eq=False)
class MeansPlot:
    """Adjusted means along the levels of `x`, with a line for each level of `by`."""

    lines: Sequence[Series]
    x: str
    by: Sequence[str]
    response: str
    level: float
    held: Mapping[str, str]
    averaged: Sequence[str]


def adjustment(held: Mapping[str, str], averaged: Sequence[str], rename: Callable[[str], str] = str) -> str:
    """Say how some means are adjusted."""
    at = f"At {equations(held, rename)}. " * bool(held)
    return (at + f"Averaged equally over the levels of {', '.join(map(rename, averaged))}." * bool(averaged)).strip()


def interaction_plot(
    means: MeansPlot, shown: bool = True, *, ax: Any = None, labels: Mapping[str, str] | None = None
) -> Figure:
    """Draw the means with their intervals, joined by lines."""
    rename = renamer(labels)
    figure, (axes,) = new_figure(ax=ax, shown=shown)
    lines = [replace(line, name=rename(line.name)) for line in means.lines]
    _draw(axes, lines, joined=True, title=", ".join(map(rename, means.by)), rename=rename)
    caption(axes, f"Adjusted means, with {100 * means.level:g}% intervals", rename(means.x), rename(means.response))
    footnote(axes, adjustment(means.held, means.averaged, rename))
    return figure


def _draw(axes: Axes, everything: Sequence[Series], joined: bool, title: str, rename: Callable[[str], str]) -> None:
    positions, step = _axis(axes, [each for series in everything for each in series.levels], rename)
    width = step * min(0.15, 0.6 / len(everything)) * (0.5 if joined else 1)
    lines = mpl("lines")
    handles, any_unknown = [], False
    for k, (series, color, marker) in enumerate(zip(everything, cycle(PALETTE), cycle(_MARKERS))):
        shift = width * (k - (len(everything) - 1) / 2)
        x = np.array([positions[each] for each in series.levels]) + shift
        zero = np.array([each in series.references for each in series.levels])
        known = np.isfinite(series.low) & ~zero
        style: dict[str, Any] = {"color": color, "marker": marker, "markersize": 5, "linestyle": ""}
        if joined:
            axes.plot(x[np.argsort(x)], series.estimate[np.argsort(x)], color=color, linewidth=1.3)
        axes.vlines(x[known], series.low[known], series.high[known], color=color, linewidth=1.5)
        if known.any():  # a legend steers clear of shapes, even unseen ones, but not of bars
            axes.fill(
                np.r_[x[known], x[known][::-1]], np.r_[series.low[known], series.high[known][::-1]], visible=False
            )
        axes.plot(x[known], series.estimate[known], **style)
        axes.plot(x[zero], np.zeros(zero.sum()), markerfacecolor="white", zorder=3, **style)
        # A bare point would look exact, so an unknown interval runs through the whole height.
        if (unknown := ~known & ~zero & np.isfinite(series.estimate)).any():
            any_unknown = True
            axes.plot(x[unknown], series.estimate[unknown], "x", color=color, markersize=7)
            for each in x[unknown]:
                axes.axvline(each, color=color, linestyle=":", linewidth=1)
        if len(everything) > 1:
            handles.append(lines.Line2D([], [], label=label(series.name, 60), **style))
    if any(series.references for series in everything):
        handles.append(lines.Line2D([], [], color=MUTED, marker="o", mfc="white", linestyle="", label="reference"))
    if any_unknown:
        handles.append(lines.Line2D([], [], color=MUTED, marker="x", linestyle=":", label=NO_ERROR))
    if handles:
        axes.legend(handles=handles, title=label(title) if title else None, frameon=False, fontsize=8, title_fontsize=9)


def _axis(axes: Axes, given: Sequence[Any], rename: Callable[[str], str]) -> tuple[dict[Any, float], float]:
    """Mark the x axis, and return each level's place on it and the least distance between two."""
    levels = list(dict.fromkeys(given))
    if all(isinstance(each, date) for each in levels):
        positions = mpl("dates").date2num(levels)
        date_axis(axes)
    elif all(isinstance(each, Number) and not isinstance(each, bool) for each in levels):
        positions = np.array(levels, dtype=np.float64)
        if len(levels) <= 12:
            axes.set_xticks(positions, [f"{each:.6g}" for each in positions])
        else:
            ticker = mpl("ticker")
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=not (positions % 1).any(), steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(ticker.ScalarFormatter(useOffset=False))
    else:
        positions, every = np.arange(len(levels), dtype=np.float64), -(-len(levels) // _MOST_TICKS)
        texts = [label(rename(str(each)), 24) for each in levels[::every]]
        slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if len(texts) * max(map(len, texts)) > 60 else {}
        axes.set_xticks(positions[::every], texts, **slant)
    step = float(np.diff(np.sort(positions)).min()) if len(levels) > 1 else 1.0
    axes.set_xlim(positions.min() - step / 2, positions.max() + step / 2)
    return dict(zip(levels, positions, strict=True)), step
