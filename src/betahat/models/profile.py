"""A fit's prediction along one variable, with the others held at typical values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.errors import LimitError, OptionError, suggest
from betahat.estimate.prediction import for_prediction
from betahat.estimate.scoring import Chunk
from betahat.inference.diagnostics.influence import Residuals
from betahat.inference.intervals import margins_of_change
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.doubledouble import rounded
from betahat.models.diagnostics import row_names
from betahat.models.regression import Regression
from betahat.report.plots.model_plots import Line
from betahat.sources.base import Request
from betahat.sources.dispatch import source_of
from betahat.sources.labels import combine

_POINTS = 200
_MICROSECONDS = {"date": 86_400e6, "datetime": 1e6}


@dataclass(frozen=True, eq=False)
class _Reading:
    """From a batch: its rows' x, e and √w e; each number's weighted sum; the weight of each combination of labels."""

    variable: str
    request: Request
    residuals: Residuals

    def __call__(self, chunk: Chunk) -> tuple[Matrix, Vector, pl.DataFrame | None]:
        rows, raw = chunk.rows, self.residuals.raw(chunk)
        values = np.array([rounded(rows.column(self.variable)), raw, self.residuals.weighted(chunk, raw)])
        weights = np.ones(chunk.size) if chunk.weights is None else chunk.weights
        sums = np.array([np.sum(weights * rounded(rows.column(name))) for name, _ in self.request.numbers])
        cells = None
        if self.request.labels and chunk.size:
            labels = combine([rows.labels(name) for name in self.request.labels])
            columns = [*labels.levels.columns(), np.bincount(labels.codes, weights, len(labels.levels))]
            cells = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
        return rows.spread(values), sums, cells


def numeric_inputs(request: Request) -> list[str]:
    return [name for name, _ in request.numbers if name not in request.labels]


def profile(fit: Regression, x: str | None, at: Mapping[str, Any], level: float) -> Line:
    """Hold other numbers at their means, and labels at their commonest combination, unless `at` gives values."""
    request, residuals = for_prediction(fit.solution).request, Residuals.of(fit.solution)
    x, kinds = _variable(request, x, at), dict(request.numbers)
    values, sums, cells = zip(*fit.passes("The plot").collect(_Reading(x, request, residuals)), strict=True)
    everything = np.concatenate(values, axis=1)
    used = np.flatnonzero(~np.isnan(everything[1]))
    places, raw, weighted = everything[:, used]
    means = np.sum(sums, axis=0) / fit.solution.system.total_weight
    held = {name: _column(np.array([mean]), kinds[name]) for name, mean in zip(kinds, means, strict=True)}
    held |= _commonest(request, cells) | {name: pl.Series([value]) for name, value in at.items()}
    centre = means[list(kinds).index(x)]
    del held[x]

    def along(points: Vector) -> pl.DataFrame:
        others = (pl.lit(value).first().alias(name) for name, value in held.items())
        return pl.DataFrame({x: _column(points, kinds[x])}).with_columns(others)

    grid = np.linspace(places.min(), places.max(), _POINTS)
    line, confidence, prediction = _bands(fit, along(np.append(centre, grid)), level)
    if np.isnan(line).all():
        raise OptionError(
            f"The fit cannot predict along {x!r} with the other columns at these values: they break a collinearity "
            "of the data, or hold a level that was not fitted. Give other values with at={...}."
        )
    unit = _MICROSECONDS[kinds[x]] / _MICROSECONDS["date"] if kinds[x] in _MICROSECONDS else 1.0
    return Line(
        variable=x,
        response=fit.response,
        held={name: _spelled(value[0]) for name, value in held.items()},
        is_time=kinds[x] in _MICROSECONDS,
        grid=grid * unit,
        fit=line,
        confidence=confidence,
        prediction=prediction,
        level=level,
        weighted=residuals.precision,
        x=places * unit,
        y=fit.predict(source_of(along(places))) + raw,
        surprise=np.abs(weighted) * bool(fit.solution.residual_length),
        name=row_names(fit, used),
    )


def _bands(fit: Regression, rows: pl.DataFrame, level: float) -> tuple[Vector, Matrix, Matrix | None]:
    """Return the line and its two bands at all rows but the first.

    Where the absorbed effects' own errors are unknown there is one band, for the change from that first row.
    """
    line = fit.predict(source_of(rows[1:]))
    if not fit.solution.system.absorbed or fit.covariance.kind == "iid":
        with suppress(LimitError):
            mean, new = (
                np.hstack(list(fit.intervals(source_of(rows[1:]), kind, level)))
                for kind in ("confidence", "prediction")
            )
            return line, mean[2:], new[2:]
    margins = margins_of_change(fit.solution, fit.covariance, source_of(rows), level)
    return line, np.array([line - margins, line + margins]), None


def _variable(request: Request, x: str | None, at: Mapping[str, Any]) -> str:
    if not (numeric := numeric_inputs(request)):
        raise OptionError("The model has no numeric regressor to draw a line along. Use plot('coefficients').")
    x = numeric[0] if x is None else x
    if x not in numeric:
        raise OptionError(f"x must be a numeric column of the model, which {x!r} is not. {suggest(str(x), numeric)}")
    others = [name for name in (*numeric, *request.labels) if name != x]
    if unknown := [name for name in at if name not in others]:
        choices = suggest(str(unknown[0]), others)
        raise OptionError(f"at must name the model's other columns, and {unknown[0]!r} is not one. {choices}")
    return x


def _column(values: Vector, kind: str) -> pl.Series:
    if kind not in _MICROSECONDS:
        return pl.Series(values)
    return pl.Series(np.round(values * _MICROSECONDS[kind]).astype(np.int64)).cast(pl.Datetime("us"))


def _commonest(request: Request, batches: Sequence[pl.DataFrame | None]) -> dict[str, pl.Series]:
    """Return the labels that carry most weight together. Unlike each one's own mode, they are sure to be fitted."""
    if not request.labels:
        return {}
    cells = pl.concat([each for each in batches if each is not None], how="vertical_relaxed")
    *keys, weight = cells.columns
    top = cells.group_by(keys).agg(pl.sum(weight)).filter(pl.col(weight) == pl.max(weight)).bottom_k(1, by=keys)
    numbers = dict(request.numbers)  # a file's labels are text, even where the model also reads them as numbers
    return {
        name: top[key].cast(pl.Float64) if name in numbers and top[key].dtype == pl.String else top[key]
        for name, key in zip(request.labels, keys, strict=True)
    }


def _spelled(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)
