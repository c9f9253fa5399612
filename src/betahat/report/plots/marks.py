"""What is drawn over a scatter: a smooth trend, and the names of its extreme points."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.linalg.arrays import Indices, Vector
from betahat.report.plots.figures import BLUE, INK, MUTED, label, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NO_ERROR = "no standard error"

_SMOOTHED = 30_000  # a trend through more points than this looks no different
_KNOTS = 50
_PANEL = (300, 200)  # a panel's usual size, in points
_GAP = 6


def extremes(sizes: Vector, count: int = 3) -> Indices:
    """Return the indices of the few largest positive values, largest first."""
    left = np.fmax(sizes, 0.0)
    found: list[int] = []
    while len(found) < count and left[k := int(left.argmax())] > 0:
        found.append(k)
        left[k] = 0.0
    return np.array(found, dtype=np.int64)


def name_points(axes: Axes, x: Vector, y: Vector, names: Iterable[str]) -> None:
    """Ring points and write their names on the inward side, on the nearest line that is free."""
    axes.scatter(x, y, s=34, facecolors="none", edgecolors=INK, linewidths=0.7, zorder=4)
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    positions = list(
        zip((x - left) / (right - left) * _PANEL[0], (y - bottom) / (top - bottom) * _PANEL[1], strict=True)
    )
    taken = [(across, up, 3.0) for across, up in positions]  # the centre and half-width of each ring and name
    for point, (across, up), name in zip(zip(x, y, strict=True), positions, names, strict=True):
        side, inward = (-1 if across > _PANEL[0] / 2 else 1), (-1 if up > _PANEL[1] / 2 else 1)
        text = label(name, 22)
        half, shift = 2.6 * len(text), 0
        centre = across + side * (_GAP + half)
        while any(abs(centre - a) < half + reach and abs(up + shift - b) < 10 for a, b, reach in taken):
            shift += 4 * inward
        taken.append((centre, up + shift, half))
        leader = {"arrowstyle": "-", "linewidth": 0.5, "relpos": (side < 0, 0.5), "shrinkA": 0, "shrinkB": 3}
        axes.annotate(
            text,
            point,
            (side * _GAP, shift),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=8,
            color=INK,
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.6},
            arrowprops=leader if shift else None,  # a level one would read as a minus sign
        )


def say(axes: Axes, text: str) -> None:
    """Put a sentence in the place of a plot that cannot be drawn."""
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", fontsize=9, color=MUTED)


def interval_rows(axes: Axes, estimates: Vector, low: Vector, high: Vector) -> None:
    """Draw estimates and their intervals, one to a row. A bare point would look exact, so a missing one is marked."""
    rows, unknown = np.arange(len(estimates)), np.isnan(low) & ~np.isnan(estimates)
    axes.hlines(rows, low, high, color=BLUE, linewidth=1.6)
    axes.plot(estimates[~unknown], rows[~unknown], "o", color=BLUE, markersize=5)
    if unknown.any():
        axes.plot(estimates[unknown], rows[unknown], "x", color=BLUE, label=NO_ERROR)
        for row in rows[unknown]:
            axes.axhline(row, color=BLUE, linestyle=":", linewidth=1)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize=8, borderaxespad=0)


def footnote(axes: Axes, text: str) -> None:
    """Put a sentence in small print under the x axis's name."""
    if text:
        lines = wrapped(text, 17 * axes.bbox.width / axes.figure.dpi)
        k: dict[str, Any] = {"xycoords": axes.xaxis.label, "textcoords": "offset points", "ha": "center"}
        axes.annotate(lines, (0.5, 0), (0, -5), va="top", fontsize=8, color=MUTED, **k)


def trend(x: Vector, y: Vector, counts: Vector | None) -> tuple[Vector, Vector]:
    """Return a curve through the points, by local linear regression with tricube weights."""
    rows = np.arange(len(x)) if len(x) <= _SMOOTHED else np.random.default_rng(0).integers(len(x), size=_SMOOTHED)
    rows = rows[np.isfinite(y[rows])]
    if len(rows) < 8 or not (extent := np.ptp(x[rows])):
        return np.empty(0), np.empty(0)
    x, y = x[rows], y[rows]
    knots = np.unique(np.quantile(x, np.sin(np.linspace(0, np.pi / 2, _KNOTS)) ** 2, method="nearest"))
    offsets = (x - knots[:, None]) / extent
    distances, nearest = np.abs(offsets), int(len(x) * (0.7 if len(x) < 2_000 else 0.3))
    reach = np.partition(distances, nearest, axis=1)[:, [nearest]] + 1e-12
    closeness = np.maximum(0.0, 1 - np.square(distances / reach) * distances / reach)
    weights = closeness * closeness * closeness * (1.0 if counts is None else counts[rows])
    weights /= weights.sum(axis=1, keepdims=True)
    centres = (weights * offsets).sum(axis=1)
    offsets -= centres[:, None]
    slopes = (weights * offsets) @ y / ((weights * offsets * offsets).sum(axis=1) + 1e-12)
    return knots, weights @ y - slopes * centres
