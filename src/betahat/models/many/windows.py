"""A regression for each window of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from betahat.design.specification import Specification, specify
from betahat.errors import LimitError
from betahat.estimate.many.expansion import check_parts
from betahat.estimate.many.grouping import key_column
from betahat.estimate.many.spans import Window
from betahat.estimate.many.windows import Windows, check_results, check_transforms
from betahat.estimate.passes import check_unchanged
from betahat.formula import Name, spell
from betahat.linalg.scan import Fingerprint
from betahat.models.many.fits import Fits, common_facts, key_names, names_of
from betahat.models.notes import dropped_rows
from betahat.models.ols import is_frequency
from betahat.models.output import apart_from
from betahat.report.plots import coefficient_paths
from betahat.sources.base import Source, retrying
from betahat.sources.dispatch import source_of
from betahat.sources.views import Held


@dataclass(frozen=True, eq=False, repr=False)
class WindowFits(Fits):
    """`Fits` with a row for each input row: that of the window which ends there."""

    _specification: Specification
    _window: Window
    _fingerprint: Fingerprint

    _noun = "window"

    def forecast(self) -> Any:
        """Return each input row's `prediction` by the last window to end before it, and its `residual`.

        A row needs no response to get a prediction. Reads the data again.
        """
        windows = _windows(self._specification, self._window, self._source)
        check_unchanged(self._fingerprint, windows.rows.sample.fingerprint, ordered=True)
        return self._table({}, dict(zip(("prediction", "residual"), windows.forecasts(), strict=True)), self._index)

    @property
    def _index(self) -> Any:
        return self._source.index

    @property
    def _tidy_keys(self) -> Mapping[str, pl.Series]:
        return {**apart_from({"row": pl.Series(np.arange(len(self)))}, self._keys), **self._keys}

    @property
    def _labels(self) -> None:
        return None

    def _by_term(self, values: Any) -> Any:
        return self._table({}, dict(zip(self.terms, values, strict=True)), self._index)

    def _without_rows(self, count: int) -> str:
        reason = f"has fewer than {least:,} usable rows" if (least := self._window.min_rows) else "is not yet full"
        remedy = "" if least else " Set min_rows to fit shorter ones."
        return f"No results for {count:,} of the rows, whose window {reason} or cannot be formed.{remedy}"

    def _recentring(self, names: Sequence[str]) -> str:
        return f"subtract a fixed origin, as in I({spell(Name(names[0]))} - origin)"

    def _draw(self, bands: Mapping[str, coefficient_paths.Band], title: str) -> Any:
        time, by = self._window.time, self._window.by
        along = pl.Series(np.arange(len(self))) if time is None else self._keys[time]
        if getattr(along.dtype, "time_zone", None):
            along = along.dt.replace_time_zone(None)
        along = along if isinstance(along.dtype, pl.Date | pl.Datetime) else along.cast(pl.Float64, strict=False)
        units = {f"unit{k}": self._keys[name] for k, name in enumerate(by)} or {
            "unit": pl.repeat("", len(self), eager=True)
        }
        frame = pl.DataFrame({**units, "along": along}).with_row_index().drop_nulls()
        rows = frame.sort(*units, "along", "index").group_by(*units, maintain_order=True).agg("index")
        if len(rows) > coefficient_paths.MOST_PATHS:
            raise LimitError(
                f"A plot shows at most {coefficient_paths.MOST_PATHS} units, not {len(rows):,}. Fit fewer to plot."
            )
        named = zip(names_of(rows.select(*units).get_columns()), rows["index"], strict=True)
        each = {name: places.to_numpy() for name, places in named}
        return coefficient_paths.plot_paths(bands, along.to_numpy(), each, time or "Last row of the window", title)


def rolling(
    formula: str,
    data: Any,
    window: int | str | timedelta,
    *,
    by: str | Sequence[str] | None = None,
    time: str | None = None,
    min_rows: int | None = None,
    weights: str | None = None,
    weight_kind: str = "precision",
) -> WindowFits:
    """Fit a formula in the window that ends at each row, at a cost that does not grow with the window's length.

    Args:
        formula: `y ~ terms`.
        data: Whatever `ols` takes. The columns used are held in memory.
        window: A count of rows, a duration such as "90d" along `time`, or "expanding". A row with a gap takes
            its place in a window, and is left out of the fit.
        by: The column, or columns, that name the units of a panel. No window crosses from one to another.
        time: The column that orders the rows. Without it they are taken as they come.
        min_rows: The usable rows that a window needs. By default it must be full.
        weights: The column of weights.
        weight_kind: "precision" (inverse variances) or "frequency" (counts of repeated rows).
    """
    source, frequency = source_of(data), is_frequency(weights, weight_kind)
    asked = Window.of(window, () if by is None else key_names(by), time, min_rows)
    fits = retrying(lambda: _fit(formula, source, asked, weights, frequency))
    fits._warn()
    return fits


def _windows(specification: Specification, window: Window, source: Source) -> Windows:
    check = partial(check_results, columns=len(specification.dense.products))  # dummies can only add to them
    held = Held.read(source, specification.request, "Fit some units at a time.", check)
    return Windows.of(specification, window, held)


def _fit(formula: str, source: Source, window: Window, weights: str | None, frequency: bool) -> WindowFits:
    specification = specify(formula, source, weights, frequency, window.keys)
    check_parts(specification, "rolling")
    check_transforms(specification)
    if window.time is not None:
        window.check_time(specification.kinds[window.time])
    windows = _windows(specification, window, source)
    sample, labels = windows.rows.sample, windows.rows.batch.labels
    keys = {name: key_column(labels[name], specification.kinds[name]) for name in window.keys}
    notes = [*source.notes, *dropped_rows(sample)]
    if window.count and windows.spans.has_ties:
        notes.append(
            f"Some rows share a value of {window.time}, and the windows take those in the order given. "
            "If they are different units of a panel, name the units with by=."
        )
    facts = {"Window": str(window) + (f", within {', '.join(window.by)}" if window.by else "")}
    facts |= {"Rows": f"{sample.used:,}", **common_facts("iid", weights, frequency)}
    own = specification, window, sample.fingerprint
    return WindowFits(formula, "iid", windows.estimates(), keys, source, facts, tuple(notes), *own)
