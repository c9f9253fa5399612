"""A fit's plots and its report."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from betahat.models.methods.view import View

if TYPE_CHECKING:
    from pathlib import Path

    from matplotlib.figure import Figure


class PictureMethods(View):
    """Drawing a fit. All of it needs matplotlib."""

    def plot(
        self,
        kind: str = "diagnostics",
        *,
        x: str | None = None,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        terms: Sequence[str] | None = None,
        level: float = 0.95,
        label: str | None = None,
        ax: Any = None,
        labels: Mapping[str, str] | None = None,
    ) -> "Figure":
        """Return a matplotlib figure.

        Args:
            kind: "diagnostics" for "residuals", "qq", "scale" and "leverage" together; "coefficients"; "line";
                "means", the interaction plot; or "event".
            x: What the line, the means or the event study run along; by default the first that suits.
            by: The columns whose levels each get a line; by default those that interact with x.
            at: Values at which to hold other columns.
            terms: The coefficients to show; by default all but the intercept.
            level: The confidence level of intervals and bands.
            label: This fit's name in the legend, where several event studies share `ax`.
            ax: The matplotlib axes to draw on.
            labels: The text to show for the names of columns and terms.
        """
        from betahat.models.plotting import plot

        return plot(self._regression, kind, level, ax, labels, x=x, by=by, at=at, terms=terms, label=label)

    def report(self, path: str | os.PathLike[str]) -> "Path":
        """Write one self-contained HTML page: the summary, plots and diagnostics, each with a plain reading."""
        from betahat.models.report_contents import report

        return report(self._regression, path)
