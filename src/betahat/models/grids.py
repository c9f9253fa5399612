"""From a fit to its reference grid, and from estimates on it to tables."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from betahat.errors import warn
from betahat.inference.questions.means import KeyedEstimates, adjusted_means, comparisons
from betahat.inference.questions.reference_grid import ReferenceGrid
from betahat.inference.questions.slopes import marginal_effects
from betahat.inference.questions.variables import checked_at
from betahat.models.display import whole
from betahat.models.output import apart_from, table
from betahat.models.regression import Regression
from betahat.sources.numbers import as_shown


def grid_of(fit: Regression, at: Mapping[str, Any] | None) -> ReferenceGrid:
    """Return the grid, which reads the rows only for a mean that the sums do not hold."""
    passes = None if fit.source is None else partial(fit.passes, "A column's mean")
    return ReferenceGrid.of(fit.solution, passes, checked_at(at))


def means(fit: Regression, factor: Any, by: Any, at: Any, level: float) -> Any:
    """Return the table of `Fit.means`."""
    return _table(fit, adjusted_means(grid_of(fit, at), fit.covariance, factor, by, level))


def compare(fit: Regression, factor: Any, by: Any, at: Any, against: Any, adjust: str, level: float) -> Any:
    """Return the table of `Fit.compare`."""
    return _table(fit, comparisons(grid_of(fit, at), fit.covariance, factor, by, against, adjust, level))


def slopes(fit: Regression, variables: Any, by: Any, at: Any, level: float) -> Any:
    """Return the table of `Fit.slopes`."""
    passes = partial(fit.passes, "slopes")
    found = marginal_effects(grid_of(fit, at), fit.covariance, passes, variables, by, level)
    if fit.source:  # only it knows the kind of a column that is not in the model
        found = found._replace(keys={name: as_shown(each, fit.source.kind(name)) for name, each in found.keys.items()})
    return _table(fit, found)


def _table(fit: Regression, found: KeyedEstimates) -> Any:
    """Put the user's variables after any `term` or `contrast`, and before the numbers. Warn of what is missing."""
    for note in found.notes:
        warn(note)
    ours = apart_from(found.numbers, found.keys)
    leading = next(iter(found.numbers)) in ("term", "contrast")
    return whole(table(dict(list(ours.items())[:leading]) | found.keys | ours, fit.pandas))
