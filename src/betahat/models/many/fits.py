"""The result of many regressions: tables with a row for each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl

from betahat.caching import cached_property
from betahat.errors import BetahatError, DataError, LimitError, OptionError, suggest, warn
from betahat.estimate.many.estimates import Estimates, Stack
from betahat.estimate.many.parts import Whole
from betahat.estimate.passes import changed
from betahat.inference.bootstrap.draws import Resampling
from betahat.inference.multiplicity import adjusted_p_values
from betahat.inference.student import TIDY, critical_value, tidy_numbers
from betahat.linalg.arrays import Indices, Matrix
from betahat.messages import Note, counted, joined
from betahat.models.bootstrap_table import bootstrap_columns
from betahat.models.collinearity import centring
from betahat.models.display import whole
from betahat.models.fit import Fit
from betahat.models.many.counted_notes import failures, gathered, missing_terms
from betahat.models.output import apart_from, table
from betahat.models.regression import Regression
from betahat.models.run import Results, refit
from betahat.report import overview
from betahat.report.plots import coefficient_paths
from betahat.sources.frames import PandasFrame
from betahat.sources.views import Absent

_MOST_TABULATED = 1000
_MOST_DISPLAYED = 60  # rows of `tidy` that are printed in full


class Fits:
    """Many fitted regressions. A value that one of them does not have is missing.

    Iterating gives each as a `Fit`, in the order of the rows, and None for one that has no result.
    """

    _noun = "outcome"

    def __init__(self, results: Results, model_keys: Mapping[str, list[str]]) -> None:
        self._results, self._model_keys, step = results, model_keys, len(results.models)
        stacks = list(_stacks(results))
        if not stacks:
            raise DataError("No window is full. Use a shorter one, or set min_rows.")
        self._estimates = Estimates(stacks, len(results.parts) * step, step)
        if "formula" in model_keys or (step > 1 and results.parts.keys):
            self._noun = "model" if self._noun == "outcome" else "regression"
        if said := [*self._failures, *missing_terms(self._estimates, self._noun, self._recentring)]:
            warn(joined(said))

    @property
    def formula(self) -> str:
        """The formula as it was given; a list of them is joined by semicolons."""
        return "; ".join(map(str, self._results.problem.formulas))

    @property
    def vcov_kind(self) -> str:
        """The kind of covariance, such as "iid" or "CR1"."""
        return self._results.problem.estimator.kind

    @property
    def terms(self) -> list[str]:
        """The names of all the regressions' coefficients."""
        return list(self._estimates.terms)

    @property
    def coef(self) -> Any:
        """The coefficients: a row for each regression and a column for each term."""
        return self._by_term(self._estimates.coefficients)

    @property
    def se(self) -> Any:
        """The standard errors, laid out as `coef` is."""
        return self._by_term(self._estimates.errors)

    @property
    def t(self) -> Any:
        """The t statistics, laid out as `coef` is."""
        return self._by_term(self._tested(0.95)["statistic"])

    @property
    def p(self) -> Any:
        """The two-sided p-values, laid out as `coef` is."""
        return self._by_term(self._tested(0.95)["p_value"])

    def tidy(self, level: float = 0.95, adjust: str | None = None) -> Any:
        """Return a row for each regression and term: its estimate, error, test and confidence interval.

        `adjust`, which is "holm", "bonferroni" or "fdr", adds `p_adjusted` over each term's tests.
        """
        tested = self._tested(level)
        if adjust is not None:
            tested["p_adjusted"] = adjusted_p_values(tested["p_value"], adjust)
        rows, indices = np.nonzero(self._estimates.in_model().T)
        keys = {name: column.gather(rows) for name, column in self._tidy_keys.items()}
        terms = pl.Series(self.terms, dtype=pl.String).gather(indices)
        numbers = {name: values[indices, rows] for name, values in tested.items()}
        frame = self._table(keys, {"term": terms} | numbers)
        return whole(frame) if isinstance(frame, pl.DataFrame) and len(frame) <= _MOST_DISPLAYED else frame

    def glance(self) -> Any:
        """Return each regression's statistics as a row."""
        measures, within = self._estimates.measures, self._estimates.within_r2
        counts = np.int64 if measures.nobs.max(initial=0) < 2**63 else np.float64  # frequency weights have any sum
        columns = {"nobs": measures.nobs.astype(counts), "df_resid": measures.df_resid.astype(counts)}
        columns |= measures.statistics()
        columns |= {} if within is None else {"within_r2": within}
        return self._table(self._keys, columns, self._index)

    @cached_property
    def _notes(self) -> list[str]:
        found = [*gathered(self._results, self._estimates, self._noun, self._name), *self._failures]
        found += missing_terms(self._estimates, self._noun, self._recentring)
        failed = sum(isinstance(each, BetahatError) for each in self._results.singles.values())
        empty = int(np.count_nonzero(self._estimates.measures.nobs == 0)) - failed
        return [*found, self._without_rows(empty)] if empty else found

    @property
    def notes(self) -> list[str]:
        """What the printed overview says below its table: each kind of note that `ols` would give, with a count."""
        return list(self._notes)

    def plot(
        self,
        terms: str | Sequence[str] | None = None,
        level: float = 0.95,
        *,
        ax: Any = None,
        labels: Mapping[str, str] | None = None,
    ) -> Any:
        """Return a matplotlib figure with a panel for each term: its estimates and their confidence intervals."""
        chosen = self.terms if terms is None else [terms] if isinstance(terms, str) else list(terms)
        if unknown := [term for term in chosen if term not in self.terms]:
            raise OptionError(f"There is no term {unknown[0]!r}. {suggest(str(unknown[0]), self.terms)}")
        if not 0 < len(chosen) <= (most := coefficient_paths.MOST_PANELS):
            raise LimitError(f"A plot shows 1 to {most} terms, not {len(chosen):,}. Choose with terms=.")
        bands, df = {}, self._estimates.df()
        for term in chosen:
            k = self.terms.index(term)
            degrees, indices = np.unique(df[k], return_inverse=True)
            estimate = self._estimates.coefficients[k]
            margin = critical_value(degrees, level)[indices] * self._estimates.errors[k]
            bands[term] = coefficient_paths.Band(estimate, estimate - margin, estimate + margin)
        return self._draw(bands, f"{self.formula}, with {100 * level:g}% confidence intervals", ax=ax, labels=labels)

    def bootstrap(
        self,
        hypothesis: str | Sequence[str],
        reps: int = 9999,
        *,
        draws: str | None = None,
        seed: int = 0,
        level: float = 0.95,
        draw_by: str | None = None,
    ) -> Any:
        """Return a row of `Fit.bootstrap` for each regression: its test, its set's bounds and `pieces`, any `note`."""
        resampling = Resampling(reps, draws, seed, level, draw_by)
        regressions = (None if fit is None else fit._regression for fit in self)
        return self._table(self._tidy_keys, bootstrap_columns(regressions, len(self), hypothesis, resampling))

    def __len__(self) -> int:
        return len(self._results.parts) * len(self._results.models)

    def __iter__(self) -> Iterator[Fit | None]:
        return (self._fit(k) if has_fit else None for k, has_fit in enumerate(self._estimates.has_fit))

    def __getitem__(self, key: Any) -> Fit:
        """Return one regression, given its outcome, its formula or its position."""
        return self._fit(self._model_of(key))

    def __repr__(self) -> str:
        return self._as_text(str)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the results and their keys, but not the data."""
        results, source = self._results, self._results.parts.source
        absent = Absent(source.is_pandas, self._index, source.notes)
        own = {
            k: replace(each, source=None) if isinstance(each, Regression) else each
            for k, each in results.singles.items()
        }
        parts = copy(results.parts)
        parts.release()
        parts.source = absent
        bare = replace(results, problem=replace(results.problem, source=absent), parts=parts, singles=own)
        return {**vars(self), "_notes": self._notes, "_keys": self._keys, "_results": bare, "_fits": {}}

    def __copy__(self, memo: Any = None) -> "Fits":
        return self

    __deepcopy__ = __copy__

    @cached_property
    def _fits(self) -> dict[int, Fit]:
        return {}

    def _fit(self, number: int) -> Fit:
        """Return one regression. If it must be fitted again, that may show that the data have changed."""
        if number in self._fits:
            return self._fits[number]
        if isinstance(found := refit(self._results, number), BetahatError):
            raise found
        fit, estimates = Fit(found), self._estimates
        again = np.array([fit.coef.get(term, np.nan) for term in estimates.terms])
        before, errors = estimates.coefficients[:, number], np.nan_to_num(estimates.errors[:, number])
        moved = np.abs(again - before) > 1e-6 * np.hypot(before, errors)
        # In an exact fit a coefficient of zero is rounding, which need not repeat.
        if fit.nobs != estimates.measures.nobs[number] or (fit.r2 < 1 and moved.any()):
            raise changed()
        if isinstance(self._results.parts, Whole):
            self._fits[number] = fit
        return fit

    def _model_of(self, key: Any) -> int:
        models = self._results.models
        if isinstance(key, int | np.integer) and -len(models) <= key < len(models):
            return int(key) % len(models)
        names = [(model.formula.responses[0].name, model.formula.text) for model in models]
        if len(found := [m for m, own in enumerate(names) if key in own]) == 1:
            return found[0]
        if found:
            raise OptionError(
                f"{len(found)} models have the outcome {key!r}. Give the formula of one, or its position."
            )
        raise DataError(f"There is no outcome or model {key!r}. {suggest(str(key), [n for own in names for n in own])}")

    @cached_property
    def _failures(self) -> list[str]:
        return list(failures(self._results, self._noun, self._name))

    @cached_property
    def _keys(self) -> Mapping[str, pl.Series]:
        """The columns that say which regression a row is."""
        parts, step = self._results.parts, len(self._results.models)
        keys = {name: key if step == 1 else key.gather(self._part_numbers) for name, key in parts.keys.items()}
        own = {name: pl.Series(texts * len(parts)) for name, texts in self._model_keys.items()}
        return keys | apart_from(own, keys)

    @property
    def _part_numbers(self) -> Indices:
        return np.arange(len(self)) // len(self._results.models)

    @property
    def _tidy_keys(self) -> Mapping[str, pl.Series]:
        return self._keys

    @property
    def _index(self) -> Any:
        return None

    def _name(self, number: int) -> str:
        """Name one regression by its keys. Its formula says its outcome too."""
        implied = "outcome" if "formula" in self._model_keys else None
        return ", ".join(str(key[number]) for name, key in self._tidy_keys.items() if name != implied)

    def _names(self, most: int) -> list[str] | None:
        return list(map(self._name, range(len(self)))) if len(self) <= most else None

    def _titles(self) -> list[str] | None:
        """Head the columns of `table` by their parts, if there are any: it shows the outcomes and terms itself."""
        if len(numbers := np.flatnonzero(self._estimates.has_fit).tolist()) > _MOST_TABULATED:
            raise LimitError(f"A table has at most {_MOST_TABULATED} columns, not {len(numbers):,}. Use tidy().")
        keys = [key for name, key in self._tidy_keys.items() if name not in self._model_keys]
        return [", ".join(str(key[k]) for key in keys) for k in numbers] if keys else None

    def _tested(self, level: float) -> dict[str, Matrix]:
        estimates = self._estimates
        found = tidy_numbers(estimates.coefficients.ravel(), estimates.errors.ravel(), estimates.df().ravel(), level)
        return {name: row.reshape(len(self.terms), len(self)) for name, row in zip(TIDY, found, strict=True)}

    def _facts(self) -> dict[str, str]:
        problem = self._results.problem
        facts = {"Formula": self.formula} | ({"Where": problem.where} if problem.where else {})
        if self._model_keys:
            facts["Models" if "formula" in self._model_keys else "Outcomes"] = f"{len(self._results.models):,}"
        if problem.weights:
            facts["Weights"] = f"{problem.weights} ({'frequency' if problem.frequency else 'precision'})"
        clusters = f", clustered by {', '.join(problem.estimator.clusters)}" if problem.estimator.clusters else ""
        return facts | {"Errors": "classical (iid)" if self.vcov_kind == "iid" else self.vcov_kind + clusters}

    def _as_text(self, reword: Callable[[str], str]) -> str:
        return self._overview(reword).as_text()

    def _repr_html_(self) -> str:
        return self._overview(str).as_html()

    def _repr_markdown_(self) -> str:
        return self._overview(str).as_markdown()

    def _overview(self, reword: Callable[[str], str]) -> overview.Overview:
        found, names, notes = self._estimates, self._names(overview.MOST_LISTED), list(map(reword, self.notes))
        numbers = found.coefficients, found.errors, found.in_model(), found.measures.nobs, found.measures.r2
        return overview.Overview(
            self._noun, self._facts(), names, "formula" in self._model_keys, found.terms, *numbers, notes
        )

    def _draw(self, bands: Mapping[str, coefficient_paths.Band], title: str, **style: Any) -> Any:
        return coefficient_paths.plot_intervals(bands, self._names(999), f"{self._noun}s", title, **style)

    def _by_term(self, values: Matrix) -> Any:
        return self._table(self._keys, dict(zip(self.terms, values, strict=True)))

    def _table(self, keys: Mapping[str, pl.Series], own: Mapping[str, Any], index: Any = None) -> Any:
        pandas = self._results.parts.source.is_pandas
        shown = {name: self._for_pandas(name, key) if pandas else key for name, key in keys.items()}
        return table(shown | apart_from(own, keys), pandas, index)

    def _for_pandas(self, name: str, key: pl.Series) -> Any:
        """Give a key its categories back, so that it joins with the column that it came from."""
        source = self._results.problem.source
        frame = source.columns if isinstance(source, PandasFrame) else {}
        if name in frame and name in self._results.parts.keys and hasattr(dtype := frame[name].dtype, "categories"):
            codes = key.cast(pl.String).cast(pl.Enum([str(label) for label in dtype.categories])).to_physical()
            return dtype.construct_array_type().from_codes(codes.cast(pl.Int64).fill_null(-1).to_numpy(), dtype=dtype)
        return key

    def _without_rows(self, count: int) -> str:
        return Note(f"No results for {counted(count, self._noun)} with no usable row.", topic="no_rows")

    def _recentring(self, names: Sequence[str]) -> str:
        return centring(names)

    def _only_model(self, purpose: str) -> None:
        if len(self._results.models) > 1:
            raise OptionError(f"{purpose} has one value for each row, so it needs one model. Fit that one alone.")


def _stacks(results: Results) -> Iterator[tuple[slice, Stack]]:
    """Yield the lanes' results and then the single solver's, those of consecutive outcomes together."""
    yield from ((slice(m, None, len(results.models)), lanes.stack) for m, lanes in results.lanes.items())
    fitted = [(number, each) for number, each in sorted(results.singles.items()) if isinstance(each, Regression)]

    def kinship(item: tuple[int, tuple[int, Regression]]) -> object:
        position, (number, regression) = item
        solution = regression.solution
        return number - position, solution.system, solution.roles.regressors.tobytes(), solution.kept.tobytes()

    for _, run in groupby(enumerate(fitted), kinship):
        numbers, alike = zip(*(each for _, each in run), strict=True)
        solutions, errors, df = zip(*((each.solution, each.errors, each.df) for each in alike), strict=True)
        yield slice(numbers[0], numbers[-1] + 1), Stack.of(solutions, errors, df)
