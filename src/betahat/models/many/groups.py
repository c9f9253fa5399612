"""A regression for each group of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.design.specification import specify
from betahat.design.text import lookalikes
from betahat.errors import DataError, OptionError, suggest
from betahat.estimate.many import group_rows
from betahat.estimate.many.estimates import Estimates, unscale
from betahat.estimate.many.expansion import check_parts
from betahat.estimate.many.group_systems import GroupSystems
from betahat.estimate.many.grouping import in_order, key_column, parts_of
from betahat.estimate.many.groups import fit_groups
from betahat.inference.leverage import NEARLY_ONE
from betahat.inference.sandwich.estimators import VcovOptions
from betahat.linalg.arrays import Indices
from betahat.models.fit import Fit
from betahat.models.many.fits import Fits, common_facts, key_names
from betahat.models.notes import dropped_rows
from betahat.models.ols import is_frequency, ols
from betahat.models.output import vector
from betahat.sources.base import Source, retrying
from betahat.sources.conversion import to_series
from betahat.sources.dispatch import source_of
from betahat.sources.labels import Values
from betahat.sources.views import Narrowed

_KINDS = ("iid", "hc0", "hc1", "hc2", "hc3", "robust")


@dataclass(frozen=True, eq=False, repr=False)
class GroupFits(Fits):
    """`Fits` with a row for each group. `fits[key]` is one group's full `Fit`."""

    _systems: GroupSystems
    _order: Indices
    """Each row's place among the systems."""
    _options: Mapping[str, Any]

    _noun = "group"
    __iter__ = None  # or Python would try fits[0], fits[1], ..., which are keys

    @property
    def fitted(self) -> Any:
        """Each input row's fitted value in its own group, NaN where it was not used. Reads the data again."""
        return vector(group_rows.per_row(self._systems, self._source, True), "fitted", self._source.index)

    @property
    def residuals(self) -> Any:
        """Each input row's residual in its own group, NaN where it was not used. Reads the data again."""
        return vector(group_rows.per_row(self._systems, self._source, False), "residual", self._source.index)

    def predict(self, new: Any) -> Any:
        """Return each new row's prediction by its own group, NaN where there is none, as for an unseen group."""
        source = source_of(new)
        return vector(group_rows.predict(self._systems, source), "fit", source.index)

    def __getitem__(self, key: Any) -> Fit:
        """Fit one group again by `ols`, given its label, or a label for each of the `by` columns."""
        labels = key if isinstance(key, tuple | list) else (key,)
        if len(labels) != len(self._keys):
            raise OptionError(f"A group is named by one label for each of {', '.join(self._keys)}, not by {key!r}.")
        parts, matches = parts_of(self._systems.groups.levels), np.ones(len(self), dtype=np.bool_)
        for part, label in zip(parts, labels, strict=True):
            wanted = pl.Series(to_series("The group's label", [label])).drop_nulls()
            matches &= np.isin(part.codes[self._order], part.levels.locate(Values(wanted)))
        if not matches.any():
            known = (self._labels or []) if len(self) <= 10_000 else []
            raise DataError(f"There is no group {key!r}. {suggest(', '.join(map(str, labels)), known) * bool(known)}")
        place = int(np.argmax(matches))
        own = (part.levels.take(part.codes[self._order[[place]]].astype(np.int64)) for part in parts)
        rows = Narrowed(self._source, dict(zip(self._keys, own, strict=True)), self._keys)
        return self._confirmed(place, ols(self.formula, rows, **self._options))


def ols_by(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    *,
    weights: str | None = None,
    weight_kind: str = "precision",
    vcov: str | None = None,
) -> GroupFits:
    """Fit a formula separately in each group of rows, all in one pass.

    The groups are in the order of a factor's levels: declared, or else sorted. Rows without a key are dropped.

    Args:
        formula: `y ~ terms`.
        data: Whatever `ols` takes. Files are streamed.
        by: The column, or columns, whose labels make a group.
        weights: The column of weights.
        weight_kind: "precision" (inverse variances) or "frequency" (counts of repeated rows).
        vcov: "iid", "HC0" to "HC3", or "robust".
    """
    source, keys, frequency = source_of(data), key_names(by), is_frequency(weights, weight_kind)
    if vcov is not None and str(vcov).casefold() not in _KINDS:
        raise OptionError(
            f"For ols_by, vcov must be 'iid', 'HC0' to 'HC3' or 'robust', not {vcov!r}. "
            "For other errors in one group, use fits[group].with_vcov(...)."
        )
    options = {"weights": weights, "weight_kind": weight_kind, "vcov": VcovOptions.of(vcov).kind}
    fits = retrying(lambda: _fit(formula, source, keys, frequency, options))
    fits._warn()
    return fits


def _fit(formula: str, source: Source, by: tuple[str, ...], frequency: bool, options: Mapping[str, Any]) -> GroupFits:
    specification, kind = specify(formula, source, options["weights"], frequency, by), options["vcov"]
    check_parts(specification, "ols_by")
    reader = source.open(specification.request)
    found, table = fit_groups(specification, reader)
    expansion, levels, notes = found.groups.expansion, found.groups.levels, [*source.notes, *dropped_rows(found.sample)]
    if kind != "iid":
        errors = table[len(table) - len(expansion.regressors) :]
        robust = group_rows.robust_errors(found, table, kind, NEARLY_ONE, reader)
        if count := np.count_nonzero((np.isnan(robust) & ~np.isnan(errors)).any(axis=0)):
            notes.append(f"In {count:,} of the groups, robust errors that rest on a row of leverage one are missing.")
        errors[:] = robust
    if found.groups.exponents is not None:
        unscale(table, np.arange(len(levels)), found.groups.exponents)

    order = in_order(levels)
    order = order[found.seen[order]]
    lacking = {name: absent[order] for name, absent in found.lacking.items()}
    table = table.take(order, axis=1)
    estimates = Estimates.of(
        expansion.layout, expansion.regressors, table, found.log_weights[order], lacking, found.size_of
    )
    parts = dict(zip(by, parts_of(levels), strict=True))
    keys = {name: key_column(part[order], specification.kinds[name]) for name, part in parts.items()}
    notes += [note for name, part in parts.items() for note in lookalikes(name, part.levels)]
    facts = {"Groups": f"{len(order):,}, by {', '.join(by)}", "Rows": f"{found.sample.used:,}"}
    facts |= common_facts(kind, options["weights"], frequency)
    return GroupFits(formula, kind, estimates, keys, source, facts, tuple(notes), found, order, options)
