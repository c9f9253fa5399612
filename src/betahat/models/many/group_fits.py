"""A regression for each group of rows."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.design.lags import for_new_rows
from betahat.errors import DataError, OptionError, suggest
from betahat.estimate.many.partition import Partition
from betahat.estimate.passes import check_unchanged
from betahat.estimate.prediction import for_prediction
from betahat.linalg.arrays import Vector
from betahat.models.fit import Fit
from betahat.models.many.fits import Fits
from betahat.models.output import vector
from betahat.models.regression import Regression
from betahat.sources.base import Request, Source
from betahat.sources.conversion import to_series
from betahat.sources.dispatch import source_of
from betahat.sources.labels import Values


class GroupFits(Fits):
    """`Fits` with a row for each group, or for each group and model. `fits[key]` is one group's full `Fit`."""

    _noun = "group"

    @property
    def fitted(self) -> Any:
        """Each input row's fitted value in its own group, NaN where it was not used. Reads the data again."""
        return vector(self._by_row("fitted", None), "fitted", self._groups.source.index)

    @property
    def residuals(self) -> Any:
        """Each input row's residual in its own group, NaN where it was not used. Reads the data again."""
        return vector(self._by_row("residuals", None), "residual", self._groups.source.index)

    def predict(self, new: Any) -> Any:
        """Return each new row's prediction by its own group, NaN where there is none, as for an unseen group."""
        source = source_of(new)
        return vector(self._by_row("predict", source), "fit", source.index)

    def __getitem__(self, key: Any) -> Fit:
        """Return one regression, given a label for each `by` column, and of several models its outcome or formula."""
        labels = list(key) if isinstance(key, tuple | list) else [key]
        by, models = self._groups.by, self._results.models
        model = 0 if len(models) == 1 else None
        if len(labels) > len(by) and self._model_keys:
            model = self._model_of(labels.pop())
        if len(labels) != len(by) or model is None:
            then = ", and then its outcome or formula" * (len(models) > 1)
            raise OptionError(f"A group is named by one label for each of {', '.join(by)}{then}, not by {key!r}.")
        matches = np.ones(len(self._groups), dtype=np.bool_)
        for column, label in zip(self._groups.levels.by_column(), labels, strict=True):
            held = column.levels.columns()[0]
            if held.dtype == pl.String and str(label) in held:  # as pandas' categories are, whatever their type
                label = str(label)
            wanted = pl.Series(to_series("The group's label", [label])).drop_nulls()
            matches &= np.isin(column.codes, column.levels.locate(Values(wanted)))
        if not matches.any():
            known = self._names(10_000) or []
            raise DataError(f"There is no group {key!r}. {suggest(', '.join(map(str, labels)), known) * bool(known)}")
        return self._fit(int(np.argmax(matches)) * len(models) + model)

    @property
    def _groups(self) -> Partition:
        assert isinstance(self._results.parts, Partition)
        return self._results.parts

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"Groups": f"{len(self._groups):,}, by {', '.join(self._groups.by)}"}

    def _by_row(self, name: str, new: Source | None) -> Vector:
        """Take each row's value from its group's lane, or else from its own regression."""
        self._only_model(name)
        groups, lanes = self._groups, self._results.lanes.get(0)
        singles = {k: each for k, each in self._results.singles.items() if isinstance(each, Regression)}
        if new is not None:
            model = self._results.models[0]
            new = for_new_rows(new, model.for_prediction())[0]
            request = for_prediction(next(iter(singles.values())).solution).request if singles else Request()
            groups = groups.over(new, request)
        if lanes and lanes.groups:
            design = (lanes.groups.dense.for_new_rows if new is not None else lanes.groups.dense).design
            groups.source.kinds(design.specification.request.names)
            function = partial(lanes.groups.by_row, new is not None, name == "residuals")
            fingerprint, batches = groups.source.open(design.specification.request).reduce(function)
            if new is None:
                check_unchanged(lanes.sample.fingerprint, fingerprint, ordered=True)
            values = np.concatenate(batches)
        else:
            values = np.full(groups.count_rows(), np.nan)
        for k in self._results.singles if lanes and lanes.groups else range(len(groups)):
            own: Any = np.nan
            if self._estimates.measures.nobs[k] and len(groups.positions(k)):
                single = self._fit(k)._regression if k not in singles else singles[k]
                own = single.predict(groups.part(k), True) if new is not None else single.by_row(name == "residuals")
            values[groups.positions(k)] = own
        groups.release()
        return values
