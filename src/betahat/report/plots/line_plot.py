"""The fitted line with its bands, or a line for each level that interacts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.linalg.arrays import Matrix, Vector
from betahat.report.plots.figures import (
    BLUE,
    MOST_POINTS,
    MUTED,
    ORANGE,
    PALETTE,
    caption,
    date_axis,
    equations,
    label,
    new_figure,
    renamer,
    scatter,
)
from betahat.report.plots.marks import extremes, footnote, name_points

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_LINES = 60


@dataclass(frozen=True, eq=False)
class Line:
    """The prediction at some `levels`, and those levels' rows moved to the values at which the rest is held."""

    levels: Mapping[str, str]
    grid: Vector
    fit: Vector
    confidence: Matrix
    prediction: Matrix | None
    is_relative: bool
    """Whether the line's height has no known error, so that `confidence` is for the change from the mean of x."""
    x: Vector
    y: Vector


@dataclass(frozen=True, eq=False)
class Profile:
    """Lines along one variable, with the others `held`."""

    variable: str
    response: str
    held: Mapping[str, str]
    is_time: bool
    """Whether the lines' `grid` and `x` are days since 1970."""
    level: float
    lines: Sequence[Line]
    surprise: Vector
    """The size of each point's weighted residual, line by line."""
    name: Callable[[int], str]


def fitted_lines(
    profile: Profile, shown: bool = True, *, ax: Any = None, labels: Mapping[str, str] | None = None
) -> Figure:
    """Draw the lines and their points. Only a few lines get colours and bands."""
    rename, lines = renamer(labels), profile.lines
    figure, (axes,) = new_figure(size=(6.4, 4.8), shown=shown, ax=ax)
    title = "Fitted line" if len(lines) == 1 else f"Fitted lines, by {', '.join(map(rename, lines[0].levels))}"
    caption(axes, title, rename(profile.variable), rename(profile.response) + ", adjusted" * bool(profile.held))
    x, y = np.concatenate([line.x for line in lines]), np.concatenate([line.y for line in lines])
    is_coloured, said = 1 < len(lines) <= len(PALETTE), []
    if not is_coloured or len(x) > MOST_POINTS:
        scatter(axes, x, y, BLUE if len(lines) == 1 else MUTED)
    for line, color in zip(lines, cycle(PALETTE if is_coloured else [ORANGE if len(lines) == 1 else BLUE])):
        if is_coloured and len(x) <= MOST_POINTS:
            scatter(axes, line.x, line.y, color)
        if len(lines) > len(PALETTE):
            axes.plot(line.grid, line.fit, color=color, linewidth=0.9, alpha=0.7, zorder=3)
        else:
            _with_bands(axes, line, color, label(equations(line.levels, rename), 70), len(lines) == 1)
    if is_coloured:
        axes.legend(frameon=False, fontsize=8)
    if len(lines) <= len(PALETTE):
        shaded = f"the change from the mean of {rename(profile.variable)}" if lines[0].is_relative else "the mean"
        dashed = "; dashed, for a new row" * (len(lines) == 1 and lines[0].prediction is not None)
        said.append(f"Shaded, {100 * profile.level:g}% for {shaded}{dashed}.")
    if held := profile.held:
        unless = ", unless the legend says otherwise" * any(name in line.levels for line in lines for name in held)
        said.append(f"Lines and points are at {equations(held, rename)}{unless}.")
    if profile.is_time:
        date_axis(axes)
    far = extremes(profile.surprise)
    name_points(axes, x[far], y[far], map(profile.name, far))
    footnote(axes, " ".join(said))
    return figure


def _with_bands(axes: Axes, line: Line, color: str, name: str, is_alone: bool) -> None:
    axes.plot(line.grid, line.fit, color=color, linewidth=1.8, zorder=3, label=name)
    axes.fill_between(line.grid, *line.confidence, color=color, alpha=0.28 if is_alone else 0.2, linewidth=0)
    for bound in line.prediction if is_alone and line.prediction is not None else ():
        axes.plot(line.grid, bound, color=color, linewidth=1, linestyle="--")
