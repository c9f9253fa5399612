"""A fit's plots and its report."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from betahat.models.methods.view import View

if TYPE_CHECKING:
    from pathlib import Path

    from matplotlib.figure import Figure


class PictureMethods(View):
    def plot(
        self,
        kind: str = "diagnostics",
        *,
        x: str | None = None,
        at: Mapping[str, Any] | None = None,
        terms: Sequence[str] | None = None,
        level: float = 0.95,
    ) -> "Figure":
        """Return a matplotlib figure.

        Args:
            kind: "diagnostics" for "residuals", "qq", "scale" and "leverage" together; "coefficients"; or "line".
            x: The column that the line runs along; by default the first numeric one.
            at: Values at which the line holds other columns; by default their means and commonest levels.
            terms: The coefficients to show; by default all but the intercept.
            level: The confidence level of intervals and bands.
        """
        from betahat.models.plotting import plot

        return plot(self._regression, kind, x, at, terms, level)

    def report(self, path: str | os.PathLike[str]) -> "Path":
        """Write one self-contained HTML page: the summary, plots and diagnostics, each with a plain reading."""
        from betahat.models.plotting import report

        return report(self._regression, path)
