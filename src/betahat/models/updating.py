"""A fit on old and new rows together."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from betahat.design.lags import without_lags
from betahat.design.rows import Design
from betahat.errors import DataError
from betahat.estimate.growth import NeedsOldRows, grow
from betahat.estimate.many.common_sample import COMMON
from betahat.estimate.outline import SUMS
from betahat.estimate.system import System
from betahat.models.collinearity import warn_of_dropped
from betahat.models.problem import Problem
from betahat.models.regression import Regression
from betahat.models.run import run_one
from betahat.sources.base import Source
from betahat.sources.concatenated import Stacked
from betahat.sources.dispatch import source_of
from betahat.sources.labels import Levels
from betahat.sources.numbers import common_kind
from betahat.sources.views import Absent


def update(fit: Regression, data: Any) -> Regression:
    """Return the regression on its old rows and then some more, from the old sums if they suffice."""
    if fit.specification.where == COMMON:
        raise DataError(
            "This model was held to a sample in common with others, and cannot tell alone which new rows belong to it. "
            "Fit all the models again on all the rows."
        )
    more, estimator = source_of(data), fit.covariance.estimator
    more.kinds([*fit.specification.columns.values(), *estimator.labels])
    if fit.source is None and estimator.kind != "iid":
        raise _gone(f"its {estimator.kind} errors rest on every row's residual", "call with_vcov('iid') first")
    if fit.source is None and fit.specification.has_lags:
        raise _gone("new rows change the lags of old ones", "use a model without that")
    if fit.source and fit.specification.has_lags and without_lags(fit.source) is fit.source:
        raise DataError(
            "The fit of one group or window cannot be updated if it has lags, which were taken before the rows were "
            "split. Fit the groups or windows again on all the rows."
        )
    both = None if fit.source is None else Stacked(without_lags(fit.source), more)
    sums = None if fit.specification.has_lags else partial(_system, fit, more, both)
    if sums is None:
        fit.passes("update").reduce(lambda chunk: 0)  # refuses if the old rows have changed
    updated = run_one(Problem((fit.specification,), both or Absent(fit.pandas), estimator, sums=sums))
    notes = tuple(dict.fromkeys(fit.source_notes + more.notes)) if sums else updated.source_notes
    updated = replace(updated, pandas=fit.pandas, source_notes=notes, variable_labels=fit.variable_labels)
    if fit.solution.roles.response not in fit.solution.system.layout.roles["responses"]:
        updated = next(stage for stage in updated.first_stages() if stage.response == fit.response)
    _refuse_respelled(fit, updated)
    if updated.dropped != fit.dropped:
        warn_of_dropped(updated.solution)
    return updated


def _system(fit: Regression, more: Source, both: Source | None) -> System | Design:
    old = fit.solution.system
    for name, kind in old.design.specification.request.numbers:
        if name in more.names and "float16" in (kind, more.kind(name)):
            common_kind(name, {kind: "the old rows", more.kind(name): "the new ones"})
    specification = old.design.specification.with_short_floats_of(more)
    try:
        return grow(
            replace(old, design=replace(old.design, specification=specification)), more.open(specification.request)
        )
    except NeedsOldRows as reason:
        if both is None:
            raise _gone(
                reason.args[0], "use a model without that" if old.absorbed.has_sums else "save it with " + SUMS
            ) from None
    fit.passes("update").reduce(lambda chunk: 0)  # refuses if the old rows have changed
    return Design(specification)


def _refuse_respelled(old: Regression, new: Regression) -> None:
    """A file's labels are its text, so a column of numbers could gain the level 2.50 beside 2.5."""
    for (name, before), (_, after) in zip(_numbers_as_labels(old), _numbers_as_labels(new), strict=True):
        if len(after) - after.n_unique() > len(before) - before.n_unique():
            raise DataError(
                f"The new rows spell {after.filter(after.is_duplicated())[0]:g} in {name!r} otherwise than the old "
                "ones. Write it alike in all the files, or fit them all in one call."
            )


def _numbers_as_labels(fit: Regression) -> Iterator[tuple[str, pl.Series]]:
    system, specification = fit.solution.system, fit.specification
    named: list[tuple[tuple[str, ...], Levels]]
    named = [(specification.all_factors[name].columns[:1], levels) for name, levels in system.layout.levels.items()]
    named += zip((effect.columns for effect in specification.formula.effects), system.absorbed.levels, strict=True)
    for names, levels in named:
        for name, labels in zip(names, levels.columns(), strict=True):
            if specification.kinds[name] == "float":
                yield name, labels.unique().cast(pl.String).cast(pl.Float64, strict=False).drop_nulls()


def _gone(reason: str, alternative: str) -> DataError:
    return DataError(
        "This model cannot be updated without its old rows, which it does not hold: ",
        reason,
        ". Fit it again on all the rows, or ",
        alternative,
        ".",
    )
