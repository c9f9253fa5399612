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
from betahat.models.fit import Fit
from betahat.models.ols import warn_of_dropped
from betahat.sources.base import Source, retrying
from betahat.sources.dispatch import source_of
from betahat.sources.stacked import Stacked


def update(fit: Fit, more: Any) -> Fit:
    source = source_of(more)
    updated = retrying(lambda: _update(fit, source))
    if updated.dropped != fit.dropped:
        warn_of_dropped(updated)
    return updated


def _update(fit: Fit, more: Source) -> Fit:
    options, specification = fit._covariance.options, fit._solution.system.design.specification
    more.kinds([*specification.kinds, *options.columns])
    both = None if fit._source is None else Stacked(fit._source, more)
    if both is None and options.kind != "iid":
        raise _gone(f"its {options.kind} errors rest on every row's residual", "call with_vcov('iid') first")
    system = _system(fit, more, both)
    solution = solve_for(system, len(system.layout.names) - 1 - system.layout.names[::-1].index(fit.response))
    passes = None
    if both is not None:
        passes = Passes.over(system, both, "update", options.columns)
        solution = refine(solution, passes)
    notes = tuple(dict.fromkeys(fit._source_notes + more.notes))
    found = covariance(options, solution, passes)
    return replace(fit, _solution=solution, _covariance=found, _source=both, _source_notes=notes)


def _system(fit: Fit, more: Source, both: Source | None) -> System:
    old = fit._solution.system
    specification = old.design.specification
    try:
        return grow(old, more.open(specification.request))
    except NeedsOldRows as reason:
        if both is None:
            raise _gone(str(reason), "use a model without that") from None
    fit._passes("update").reduce(lambda chunk: 0)  # refuses if the old rows have changed
    return gather(specification, both.open(specification.request))


def _gone(reason: str, alternative: str) -> DataError:
    return DataError(
        f"This model cannot be updated without its old rows, which it does not hold: {reason}. "
        f"Fit it again on all the rows, or {alternative}."
    )
