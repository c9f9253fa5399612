"""The result of many regressions: tables with a row for each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from betahat.errors import LimitError, OptionError, suggest, warn
from betahat.estimate.many.estimates import Estimates
from betahat.estimate.passes import changed
from betahat.inference.student import critical_value, tidy_columns
from betahat.linalg.arrays import Matrix, Vector
from betahat.models.fit import Fit
from betahat.models.notes import centring
from betahat.models.output import apart_from, table
from betahat.report import overview
from betahat.report.plots import coefficient_paths
from betahat.sources.base import Source
from betahat.sources.frames import PandasFrame
from betahat.sources.views import Absent


@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """Many fitted regressions of one formula. A value that one of them does not have is missing."""

    formula: str
    vcov_kind: str
    _estimates: Estimates
    _keys: Mapping[str, pl.Series]
    """The columns that say which regression a row is."""
    _source: Source
    _facts: Mapping[str, str]
    _notes: tuple[str, ...]

    _noun: ClassVar[str]

    def __len__(self) -> int:
        return len(self._estimates.nobs)

    @property
    def terms(self) -> list[str]:
        return list(self._estimates.terms)

    @property
    def coef(self) -> Any:
        """The coefficients: a row for each regression and a column for each term."""
        return self._by_term(self._estimates.coefficients)

    @property
    def se(self) -> Any:
        """The standard errors, laid out as `coef` is."""
        return self._by_term(self._estimates.errors)

    def tidy(self, level: float = 0.95) -> Any:
        """Return a row for each regression and term: its estimate, error, test and confidence interval."""
        estimates, count = self._estimates, len(self.terms)
        terms = pl.Series(self.terms, dtype=pl.String).gather(np.tile(np.arange(count), len(self)))
        coef, se, df = (each.T.flatten() for each in (estimates.coefficients, estimates.errors, self._df))
        rows = np.repeat(np.arange(len(self)), count)
        keys = {name: column.gather(rows) for name, column in self._tidy_keys.items()}
        return self._table(keys, tidy_columns(terms, coef, se, df, level))

    def glance(self) -> Any:
        """Return each regression's statistics as a row."""
        return self._table(self._keys, self._estimates.statistics(), self._index)

    @property
    def notes(self) -> list[str]:
        """What the printed overview says below its table: all that was dropped or is missing, and why."""
        estimates = self._estimates
        empty = int(np.sum(estimates.nobs == 0))
        exact = int(np.sum((estimates.nobs > 0) & (estimates.df_resid == 0)))
        found = [*self._notes, *self._missing_terms()]
        if empty:
            found.append(self._without_rows(empty))
        if exact:
            found.append(f"No standard errors for {self._some(exact)} with no more rows than coefficients.")
        if np.any((estimates.nobs > 0) & ~estimates.spans_constant):
            found.append("Where the columns span no constant, R-squared is measured about zero, not about the mean.")
        return found

    def plot(self, terms: str | Sequence[str] | None = None, level: float = 0.95) -> Any:
        """Return a matplotlib figure with a panel for each term: its estimates and their confidence intervals."""
        chosen = self.terms if terms is None else [terms] if isinstance(terms, str) else list(terms)
        if unknown := [term for term in chosen if term not in self.terms]:
            raise OptionError(f"There is no term {unknown[0]!r}. {suggest(str(unknown[0]), self.terms)}")
        if not 0 < len(chosen) <= coefficient_paths.MOST_PANELS:
            raise LimitError(
                f"A plot shows 1 to {coefficient_paths.MOST_PANELS} terms, not {len(chosen):,}. Choose with terms=."
            )
        bands = {}
        for term in chosen:
            k = self.terms.index(term)
            degrees, places = np.unique(self._df[k], return_inverse=True)
            estimate = self._estimates.coefficients[k]
            margin = critical_value(degrees, level)[places] * self._estimates.errors[k]
            bands[term] = coefficient_paths.Band(estimate, estimate - margin, estimate + margin)
        return self._draw(bands, f"{self.formula}, with {100 * level:g}% confidence intervals")

    def __repr__(self) -> str:
        return self._as_text(str)

    def _as_text(self, reword: Callable[[str], str]) -> str:
        estimates, labels = self._estimates, self._labels if len(self) <= overview.MOST_LISTED else None
        listed = labels and overview.in_full(
            labels, estimates.terms, estimates.coefficients, estimates.errors, estimates.nobs, estimates.r2
        )
        body = listed or overview.spread(estimates.terms, estimates.coefficients, f"{self._noun}s")
        facts = {"Formula": self.formula, **self._facts}
        return overview.page(f"Least squares for each {self._noun}", facts, body, list(map(reword, self.notes)))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the results and their keys, but not the data."""
        return {**vars(self), "_source": Absent(self._source.is_pandas, self._index)}

    def __copy__(self, memo: Any = None) -> "Fits":
        return self

    __deepcopy__ = __copy__

    @cached_property
    def _df(self) -> Matrix:
        estimates = self._estimates
        degrees = estimates.df_resid if estimates.degrees is None else estimates.degrees
        return np.where((degrees > 0) & ~np.isnan(estimates.coefficients), degrees, np.nan)

    @property
    def _index(self) -> Any:
        return None

    @property
    def _tidy_keys(self) -> Mapping[str, pl.Series]:
        return self._keys

    @property
    def _labels(self) -> list[str] | None:
        """A name for each regression, if they have names."""
        return names_of(list(self._keys.values()))

    def _draw(self, bands: Mapping[str, coefficient_paths.Band], title: str) -> Any:
        return coefficient_paths.plot_intervals(
            bands, self._labels if len(self) < 1000 else None, f"{self._noun}s", title
        )

    def _by_term(self, values: Matrix) -> Any:
        return self._table(self._keys, dict(zip(self.terms, values, strict=True)))

    def _table(self, keys: Mapping[str, pl.Series], own: Mapping[str, Any], index: Any = None) -> Any:
        """Missing numbers are NaN in pandas and null in polars, so that each library's own means skip them."""
        columns: dict[str, Any] = {**keys, **apart_from(own, keys)}
        columns |= {name: self._for_pandas(name, key) for name, key in keys.items() if self._source.is_pandas}
        for name, values in columns.items():
            if not self._source.is_pandas and isinstance(values, np.ndarray):
                columns[name] = pl.Series(values, nan_to_null=True)
        return table(columns, self._source.is_pandas, index)

    def _for_pandas(self, name: str, key: pl.Series) -> Any:
        """Give a key its time zone or its categories back, so that it joins with the column that it came from."""
        frame = self._source.columns if isinstance(self._source, PandasFrame) else {}
        if name in frame and hasattr(dtype := frame[name].dtype, "categories"):
            codes = key.cast(pl.Enum([str(label) for label in dtype.categories])).to_physical().cast(pl.Int64)
            return dtype.construct_array_type().from_codes(codes.fill_null(-1).to_numpy(), dtype=dtype)
        return key.to_pandas().array if getattr(key.dtype, "time_zone", None) else key

    def _some(self, count: int) -> str:
        return f"{count:,} {self._noun}{'' if count == 1 else 's'}"

    def _without_rows(self, count: int) -> str:
        return f"No results for {self._some(count)} with no usable row."

    def _missing_terms(self) -> Iterator[str]:
        """Yield notes on the coefficients that regressions with rows to spare do not have."""
        estimates = self._estimates
        for level, count in estimates.unreferenced.items():
            yield (
                f"The reference level {level} does not occur in {self._some(count)}, so the coefficients that are "
                "measured from it are missing there. To choose another, write C(name, ref=...)."
            )
        if (dropped := estimates.dropped).any():
            counts = [f"{term} in {self._some(n)}" for term, n in zip(estimates.terms, dropped, strict=True) if n]
            listed = ", ".join(counts[:8]) + (f", and {len(counts) - 8:,} more terms" if len(counts) > 8 else "")
            yield f"Dropped as constant, collinear or absent, and so missing: {listed}."
        if names := estimates.far_from_zero[:8]:
            yield f"If {' or '.join(names)} varies only in its last digits, {self._recentring(names)}."

    def _recentring(self, names: Sequence[str]) -> str:
        return centring(names)

    def _warn(self) -> None:
        if message := " ".join(self._missing_terms()):
            warn(message)

    def _confirmed(self, place: int, fit: Fit) -> Fit:
        """Return one regression as fitted again, unless that shows that the data have changed."""
        estimates = self._estimates
        again: Vector = np.array([fit.coef.get(term, np.nan) for term in estimates.terms])
        lengths = np.hypot(estimates.coefficients[:, place], np.nan_to_num(estimates.errors[:, place]))
        moved = np.abs(again - estimates.coefficients[:, place]) > 1e-6 * lengths
        # In an exact fit a coefficient of zero is rounding, which need not repeat.
        if fit.nobs != estimates.nobs[place] or (fit.r2 < 1 and moved.any()):
            raise changed()
        return fit


def names_of(keys: Sequence[pl.Series]) -> list[str]:
    return [", ".join(map(str, row)) for row in zip(*keys, strict=True)]


def key_names(by: object) -> tuple[str, ...]:
    names = tuple(by) if isinstance(by, list | tuple) else (by,)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise OptionError("by must be the name of a column, or a list of different names. Add the groups to the data.")
    return names


def common_facts(kind: str, weights: str | None, frequency: bool) -> dict[str, str]:
    facts = {"Weights": f"{weights} ({'frequency' if frequency else 'precision'})"} if weights else {}
    return facts | {"Errors": "classical (iid)" if kind == "iid" else kind}
