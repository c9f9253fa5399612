"""A fit on old and new rows together."""

from dataclasses import replace
from functools import partial
from typing import Any

from betahat.errors import DataError
from betahat.estimate.gathering import gather
from betahat.estimate.growth import NeedsOldRows, grow
from betahat.estimate.system import System
from betahat.models.notes import warn_of_dropped
from betahat.models.problem import Problem
from betahat.models.regression import Regression
from betahat.models.run import run_one
from betahat.sources.base import Source
from betahat.sources.concatenated import Stacked
from betahat.sources.dispatch import source_of
from betahat.sources.views import Absent


def update(fit: Regression, data: Any) -> Regression:
    """Return the regression on its old rows and then some more, from the old sums if they suffice."""
    more, estimator = source_of(data), fit.covariance.estimator
    more.kinds([*fit.specification.kinds, *estimator.labels])
    if fit.source is None and estimator.kind != "iid":
        raise _gone(f"its {estimator.kind} errors rest on every row's residual", "call with_vcov('iid') first")
    both = None if fit.source is None else Stacked(fit.source, more)
    problem = Problem(
        (fit.specification,), both or Absent(fit.pandas), estimator, sums=partial(_system, fit, more, both)
    )
    updated = replace(
        run_one(problem), pandas=fit.pandas, source_notes=tuple(dict.fromkeys(fit.source_notes + more.notes))
    )
    if fit.solution.roles.response not in fit.solution.system.layout.roles["responses"]:
        updated = next(stage for stage in updated.first_stages() if stage.response == fit.response)
    if updated.dropped != fit.dropped:
        warn_of_dropped(updated.solution)
    return updated


def _system(fit: Regression, more: Source, both: Source | None) -> System:
    old = fit.solution.system
    specification = old.design.specification
    try:
        return grow(old, more.open(specification.request))
    except NeedsOldRows as reason:
        if both is None:
            raise _gone(str(reason), "use a model without that") from None
    fit.passes("update").reduce(lambda chunk: 0)  # refuses if the old rows have changed
    return gather(specification, both.open(specification.request))


def _gone(reason: str, alternative: str) -> DataError:
    return DataError(
        f"This model cannot be updated without its old rows, which it does not hold: {reason}. "
        f"Fit it again on all the rows, or {alternative}."
    )
