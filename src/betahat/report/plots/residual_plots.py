"""The four classical plots of residuals. Each draws on the panel that it is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from betahat.linalg.arrays import Vector
from betahat.messages import counted
from betahat.report.plots.figures import MUTED, ORANGE, caption, scatter
from betahat.report.plots.marks import extremes, name_points, say, trend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_QUANTILES = 2_000


@dataclass(frozen=True, eq=False)
class PlottedRows:
    """The used rows. `distance` is Cook's; where it does not exist, `standardised` is only divided by σ."""

    fitted: Vector
    residual: Vector
    """Times √w if `weighted`."""
    standardised: Vector
    leverage: Vector | None
    distance: Vector | None
    counts: Vector | None
    """Frequency weights."""
    weighted: bool
    rank: int
    response: str
    name: Callable[[int], str]
    """A used row's label."""

    @property
    def scale(self) -> str:
        """The name of `standardised` on an axis."""
        return "Residual / SD" if self.distance is None else "Standardised residual"


def against_fitted(axes: Axes, rows: PlottedRows) -> None:
    """Draw residuals against fitted values."""
    name = "Weighted residual" if rows.weighted else "Residual"
    caption(axes, "Residuals against fitted", f"Fitted {rows.response}", name)
    axes.axhline(0, color=MUTED, linewidth=0.8)
    _cloud(axes, rows, rows.residual)


def scale_location(axes: Axes, rows: PlottedRows) -> None:
    """Draw the roots of the standardised residuals' sizes against fitted values."""
    caption(axes, "Scale-location", f"Fitted {rows.response}", f"√|{rows.scale}|")
    if _has_spread(axes, rows):
        _cloud(axes, rows, np.sqrt(np.abs(rows.standardised)))
        axes.set_ylim(bottom=0)


def _cloud(axes: Axes, rows: PlottedRows, values: Vector) -> None:
    scatter(axes, rows.fitted, values)
    axes.plot(*trend(rows.fitted, values, rows.counts), color=ORANGE, linewidth=1.6)
    far = extremes(np.abs(values))
    name_points(axes, rows.fitted[far], values[far], map(rows.name, far))


def normal_quantiles(axes: Axes, rows: PlottedRows) -> None:
    """Draw the standardised residuals' quantiles against the normal's."""
    caption(axes, "Normal Q-Q", "Normal quantile", rows.scale)
    if not _has_spread(axes, rows):
        return
    defined = np.isfinite(rows.standardised)
    values, ends = rows.standardised[defined], None
    if rows.counts is None:
        values.sort()
    else:
        order = np.argsort(values)
        values, ends = values[order], np.cumsum(rows.counts[defined][order])
    total = len(values) if ends is None else ends[-1]

    def at(ranks: Vector) -> tuple[Vector, Vector]:
        indices = ranks.astype(np.intp) if ends is None else np.searchsorted(ends, ranks, side="right")
        return special.ndtri((ranks + 0.5) / total), values[indices]

    scatter(axes, *at(_shown_ranks(total)))
    low, high = at(np.floor(np.array([0.25, 0.75]) * total))[1]
    reach = special.ndtri(np.array([0.5, total - 0.5]) / total)
    axes.plot(reach, (low + high) / 2 + reach * (high - low) / (2 * special.ndtri(0.75)), color=ORANGE, linewidth=1.2)
    far = extremes(np.abs(rows.standardised))
    tops = rows.standardised[far]
    # A value's outermost rank: the first of its ties below zero, and the last above.
    before = np.where(tops < 0, np.searchsorted(values, tops), np.searchsorted(values, tops, side="right"))
    ranks = (before if ends is None else np.append(0, ends)[before]) - (tops >= 0)
    name_points(axes, special.ndtri((ranks + 0.5) / total), tops, map(rows.name, far))


def _shown_ranks(total: float) -> Vector:
    """Return all ranks, or of many, ones evenly spaced on the normal scale, which leaves none out in the far tails."""
    if total <= _QUANTILES:
        return np.arange(total, dtype=np.float64)
    edge = special.ndtri(0.5 / total)
    return np.unique(np.floor(special.ndtr(np.linspace(edge, -edge, _QUANTILES)) * total))


def against_leverage(axes: Axes, rows: PlottedRows) -> None:
    """Draw standardised residuals against leverage, with Cook's contours."""
    caption(axes, "Residuals against leverage", "Leverage", rows.scale)
    if rows.leverage is None:
        return say(axes, "There are too many absorbed levels for leverage.")
    if not _has_spread(axes, rows):
        return None
    if pinned := np.count_nonzero((rows.leverage == 1) & np.isnan(rows.standardised)):
        axes.set_xlabel(f"Leverage ({counted(int(pinned), 'row')} at 1 not shown)")
    axes.axhline(0, color=MUTED, linewidth=0.8)
    scatter(axes, rows.leverage, rows.standardised)
    axes.update_datalim([(0, 0)])
    axes.locator_params(axis="x", nbins=5)
    pull = rows.standardised**2 * rows.leverage if rows.distance is None else rows.distance
    far = extremes(pull)
    if rows.distance is not None and len(far):
        _cooks_contours(axes, rows.rank, pull[far[0]])
    return name_points(axes, rows.leverage[far], rows.standardised[far], map(rows.name, far))


def _cooks_contours(axes: Axes, rank: int, largest: float) -> None:
    """Draw the customary levels 0.5 and 1 if a row comes near them, or else two round ones that can be seen."""
    power = 10 ** np.floor(np.log10(largest))
    top = 1.0 if largest > 0.25 else power * (5 if largest >= 5 * power else 2 if largest >= 2 * power else 1)
    axes.set(xlim=(0, axes.get_xlim()[1]), ylim=axes.get_ylim())
    leverage = np.geomspace(1e-5, 1, 300) * min(1.0, axes.get_xlim()[1])
    for level, dashes in ((top / 2, ":"), (top, "--")):
        height = np.sqrt(level * rank * (1 - leverage) / leverage)
        both = np.r_[leverage, np.nan, leverage], np.r_[height, np.nan, -height]
        axes.plot(*both, color=ORANGE, linestyle=dashes, linewidth=1.1, label=f"{level:.2g}")
    axes.plot([], [], " ", label="Cook's distance")
    handles, labels = axes.get_legend_handles_labels()
    corner: dict[str, Any] = {"loc": "upper right", "bbox_to_anchor": (1, -0.17), "borderaxespad": 0, "borderpad": 0}
    axes.legend(handles[::-1], labels[::-1], ncols=3, frameon=False, fontsize=8, columnspacing=1, **corner)


def _has_spread(axes: Axes, rows: PlottedRows) -> bool:
    if not (found := bool(np.isfinite(rows.standardised).any())):
        say(axes, "The fit is perfect: there are no residuals.")
    return found


PANELS = {
    "residuals": against_fitted,
    "qq": normal_quantiles,
    "scale": scale_location,
    "leverage": against_leverage,
}
