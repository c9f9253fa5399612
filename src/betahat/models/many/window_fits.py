"""A regression for each window of rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.design.evaluation import stateful_calls
from betahat.errors import LimitError, OptionError
from betahat.estimate.many.parts import Part, PartRows
from betahat.estimate.many.windows import Windows
from betahat.formula import Name, spell
from betahat.linalg.arrays import Matrix
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import Note, keyword
from betahat.models.fit import Fit
from betahat.models.many.fits import Fits
from betahat.models.many.splitting import window_systems
from betahat.models.output import apart_from
from betahat.models.regression import Regression
from betahat.models.run import refit
from betahat.report.plots import coefficient_paths


class WindowFits(Fits):
    """`Fits` with a row for each input row, or for each row and outcome: that of the window which ends there."""

    _noun = "window"

    def forecast(self) -> Any:
        """Return each input row's `prediction` by the last window to end before it, and its `residual`.

        A row needs no response to get a prediction. Reads the data again.
        """
        found = np.stack([self._forecasts(m) for m in range(len(self._results.models))], axis=2).reshape(2, -1)
        self._windows.release()
        return self._by_term(found, ("prediction", "residual"))

    def __getitem__(self, key: Any) -> Fit:
        """Return the regression of the window that ends at a position, and of several outcomes the one named next."""
        row, model = key if isinstance(key, tuple) and len(key) == 2 else (key, 0)
        if not isinstance(row, int | np.integer) or not -len(self._windows) <= row < len(self._windows):
            raise OptionError(f"A window is named by the position of its last row, such as -1, not by {key!r}.")
        return self._fit(int(row) % len(self._windows) * len(self._results.models) + self._model_of(model))

    @property
    def _windows(self) -> Windows:
        assert isinstance(self._results.parts, Windows)
        return self._results.parts

    def _forecasts(self, m: int) -> Matrix:
        windows, model, step = self._windows, self._results.models[m], len(self._results.models)
        systems = window_systems(model, windows) if m in self._results.lanes else None
        found, spans = systems.forecasts() if systems else DoubleDouble.of(np.full(len(windows), np.nan)), windows.spans
        before, targets = np.append(spans.rows, -1)[spans.previous()], dict[int, list[int]]()
        doubtful = self._results.lanes[m].stack.doubtful if systems else windows.wanted()
        for k in np.flatnonzero(np.isin(before, doubtful)).tolist():
            targets.setdefault(int(before[k]), []).append(spans.rows[k])
        for last, listed in targets.items():
            rows, number = np.array(listed), last * step + m
            # A model that shared its sums would ask a new row for the others' terms too.
            single = refit(self._results, number) if number in self._results.singles else None
            new = Part(windows.source, lambda _, rows=rows: PartRows(windows.batch, rows, rows))  # type: ignore[misc]
            found[rows] = single.predict(new, is_part=True) if isinstance(single, Regression) else np.nan
        response = model.formula.responses[0].expression
        if any(stateful_calls(response)):
            raise OptionError(f"{spell(response)} has other units in each window, so it has no forecast error.")
        with np.errstate(all="ignore"):
            actual = model.evaluator(windows.batch, {}).column(response)
        return np.array([found.high, (DoubleDouble.of(actual) - found).high])

    @property
    def _index(self) -> Any:
        index, step = self._windows.source.index, len(self._results.models)
        return index if index is None or step == 1 or len(index) == len(self) else index.repeat(step)

    @property
    def _tidy_keys(self) -> Mapping[str, pl.Series]:
        return {**apart_from({"row": pl.Series(self._part_numbers)}, self._keys), **self._keys}

    def _name(self, number: int) -> str:
        return f"row {number // len(self._results.models):,}"

    def _names(self, most: int) -> None:
        return None

    def _facts(self) -> dict[str, str]:
        window = self._windows.window
        return super()._facts() | {"Window": str(window) + (f", within {', '.join(window.by)}" if window.by else "")}

    def _by_term(self, values: Matrix, names: Sequence[str] | None = None) -> Any:
        keys = {name: key for name, key in self._keys.items() if name not in self._windows.keys}
        return self._table(keys, dict(zip(names or self.terms, values, strict=True)), self._index)

    def _without_rows(self, count: int) -> str:
        reason = (
            f"has fewer than {least:,} usable rows" if (least := self._windows.window.min_rows) else "is not yet full"
        )
        remedy = () if least else (" Set ", keyword("min_rows"), " to fit shorter ones.")
        return Note(
            f"No results for {count:,} of the rows, whose window {reason} or cannot be formed.",
            *remedy,
            topic="no_rows",
        )

    def _recentring(self, names: Sequence[str]) -> str:
        return f"subtract a fixed origin, as in I({spell(Name(names[0]))} - origin)"

    def _draw(self, bands: Mapping[str, coefficient_paths.Band], title: str, **style: Any) -> Any:
        time = self._windows.window.time
        along = self._windows.times.gather(self._part_numbers)
        if getattr(along.dtype, "time_zone", None):
            along = along.dt.replace_time_zone(None)
        along = along if isinstance(along.dtype, pl.Date | pl.Datetime) else along.cast(pl.Float64, strict=False)
        keys = [key for name, key in self._keys.items() if name != time] or [pl.repeat("", len(self), eager=True)]
        units = {f"unit{k}": key for k, key in enumerate(keys)}
        frame = pl.DataFrame({**units, "along": along}).with_row_index().drop_nulls()
        rows = frame.sort(*units, "along", "index").group_by(*units, maintain_order=True).agg("index")
        if len(rows) > (most := coefficient_paths.MOST_PATHS):
            raise LimitError(f"A plot shows at most {most} units, not {len(rows):,}. Fit fewer to plot.")
        each = {", ".join(map(str, names)): np.array(indices) for *names, indices in rows.iter_rows()}
        return coefficient_paths.plot_paths(
            bands, along.to_numpy(), each, time or "Last row of the window", title, **style
        )
