"""A fit on old and new rows together."""

from dataclasses import replace
from typing import Any

from betahat.errors import DataError
from betahat.estimate.gathering import gather
from betahat.estimate.growth import NeedsOldRows, grow
from betahat.estimate.passes import Passes, refine
from betahat.estimate.system import System
from betahat.estimate.two_stage import solve_for
from betahat.inference.sandwich.covariance import covariance
from betahat.models.notes import warn_of_dropped
from betahat.models.regression import Regression
from betahat.sources.base import Source, retrying
from betahat.sources.concatenated import Stacked
from betahat.sources.dispatch import source_of


def update(fit: Regression, more: Any) -> Regression:
    source = source_of(more)
    updated = retrying(lambda: _update(fit, source))
    if updated.dropped != fit.dropped:
        warn_of_dropped(updated.solution)
    return updated


def _update(fit: Regression, more: Source) -> Regression:
    options, specification = fit.covariance.options, fit.solution.system.design.specification
    more.kinds([*specification.kinds, *options.columns])
    both = None if fit.source is None else Stacked(fit.source, more)
    if both is None and options.kind != "iid":
        raise _gone(f"its {options.kind} errors rest on every row's residual", "call with_vcov('iid') first")
    system = _system(fit, more, both)
    solution = solve_for(system, len(system.layout.names) - 1 - system.layout.names[::-1].index(fit.response))
    passes = None
    if both is not None:
        passes = Passes.over(system, both, "update", options.columns)
        solution = refine(solution, passes)
    notes = tuple(dict.fromkeys(fit.source_notes + more.notes))
    found = covariance(options, solution, passes)
    return replace(fit, solution=solution, covariance=found, source=both, source_notes=notes)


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
