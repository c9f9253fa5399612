"""The plot of the coefficients."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.report.plots.figures import MUTED, caption, label, new_figure, renamer
from betahat.report.plots.marks import interval_rows, say
from betahat.report.summary import Coefficient

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_TERMS = 60


def coefficients(
    rows: Sequence[Coefficient],
    level: float,
    vcov: str,
    shown: bool = True,
    *,
    ax: Any = None,
    labels: Mapping[str, str] | None = None,
) -> Figure:
    """Draw each estimate with its confidence interval, from the top down."""
    title = "Coefficients" if len(rows) <= MOST_TERMS else f"{MOST_TERMS} of the {len(rows):,} coefficients"
    rows, rename = _few(rows), renamer(labels)
    figure, (axes,) = new_figure(size=(6.4, 1.3 + 0.24 * max(3, len(rows))), shown=shown, ax=ax)
    caption(axes, title, f"Estimate, with its {100 * level:g}% confidence interval ({vcov})")
    if not rows:
        say(axes, "The model has no coefficients.")
        return figure
    heights = range(len(rows))
    axes.axvline(0, color=MUTED, linewidth=0.8)
    interval_rows(axes, *np.array([(row.estimate, row.conf_low, row.conf_high) for row in rows]).T)
    axes.set_yticks(heights, [label(rename(row.term), 34) for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return figure


def _few(rows: Sequence[Coefficient]) -> list[Coefficient]:
    """Cut the terms with most columns first, so that a large factor does not crowd out those after it."""
    terms = [re.sub(r"\[.*?\]", "", row.term) for row in rows]
    columns = Counter(terms)
    return [rows[k] for k in sorted(sorted(range(len(rows)), key=lambda k: columns[terms[k]])[:MOST_TERMS])]
