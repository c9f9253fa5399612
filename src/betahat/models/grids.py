"""From a fit to its reference grid, and from estimates on it to a table's columns."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from betahat.inference.questions.means import KeyedEstimates
from betahat.inference.questions.reference_grid import ReferenceGrid
from betahat.inference.questions.variables import checked_at
from betahat.models.output import apart_from
from betahat.models.regression import Regression


def grid_of(fit: Regression, at: Mapping[str, Any] | None) -> ReferenceGrid:
    """Return the grid, which reads the rows only for a mean that the sums do not hold."""
    passes = None if fit.source is None else partial(fit.passes, "A column's mean")
    return ReferenceGrid.of(fit.solution, passes, checked_at(at))


def columns_of_estimates(found: KeyedEstimates) -> dict[str, Any]:
    """Put the user's variables after any `term` or `contrast`, and before the numbers."""
    ours = apart_from(found.numbers, found.keys)
    leading = next(iter(found.numbers)) in ("term", "contrast")
    return dict(list(ours.items())[:leading]) | found.keys | ours
